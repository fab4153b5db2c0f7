package actualstate

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
)

const (
	// A kubelet that has registered anew has reported its mounts within this time.
	settleTime = time.Minute
	// How long a deleted Node is remembered once it has no record left, in case it returns.
	memory = time.Hour
)

// nodeTable is the part of the Cache that knows nodes (this file), their machines (machines.go)
// and their dead mounts (deadmounts.go). It knows of no record but one that is passed to it.
type nodeTable struct {
	driver                    string
	deadMountsKey, verdictKey string
	entryPrefix               string

	nodes    map[string]*Node
	machines *machine.Tracker
}

func newNodeTable(driver string) nodeTable {
	return nodeTable{
		driver: driver, deadMountsKey: record.KeyDeadMounts(driver), verdictKey: record.KeyVerdict(driver),
		entryPrefix: string(mooring.UniqueName(driver, "")), nodes: map[string]*Node{}, machines: machine.NewTracker(),
	}
}

// Node is what the Node object of one name says about volumes.
type Node struct {
	// Exists is false if there is no Node object.
	Exists          bool
	ResourceVersion string
	// Created and Managed are those of the last Node object, even if it has been deleted.
	// A managed one leaves attaching to a controller.
	Created time.Time
	Managed bool
	// Settled is when a new Node object's volumesInUse can be taken to be complete.
	Settled time.Time
	// VolumesAttached has every driver's entries, and Taints everyone's.
	VolumesAttached []v1.AttachedVolume
	Taints          []v1.Taint
	// Verdict and DeadMounts are the driver's annotations, as stored.
	Verdict, DeadMounts string
	// ShuttingDown is true while the kubelet announces a graceful shutdown.
	ShuttingDown bool

	inUse, advertised []string // sorted handles
	former            *formerUse
	// dead has the dead mounts by handle, and cleared those that are gone although the annotation still has them.
	dead     map[string]deadMount
	cleared  []string
	forgetAt time.Time
}

// formerUse is what the last Node of the name had in use when it was deleted.
type formerUse struct {
	inUse []string
	// unknown is true if its last state was not seen.
	unknown bool
	created time.Time
}

func (f *formerUse) mayHave(handle string) bool { return f == nil || f.unknown || has(f.inUse, handle) }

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
func (t *nodeTable) Node(name string) *Node {
	if n := t.nodes[name]; n != nil {
		return n
	}
	return noNode
}

func (t *nodeTable) node(name string) *Node {
	n := t.nodes[name]
	if n == nil {
		n = &Node{}
		t.nodes[name] = n
	}
	return n
}

// SetNode adds or updates a Node. It returns the placements whose entries changed.
// [Cache.Advance] says whether the machine did.
func (t *nodeTable) SetNode(object *v1.Node, now time.Time) (changed []mooring.Placement) {
	n := t.node(object.Name)
	if n.Exists && t.machines.Present(object.Name).NodeUID != object.UID {
		t.DeleteNode(object.Name, nil, now)
	}
	t.machines.SetNode(object, now)
	if !n.Exists {
		// The API server's clock is used only where we did not see the Node come, and never for longer than ours would be.
		if n.Settled = now.Add(settleTime); n.former == nil && object.CreationTimestamp.Time.Before(now) {
			n.Settled = object.CreationTimestamp.Add(settleTime)
		}
	}
	inUse := handlesOf(t.entryPrefix, object.Status.VolumesInUse, func(name v1.UniqueVolumeName) v1.UniqueVolumeName { return name })
	differing := difference(n.inUse, inUse)
	if !slices.Equal(n.VolumesAttached, object.Status.VolumesAttached) { // most events are the kubelet's, which leaves these alone
		advertised := handlesOf(t.entryPrefix, object.Status.VolumesAttached, func(v v1.AttachedVolume) v1.UniqueVolumeName { return v.Name })
		differing = append(differing, difference(n.advertised, advertised)...)
		n.VolumesAttached, n.advertised = object.Status.VolumesAttached, advertised
	}

	n.Exists, n.inUse, n.Taints = true, inUse, object.Spec.Taints
	n.ResourceVersion, n.Created = object.ResourceVersion, object.CreationTimestamp.Time
	_, n.Managed = object.Annotations[record.KeyManagedNode]
	n.Verdict, n.DeadMounts, n.ShuttingDown = object.Annotations[t.verdictKey], object.Annotations[t.deadMountsKey], shuttingDown(object)
	for _, handle := range append(differing, t.readDeadMounts(object.Name, record.Parse[record.DeadMounts](n.DeadMounts), now)...) {
		changed = append(changed, mooring.Placement{Handle: handle, Node: object.Name})
	}
	return changed
}

// DeleteNode removes a Node. Its attachments stay. The final state is nil if the
// deletion was not seen, as with a tombstone: then every volume counts as in use.
func (t *nodeTable) DeleteNode(name string, final *v1.Node, now time.Time) {
	if final != nil {
		t.SetNode(final, now)
	}
	n := t.nodes[name]
	if n == nil || !n.Exists {
		return
	}
	former := &formerUse{inUse: n.inUse, unknown: final == nil, created: n.Created}
	if t.holdsFormerUse(name, now) { // it never got to report for itself
		former.inUse = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.inUse, n.former.inUse))))
		former.unknown = former.unknown || n.former.unknown
	}
	for handle, mount := range n.dead {
		mount.stored = false
		n.dead[handle] = mount
	}
	*n = Node{former: former, dead: n.dead, ResourceVersion: n.ResourceVersion, Created: n.Created, Managed: n.Managed}
	t.machines.DeleteNode(name, final != nil, now)
}

// holdsFormerUse reports whether a Node that has registered again may have the mounts of the last, and not have said so yet.
func (t *nodeTable) holdsFormerUse(name string, now time.Time) bool {
	n := t.Node(name)
	return n.former != nil && now.Before(n.Settled) && !machine.Restarted(t.machines.Former(name), t.machines.Present(name))
}

// MayUse reports whether the node reports the volume in use, or did before it registered again and has yet to settle.
func (t *nodeTable) MayUse(p mooring.Placement, now time.Time) bool {
	n := t.Node(p.Node)
	return n.InUse(p.Handle) || t.holdsFormerUse(p.Node, now) && n.former.mayHave(p.Handle)
}

// forgetDeleted drops the Nodes that were deleted long ago, and on which nothing is held.
func (t *nodeTable) forgetDeleted(holds func(node string) bool, now time.Time) {
	for name := range t.machines.Names() {
		switch n := t.node(name); {
		case n.Exists || holds(name):
			n.forgetAt = time.Time{}
		case n.forgetAt.IsZero():
			n.forgetAt = now.Add(memory)
		case now.After(n.forgetAt) && t.machines.Forget(name):
			delete(t.nodes, name)
		}
	}
}

func (t *nodeTable) byNodeID() map[string]string {
	nodes := make(map[string]string, len(t.nodes))
	for name := range t.machines.Names() {
		nodes[t.machines.Last(name).NodeID] = name
	}
	delete(nodes, "")
	return nodes
}

func handlesOf[T any](prefix string, entries []T, name func(T) v1.UniqueVolumeName) []string {
	handles := make([]string, 0, len(entries))
	for _, entry := range entries {
		if handle, ours := strings.CutPrefix(string(name(entry)), prefix); ours && handle != "" {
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
