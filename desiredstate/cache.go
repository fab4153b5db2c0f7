// Package desiredstate knows which pods want which volume of one driver on which node.
//
// A [Cache] takes pods, nodes, claims and volumes in any order, and each change
// returns the placements that it may have affected. It does no I/O, has no clock and
// keeps none of the objects. It is not safe for concurrent use.
package desiredstate

import (
	"iter"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/placements"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Pod is a pod that is bound to a node and has not terminated.
type Pod struct {
	types.NamespacedName
	UID     types.UID
	Created time.Time
	// Deadline is when its grace period ends, or zero if it is not being deleted.
	Deadline time.Time
	// Started is false while it is Pending, and so may be waiting for its volumes.
	Started bool
}

// Volume is a volume as one PV, or one pod's spec, describes it.
type Volume struct {
	mooring.Volume
	// Claim is the claim that the PV is bound to, if any.
	Claim types.NamespacedName
	// Deleting is true if the PV has a deletionTimestamp.
	Deleting bool

	claimUID types.UID
	class    string
	// provisioned is true if a provisioner made the PV, so that its class once existed.
	provisioned bool
	uses        int
}

// Cache is the desired state of one driver's volumes.
type Cache struct {
	resolver
	noAttach bool

	pods    map[types.NamespacedName]*pod
	managed map[string]types.UID
	vacated map[mooring.Placement]time.Time
	classes map[string]class
	// driverFencing is the CSIDriver's annotation.
	driverFencing Fencing

	usesByPlacement placements.Map[[]*use, *Volume]
	// unresolved counts the uses on each node whose claim leads to no PV.
	unresolved map[string]int
}

// AnyDriver makes a Cache that only serves [Cache.Uses], for the volumes of every driver.
const AnyDriver = ""

// New returns an empty Cache. The translator is for migrated in-tree volumes, and may be nil.
func New(driver string, translator mooring.Translator) *Cache {
	return &Cache{
		driver: driver, translator: translator,
		pods:       map[types.NamespacedName]*pod{},
		claims:     map[types.NamespacedName]*claim{},
		volumes:    map[string]*persistentVolume{},
		unresolved: map[string]int{},
		managed:    map[string]types.UID{},
		vacated:    map[mooring.Placement]time.Time{},
		classes:    map[string]class{},
	}
}

// SetNode adds or updates a Node. Adding one rebuilds its volumes from the pods that still exist.
// A Node that has once left attaching to a controller stays managed, as in Kubernetes.
func (c *Cache) SetNode(node *v1.Node) []mooring.Placement {
	uid, was := c.managed[node.Name]
	if was && uid == node.UID {
		return nil
	}
	if _, managed := node.Annotations[record.KeyManagedNode]; !managed {
		return c.DeleteNode(node.Name)
	}
	c.managed[node.Name] = node.UID
	return slices.Collect(c.On(node.Name))
}

// DeleteNode removes a Node, and with it the wish for every volume there.
func (c *Cache) DeleteNode(name string) []mooring.Placement {
	if _, was := c.managed[name]; !was {
		return nil
	}
	delete(c.managed, name)
	return slices.Collect(c.On(name))
}

// SetCSIDriver adds or updates a CSIDriver. With attachRequired false, nothing is wanted.
func (c *Cache) SetCSIDriver(driver *storagev1.CSIDriver) []mooring.Placement {
	return c.setDriver(driver.Name, !ptr.Deref(driver.Spec.AttachRequired, true), fencingOf("CSIDriver", driver))
}

// DeleteCSIDriver removes a CSIDriver. A driver with none needs attaching.
func (c *Cache) DeleteCSIDriver(name string) []mooring.Placement {
	return c.setDriver(name, false, Fencing{})
}

func (c *Cache) setDriver(name string, noAttach bool, fencing Fencing) []mooring.Placement {
	if name != c.driver || noAttach == c.noAttach && fencing == c.driverFencing {
		return nil
	}
	c.noAttach, c.driverFencing = noAttach, fencing
	return c.describedBy(func(*Volume) bool { return true })
}

// describedBy returns the placements of the volumes that match. A volume
// that no pod uses may still have a record, so it is there with no node.
func (c *Cache) describedBy(match func(*Volume) bool) (changed []mooring.Placement) {
	for handle := range c.usesByPlacement.Handles() {
		if !slices.ContainsFunc(slices.Collect(c.usesByPlacement.Descriptions(handle)), match) {
			continue
		}
		changed = append(changed, mooring.Placement{Handle: handle})
		for p := range c.usesByPlacement.Of(handle) {
			changed = append(changed, p)
		}
	}
	return changed
}

// AttachRequired is the CSIDriver's field of that name.
func (c *Cache) AttachRequired() bool { return !c.noAttach }

// Wants yields the pods that want the volume on the node, each with the volume as its PV describes it.
func (c *Cache) Wants(p mooring.Placement) iter.Seq2[*Pod, *Volume] {
	return func(yield func(*Pod, *Volume) bool) {
		if _, managed := c.managed[p.Node]; !managed || c.noAttach {
			return
		}
		for _, u := range c.usesByPlacement.Get(p) {
			if !yield(&u.pod.Pod, u.volume) {
				return
			}
		}
	}
}

// Used reports whether a pod bound to the node uses the volume, even if the Node is gone.
func (c *Cache) Used(p mooring.Placement) bool { return len(c.usesByPlacement.Get(p)) > 0 }

// Unresolved yields the pods on the node that name a claim that leads to no PV.
// What such a pod wants is unknown, which is not the same as nothing.
func (c *Cache) Unresolved(node string, claim types.NamespacedName) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		if c.unresolved[node] == 0 || c.claims[claim] == nil {
			return
		}
		for u := range c.claims[claim].uses.Values() {
			if !u.resolved && u.pod.node == node && !yield(&u.pod.Pod) {
				return
			}
		}
	}
}

// Volumes yields the volume with this handle as each PV, or pod's spec, describes it,
// and whether a pod uses that description. There is almost always one.
func (c *Cache) Volumes(handle string) iter.Seq2[*Volume, bool] {
	return func(yield func(*Volume, bool) bool) {
		for v := range c.usesByPlacement.Descriptions(handle) {
			if !yield(v, v.uses > 0) {
				return
			}
		}
	}
}

// Vacated is when a pod last stopped using the volume on the node. It is zero if that was before the last Sweep's limit.
func (c *Cache) Vacated(p mooring.Placement) time.Time { return c.vacated[p] }

// Sweep forgets the pods that left before a time. Call it now and then, with
// a time that is at least a minute, and ForceDetachAfter, in the past.
func (c *Cache) Sweep(before time.Time) {
	maps.DeleteFunc(c.vacated, func(_ mooring.Placement, at time.Time) bool { return at.Before(before) })
}

// Nodes yields the nodes on which a pod uses the volume.
func (c *Cache) Nodes(handle string) iter.Seq[string] { return c.usesByPlacement.NodesOf(handle) }

// On yields the placements that pods use on a node.
func (c *Cache) On(node string) iter.Seq[mooring.Placement] { return c.usesByPlacement.On(node) }

// Placements yields every placement that a pod uses.
func (c *Cache) Placements() iter.Seq[mooring.Placement] { return c.usesByPlacement.All() }
