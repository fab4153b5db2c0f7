// Package desiredstate knows which pods want which volume of one driver on which node.
//
// A [Cache] takes pods, nodes, claims and volumes in any order, and each change
// returns the placements that it may have affected. It does no I/O, has no clock and
// keeps none of the objects. It is not safe for concurrent use.
package desiredstate

import (
	"cmp"
	"iter"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/keys"
)

// Pod is a pod that is bound to a node and has not terminated.
type Pod struct {
	types.NamespacedName
	UID     types.UID
	Created time.Time
	// Deadline is the earliest deletionTimestamp seen, or zero.
	Deadline time.Time
}

// Volume is a volume as one PV, or one pod's spec, describes it.
type Volume struct {
	mooring.Volume
	// Claim is the claim that the PV is bound to, if any.
	Claim types.NamespacedName
	// Deleting is true if the PV has a deletionTimestamp.
	Deleting bool

	claimUID types.UID
}

// Cache is the desired state of one driver's volumes.
type Cache struct {
	driver     string
	translator mooring.Translator
	noAttach   bool

	pods    map[types.NamespacedName]*pod
	claims  map[types.NamespacedName]claim
	volumes map[string]*Volume // by PV name; nil for another driver's
	managed map[string]types.UID

	usesByClaim     index.Index[types.NamespacedName, *use]
	usesByPlacement index.Index[mooring.Placement, *use]
	claimsByVolume  index.Index[string, types.NamespacedName]
	volumesByHandle index.Index[string, *Volume]
	nodesByHandle   index.Index[string, string]
	handlesByNode   index.Index[string, string]
}

// New returns an empty Cache. The translator is for migrated in-tree volumes, and may be nil.
func New(driver string, translator mooring.Translator) *Cache {
	return &Cache{
		driver: driver, translator: translator,
		pods:    map[types.NamespacedName]*pod{},
		claims:  map[types.NamespacedName]claim{},
		volumes: map[string]*Volume{},
		managed: map[string]types.UID{},
	}
}

// SetNode adds or updates a Node. Adding one rebuilds its volumes from the pods that still exist.
// A Node that has once left attaching to a controller stays managed, as in Kubernetes.
func (c *Cache) SetNode(node *v1.Node) []mooring.Placement {
	uid, was := c.managed[node.Name]
	if was && uid == node.UID {
		return nil
	}
	if _, managed := node.Annotations[keys.ManagedNode]; !managed {
		return c.DeleteNode(node.Name)
	}
	c.managed[node.Name] = node.UID
	return c.On(node.Name)
}

// DeleteNode removes a Node, and with it the wish for every volume there.
func (c *Cache) DeleteNode(name string) []mooring.Placement {
	if _, was := c.managed[name]; !was {
		return nil
	}
	delete(c.managed, name)
	return c.On(name)
}

// SetCSIDriver adds or updates a CSIDriver. With attachRequired false, nothing is wanted.
func (c *Cache) SetCSIDriver(driver *storagev1.CSIDriver) []mooring.Placement {
	return c.setNoAttach(driver.Name, driver.Spec.AttachRequired != nil && !*driver.Spec.AttachRequired)
}

// DeleteCSIDriver removes a CSIDriver. A driver with none needs attaching.
func (c *Cache) DeleteCSIDriver(name string) []mooring.Placement { return c.setNoAttach(name, false) }

func (c *Cache) setNoAttach(driver string, noAttach bool) []mooring.Placement {
	if driver != c.driver || noAttach == c.noAttach {
		return nil
	}
	c.noAttach = noAttach
	return slices.Collect(c.Placements())
}

// Wants yields the pods that want the volume on the node, each with the volume as its PV describes it.
func (c *Cache) Wants(p mooring.Placement) iter.Seq2[*Pod, *Volume] {
	return func(yield func(*Pod, *Volume) bool) {
		if _, managed := c.managed[p.Node]; !managed || c.noAttach {
			return
		}
		for u := range c.usesByPlacement.Values(p) {
			if !yield(&u.pod.Pod, u.volume) {
				return
			}
		}
	}
}

// Used reports whether a pod bound to the node uses the volume, even if the Node is gone.
func (c *Cache) Used(p mooring.Placement) bool { return c.usesByPlacement.Len(p) > 0 }

// Unresolved yields the pods on the node that name a claim that leads to no PV.
// What such a pod wants is unknown, which is not the same as nothing.
func (c *Cache) Unresolved(node string, claim types.NamespacedName) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		if _, resolved := c.boundTo(claim); resolved && c.claims[claim].owner == "" {
			return
		}
		for u := range c.usesByClaim.Values(claim) {
			if _, resolved := c.resolve(u); !resolved && u.pod.node == node && !yield(&u.pod.Pod) {
				return
			}
		}
	}
}

// Volume returns the volume with this handle, or nil. Of several PVs it picks a
// single-node one if there is one, and then the first by name.
func (c *Cache) Volume(handle string) *Volume {
	var best *Volume
	for v := range c.volumesByHandle.Values(handle) {
		if best == nil || cmp.Or(compareBool(v.MultiNode(), best.MultiNode()), cmp.Compare(v.PersistentVolume, best.PersistentVolume)) < 0 {
			best = v
		}
	}
	return best
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// Nodes yields the nodes on which a pod uses the volume.
func (c *Cache) Nodes(handle string) iter.Seq[string] { return c.nodesByHandle.Values(handle) }

// On returns the placements that pods use on a node.
func (c *Cache) On(node string) []mooring.Placement {
	placements := make([]mooring.Placement, 0, c.handlesByNode.Len(node))
	for handle := range c.handlesByNode.Values(node) {
		placements = append(placements, mooring.Placement{Handle: handle, Node: node})
	}
	return placements
}

// Placements yields every placement that a pod uses.
func (c *Cache) Placements() iter.Seq[mooring.Placement] { return c.usesByPlacement.Keys() }
