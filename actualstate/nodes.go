package actualstate

import (
	"iter"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/nodes"
)

const (
	// A kubelet that has registered anew has reported its mounts within this time.
	settleTime = time.Minute
	// How long a deleted Node is remembered once it has no record left, in case it returns.
	memory = time.Hour
)

// Node is what is known under one node name.
type Node struct {
	// Exists is false if there is no Node object. Then only Former and Probe mean anything.
	Exists          bool
	Health          mooring.NodeHealth
	ResourceVersion string
	ProviderID      string
	Created         time.Time
	// Settled is when a new Node object's volumesInUse can be taken to be complete.
	Settled time.Time
	// VolumesAttached has every driver's entries.
	VolumesAttached []v1.AttachedVolume
	// Former is the last Node object of this name to be deleted, or nil.
	Former *Former
	// Probe is the last reading of the Lease and the outage brake, or nil if there is none since the node changed.
	Probe *Probe

	inUse, advertised []string // sorted handles
	nodeID            string
	nodeIDOwner       types.UID
	probedLive        bool // lasts as long as Health does
	off               []string
	dead              map[string]deadMount
	deadAnnotation    string
	revision          Revision
	forgetAt          time.Time
}

// Former is the last state of a deleted Node.
type Former struct {
	// Health has only the UID and the boot ID if the node may have been Live to the end.
	Health mooring.NodeHealth

	seen   bool
	inUse  []string
	nodeID string
}

// MayUse reports whether the deleted Node listed the volume in use, or its last list is unknown.
func (f *Former) MayUse(handle string) bool { return f == nil || !f.seen || has(f.inUse, handle) }

// ID is the driver's name for the machine, or "" until the driver registers on this Node object.
func (n *Node) ID() string {
	if !n.Exists || n.nodeIDOwner != "" && n.nodeIDOwner != n.Health.UID {
		return ""
	}
	return n.nodeID
}

// InUse reports whether volumesInUse lists the volume.
func (n *Node) InUse(handle string) bool { return has(n.inUse, handle) }

// Advertises reports whether volumesAttached lists the volume.
func (n *Node) Advertises(handle string) bool { return has(n.advertised, handle) }

func has(sorted []string, handle string) bool {
	_, found := slices.BinarySearch(sorted, handle)
	return found
}

var noNode = &Node{}

// Node returns what is known of a node name. It is never nil.
func (c *Cache) Node(name string) *Node {
	if n := c.nodes[name]; n != nil {
		return n
	}
	return noNode
}

// NodeNames yields every node name that anything is known of.
func (c *Cache) NodeNames() iter.Seq[string] { return maps.Keys(c.nodes) }

func (c *Cache) node(name string) *Node {
	n := c.nodes[name]
	if n == nil {
		n = &Node{}
		c.nodes[name] = n
	}
	return n
}

// SetNode adds or updates a Node. If machineChanged, its health or identity did: then
// the placements that are wanted there but have no record need deciding too.
func (c *Cache) SetNode(object *v1.Node, now time.Time) (changed []mooring.Placement, machineChanged bool) {
	n := c.node(object.Name)
	if n.Exists && n.Health.UID != object.UID {
		n.retire(false)
	}
	health := mooring.HealthOf(object)
	machineChanged = !n.Exists || health != n.Health
	n.probedLive = n.probedLive && !machineChanged
	if !n.Exists {
		n.Settled = object.CreationTimestamp.Add(settleTime)
		if n.Former != nil {
			n.Settled = now.Add(settleTime)
		}
	}
	inUse := handlesOf(c.driver, object.Status.VolumesInUse, func(name v1.UniqueVolumeName) v1.UniqueVolumeName { return name })
	advertised := handlesOf(c.driver, object.Status.VolumesAttached, func(v v1.AttachedVolume) v1.UniqueVolumeName { return v.Name })
	differing := append(difference(n.inUse, inUse), difference(n.advertised, advertised)...)

	n.Exists, n.Health, n.inUse, n.advertised = true, health, inUse, advertised
	n.ResourceVersion, n.ProviderID, n.Created = object.ResourceVersion, object.Spec.ProviderID, object.CreationTimestamp.Time
	n.VolumesAttached = object.Status.VolumesAttached
	differing = append(differing, n.readDeadMounts(object.Annotations[c.deadMountsKey], now)...)

	if machineChanged {
		changed = c.outdate(object.Name, n)
	}
	for _, handle := range differing {
		changed = append(changed, mooring.Placement{Handle: handle, Node: object.Name})
	}
	return changed, machineChanged
}

// DeleteNode removes a Node. Its attachments stay. The final state is nil if the
// deletion was not seen, as with a tombstone: then every volume counts as in use.
func (c *Cache) DeleteNode(name string, final *v1.Node, now time.Time) []mooring.Placement {
	if final != nil {
		c.SetNode(final, now)
	}
	n := c.nodes[name]
	if n == nil || !n.Exists {
		return nil
	}
	n.retire(final != nil)
	return c.outdate(name, n)
}

func (n *Node) retire(seen bool) {
	former := &Former{Health: n.Health, seen: seen, inUse: n.inUse, nodeID: n.ID()}
	// The Lease goes with the Node, and with it the proof that a suspect node was Live.
	if !seen || n.probedLive {
		former.Health = mooring.NodeHealth{UID: n.Health.UID, BootID: n.Health.BootID}
	}
	for handle, mount := range n.dead {
		mount.stored = false
		n.dead[handle] = mount
	}
	*n = Node{Former: former, nodeID: n.nodeID, nodeIDOwner: n.nodeIDOwner, dead: n.dead, ResourceVersion: n.ResourceVersion}
}

// SetCSINode adds or updates a CSINode. The results are those of SetNode.
func (c *Cache) SetCSINode(object *storagev1.CSINode) (changed []mooring.Placement, machineChanged bool) {
	id, owner := nodes.ID(object, c.driver)
	return c.setNodeID(object.Name, id, owner)
}

// DeleteCSINode removes a CSINode. The results are those of SetNode.
func (c *Cache) DeleteCSINode(name string) (changed []mooring.Placement, machineChanged bool) {
	return c.setNodeID(name, "", "")
}

func (c *Cache) setNodeID(name, id string, owner types.UID) ([]mooring.Placement, bool) {
	if n := c.Node(name); n.nodeID == id && n.nodeIDOwner == owner {
		return nil, false
	}
	n := c.node(name)
	n.nodeID, n.nodeIDOwner = id, owner
	return c.outdate(name, n), true
}

func handlesOf[T any](driver string, entries []T, name func(T) v1.UniqueVolumeName) []string {
	var handles []string
	for _, entry := range entries {
		if owner, handle, ok := mooring.ParseUniqueName(name(entry)); ok && owner == driver {
			handles = append(handles, handle)
		}
	}
	slices.Sort(handles)
	return handles
}

// difference returns what is in only one of two sorted lists.
func difference(a, b []string) (differing []string) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] == b[0]:
			a, b = a[1:], b[1:]
		case a[0] < b[0]:
			differing, a = append(differing, a[0]), a[1:]
		default:
			differing, b = append(differing, b[0]), b[1:]
		}
	}
	return append(append(differing, a...), b...)
}
