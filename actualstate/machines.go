package actualstate

import (
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/nodes"
)

// SetCSINode adds or updates a CSINode. [Cache.Advance] says whether the machine changed.
func (t *nodeTable) SetCSINode(object *storagev1.CSINode, now time.Time) {
	id, owner := nodes.ID(object, t.driver)
	t.machines.SetNodeID(object.Name, id, owner, now)
}

// DeleteCSINode removes a CSINode.
func (t *nodeTable) DeleteCSINode(name string, now time.Time) {
	t.machines.SetNodeID(name, "", "", now)
}

// SetLease adds or updates a node's Lease. A node is Unreachable only once its Lease has been
// seen not to change for its whole duration, so pass every renewal. A deletion needs no call.
func (t *nodeTable) SetLease(object *coordinationv1.Lease, now time.Time) {
	t.machines.SetLease(object, now)
}

// Advance says that time has passed, which is how Leases run out. Call it before deciding. It returns the
// nodes whose machine or state has changed since the last call, where every volume needs deciding again.
func (t *nodeTable) Advance(now time.Time) (changed []string) {
	t.machines.Advance(now)
	return t.machines.TakeChanged()
}

// Machines is the history of the nodes, for Mooring's own packages.
func (t *nodeTable) Machines() *machine.Tracker { return t.machines }

func shuttingDown(object *v1.Node) bool {
	ready := nodes.Ready(object)
	return ready.Status == v1.ConditionFalse && strings.Contains(ready.Message, "node is shutting down")
}

// Whereabouts is what is known of the machine that a claimed record was made for.
type Whereabouts struct {
	// Saved is the record's, completed from the Node where that is the same machine.
	Saved   Saved
	Verdict machine.Verdict
	// Relation is that of the machine which has the node's name now.
	Relation machine.Relation
	// SameNode is true if the record was made under the present Node object.
	SameNode bool
	// MayBeMounted is false only if no kubelet was ever told of the volume, or its kubelet has reported it unmounted.
	MayBeMounted bool

	// Unreported is true if that rests on a Node that has registered again, and has yet to report its mounts.
	Unreported bool

	// latest is the last that was seen of that machine.
	latest machine.Identity
}

// Whereabouts relates a claimed record to the machines that have had its node's name.
func (t *nodeTable) Whereabouts(holder *Record, now time.Time) Whereabouts {
	n, present := t.Node(holder.Node), t.machines.Present(holder.Node)
	w := Whereabouts{Saved: complete(holder, present, n.Created), Relation: machine.Gone}
	bootVouches := vouches(holder)
	if w.latest = identityOf(w.Saved, holder, n.Created); n.Exists {
		w.Relation = machine.Relate(w.latest, present, bootVouches)
		w.SameNode = w.latest.NodeUID == "" || w.latest.NodeUID == present.NodeUID
	}
	former := t.machines.Former(holder.Node)
	toFormer := machine.Gone
	if n.former != nil {
		toFormer = machine.Relate(identityOf(w.Saved, holder, n.former.created), former, bootVouches)
	}
	wasFormer := toFormer.Continues()
	// Only the list of the very Node that the record was made under, and no later one, is known to be complete.
	formerMayHave := !wasFormer || former.NodeUID != w.Saved.NodeUID || n.former.mayHave(holder.Handle)

	switch {
	case w.Relation.Continues():
		w.Unreported = !w.SameNode && now.Before(n.Settled) && !machine.Restarted(w.latest, present) && formerMayHave
		w.MayBeMounted = w.Unreported || t.MayUse(holder.Placement, now)
		w.Verdict, w.latest = t.machines.Judge(holder.Node), present
	default:
		w.MayBeMounted = w.Relation != machine.Gone || formerMayHave
		// A record made since the last deletion is not that Node's, although its node ID may be.
		if wasFormer = wasFormer && !w.SameNode; wasFormer {
			w.latest = former
		}
		// A record of another Node in another boot may be of a later one, whose whole life the watch has missed.
		formerSpeaks := wasFormer && (toFormer == machine.Same || toFormer == machine.Rebooted)
		w.Verdict = t.machines.JudgeEarlier(holder.Node, w.Saved.NodeID, formerSpeaks)
	}
	w.MayBeMounted = w.MayBeMounted && holder.Mountable()

	if w.Relation == machine.Same && present.NodeID != "" {
		if w.Saved.NodeID != present.NodeID {
			w.Saved.FormerNodeID, w.Saved.NodeID = w.Saved.NodeID, present.NodeID
		}
		if w.Saved.SystemUUID == "" {
			w.Saved.SystemUUID = present.SystemUUID
		}
	}
	return w
}

// vouches is false after an attach that never worked, or that followed a reboot, which may have been aimed at a predecessor's stale ID.
func vouches(holder *Record) bool { return holder.Mountable() && !holder.Saved.Rebooted }

// KnownByBoot reports whether the boot ID alone shows that a claimed record's machine still has its node's name, whatever the CSINode says.
func (t *nodeTable) KnownByBoot(holder *Record) bool {
	n, present := t.Node(holder.Node), t.machines.Present(holder.Node)
	return vouches(holder) && machine.SameBoot(identityOf(complete(holder, present, n.Created), holder, n.Created), present)
}

// complete fills in a record that external-attacher made, or has since rewritten.
func complete(holder *Record, present machine.Identity, nodeCreated time.Time) Saved {
	saved := holder.Saved
	saved.Handle = holder.Handle
	if present.NodeID == "" {
		return saved
	}
	if saved.NodeID != present.NodeID && (holder.AnnotatedNodeID == present.NodeID || saved.NodeID == "") {
		saved = SavedOn(saved, machine.Identity{NodeID: present.NodeID})
	}
	if saved.NodeID == present.NodeID && saved.NodeUID == "" && !holder.Created.Before(nodeCreated) {
		return SavedOn(saved, present)
	}
	return saved
}

// SavedOn returns saved with another machine.
func SavedOn(saved Saved, m machine.Identity) Saved {
	saved.NodeID, saved.ProviderID, saved.NodeUID, saved.BootID, saved.SystemUUID = m.NodeID, m.ProviderID, m.NodeUID, m.BootID, m.SystemUUID
	return saved
}

// identityOf returns the machine that was saved. A record that names no Node, and is older than this one, was made under another.
func identityOf(saved Saved, holder *Record, nodeCreated time.Time) machine.Identity {
	if saved.NodeUID == "" && holder.Created.Before(nodeCreated) {
		saved.NodeUID = "an earlier Node"
	}
	return machine.Identity{NodeID: saved.NodeID, ProviderID: saved.ProviderID, NodeUID: saved.NodeUID, BootID: saved.BootID, SystemUUID: saved.SystemUUID}
}
