// Package actualstate knows where each volume of one driver is or may be, and what
// each node last reported.
//
// Only observations change a [Cache]: VolumeAttachments, PVs, Nodes, CSINodes and Leases in any
// order, the results of backend calls, and the passing of time. Each returns what it may have
// affected. It does no I/O and has no clock. It is not safe for concurrent use, and what it
// returns is to be read only.
package actualstate

import (
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/placements"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Cache is the actual state of one driver's volumes.
type Cache struct {
	nodeTable
	reports Reports

	finalizer  string
	translator mooring.Translator

	records     map[string]*Record // by VolumeAttachment name
	attachments placements.Map[*Attachment, *source]
	volumes     map[string]persistentVolume // by PV name
	counts      map[Phase]int

	unidentified index.Index[string, *Record] // by PV name
	lost         map[mooring.Placement]struct{}
}

// New returns an empty Cache. The translator is for migrated in-tree volumes, and may be nil.
func New(driver string, translator mooring.Translator) *Cache {
	c := &Cache{
		nodeTable: newNodeTable(driver), finalizer: record.Finalizer(driver), translator: translator,
		records: map[string]*Record{},
		volumes: map[string]persistentVolume{},
		counts:  map[Phase]int{},
		lost:    map[mooring.Placement]struct{}{},
	}
	c.reports = Reports{cache: c, detached: map[mooring.Placement]time.Time{}}
	return c
}

// Attachment is all that is known of one volume on one node.
type Attachment struct {
	// Main is the VolumeAttachment that the kubelet reads, or nil.
	Main *Record
	// Others are the rare records of every other [Kind].
	Others []*Record
	// Withdrawn is when someone else's request was last seen to be deleted, or zero.
	Withdrawn time.Time

	listing  sightings
	calls    calls
	released types.UID
}

// Holder returns the record that says that the volume may be on the node, or nil if it is not.
func (a *Attachment) Holder() *Record {
	if a == nil {
		return nil
	}
	if a.Main.Claimed() {
		return a.Main
	}
	for _, other := range a.Others {
		if other.Claimed() {
			return other
		}
	}
	return nil
}

// Attachment returns what is known of a placement, or nil if it has no record.
func (c *Cache) Attachment(p mooring.Placement) *Attachment { return c.attachments.Get(p) }

// Record returns the VolumeAttachment of this name, or nil.
func (c *Cache) Record(name string) *Record { return c.records[name] }

// Nodes yields the nodes on which the volume has a record.
func (c *Cache) Nodes(handle string) iter.Seq[string] { return c.attachments.NodesOf(handle) }

// Holders yields the nodes on which any volume has a record.
func (c *Cache) Holders() iter.Seq[string] { return c.attachments.Nodes() }

// On yields the placements that have a record on a node.
func (c *Cache) On(node string) iter.Seq[mooring.Placement] { return c.attachments.On(node) }

// Unrecorded returns the placements that a node's volumesAttached lists, and that have no record.
func (c *Cache) Unrecorded(node string) (unrecorded []mooring.Placement) {
	for _, handle := range c.Node(node).advertised {
		if p := (mooring.Placement{Handle: handle, Node: node}); c.attachments.Get(p) == nil {
			unrecorded = append(unrecorded, p)
		}
	}
	return unrecorded
}

// Placements yields every placement that has a record.
func (c *Cache) Placements() iter.Seq[mooring.Placement] { return c.attachments.All() }

// Count is the number of VolumeAttachments in a phase.
func (c *Cache) Count(phase Phase) int { return c.counts[phase] }

// Release says that the placement's main record is about to be removed because the
// volume is detached. A record that vanishes otherwise, under a mount, is kept as [Lost].
func (c *Cache) Release(p mooring.Placement) {
	if a := c.attachments.Get(p); a != nil && a.Main != nil {
		a.released = a.Main.UID
	}
}

// AddDeadMount says that a volume is about to be detached by force.
func (c *Cache) AddDeadMount(p mooring.Placement, now time.Time) {
	if holder := c.attachments.Get(p).Holder(); holder != nil {
		c.addDeadMount(holder, now)
	}
}

// Sweep forgets [Lost] records that are no longer in use, and Nodes that were deleted long ago. Call it now and then.
func (c *Cache) Sweep(now time.Time) (changed []mooring.Placement) {
	c.reports.sweep(now)
	for p := range c.lost {
		if c.attachments.Get(p) == nil || !c.Node(p.Node).InUse(p.Handle) {
			c.dropLost(p)
			changed = append(changed, p)
		}
	}
	c.forgetDeleted(c.attachments.HasNode, now)
	return changed
}

func (c *Cache) of(handle string, to []mooring.Placement) []mooring.Placement {
	for p := range c.attachments.Of(handle) {
		to = append(to, p)
	}
	return to
}
