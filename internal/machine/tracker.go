// Package machine says whether the machine behind a node is alive. The Controller,
// failover, drain and explain all take their [Verdict] from here.
//
// A [Tracker] is plain data: Nodes, Leases and the results of looks go in, each with the
// time at which it was seen. It trusts no clock but that one. A [Reader] fills one from
// the API server, for a caller that has no watch.
package machine

import (
	"iter"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/nodes"
)

// Tracker holds the history of every node. It is not safe for concurrent use.
type Tracker struct {
	nodes   map[string]*node
	alarms  alarm.Set[string]
	brake   brake
	changed []string
}

// node is all that is known under one node name.
type node struct {
	// signs are those of the Node object, or of the last one if it does not exist.
	signs  signs
	exists bool
	lease  lease
	// former is the last Node of this name to be deleted, or nil.
	former *former
	// nodeID and nodeIDOwner are from the CSINode, which may still be an earlier Node's.
	nodeID      string
	nodeIDOwner types.UID
	// displacedAt is when the name last changed hands, or was first seen. One Lease
	// duration later, what is said of an earlier machine is no longer early: that is late.
	displacedAt time.Time
	late        bool
	looks       map[string]*looks // by node ID

	// These follow from the above, and are kept to tell when they change.
	summary summary
	since   time.Time
	tally   tally
}

// former is a deleted Node. Its Lease went with it, so what that showed is kept as it was.
type former struct {
	signs    signs
	evidence evidence
	since    time.Time
}

// summary is what others decide by. A node has changed when this has.
type summary struct {
	verdict  Verdict
	identity Identity
	address  string
	overdue  bool
	late     bool
}

// NewTracker returns a Tracker that knows no node.
func NewTracker() *Tracker { return &Tracker{nodes: map[string]*node{}} }

var noNode = &node{}

func (t *Tracker) find(name string) *node {
	if n := t.nodes[name]; n != nil {
		return n
	}
	return noNode
}

func (t *Tracker) node(name string, now time.Time) *node {
	n := t.nodes[name]
	if n == nil {
		n = &node{displacedAt: now, since: now}
		t.nodes[name] = n
	}
	return n
}

// Mention says that a record names this node. If no Node ever appears, its waits count from the first mention.
func (t *Tracker) Mention(name string, now time.Time) {
	if t.nodes[name] == nil {
		t.update(name, now, func(*node) {})
	}
}

// Forget drops all that is known of a name, unless it has a Node or a node ID. It reports whether it did.
func (t *Tracker) Forget(name string) bool {
	if n := t.find(name); n.exists || n.nodeID != "" {
		return false
	}
	delete(t.nodes, name)
	t.alarms.Put(name, time.Time{})
	t.changed = append(t.changed, name) // so that others forget it too
	return true
}

// Names yields every name that anything is known of.
func (t *Tracker) Names() iter.Seq[string] { return maps.Keys(t.nodes) }

// SetNode adds or updates a Node.
func (t *Tracker) SetNode(object *v1.Node, now time.Time) {
	t.update(object.Name, now, func(n *node) {
		if n.exists && n.signs.NodeUID != object.UID {
			n.retire(false, now)
		}
		next := signsOf(object)
		if n.exists {
			next.NodeID = n.signs.NodeID
		} else if n.displace(now); n.former != nil {
			// The Lease may still be the last Node's. This one gets a whole duration to renew it.
			n.lease = lease{renewTime: n.lease.renewTime, duration: n.lease.duration, changedAt: now}
		}
		if !n.exists || Restarted(n.signs.Identity, next.Identity) || n.signs.address != next.address {
			delete(n.looks, next.NodeID)
			n.heardFrom(now)
		}
		n.signs, n.exists = next, true
		n.register(now)
	})
}

// DeleteNode removes a Node. seen is false if its last state is not known, as after a tombstone.
func (t *Tracker) DeleteNode(name string, seen bool, now time.Time) {
	if t.find(name).exists {
		t.update(name, now, func(n *node) { n.retire(seen, now) })
	}
}

func (n *node) retire(seen bool, now time.Time) {
	n.former = &former{signs: n.signs, since: now}
	if seen {
		n.former.evidence = n.evidence()
	} else { // the machine may have come back in what was missed
		n.heardFrom(now)
	}
	if seen && !n.summary.verdict.State.MayBeLive() {
		n.former.since = n.since
	}
	n.exists = false
	n.displace(now)
}

func (n *node) displace(now time.Time) { n.displacedAt, n.late = now, false }

// SetNodeID takes in the driver's entry in a CSINode, which may be empty, and the UID of the Node that owns that.
func (t *Tracker) SetNodeID(name, id string, owner types.UID, now time.Time) {
	t.update(name, now, func(n *node) {
		n.nodeID, n.nodeIDOwner = id, owner
		n.register(now)
	})
}

// register notes a node ID that is new to the present Node. What was seen under that ID was another boot.
func (n *node) register(now time.Time) {
	if id := n.identity().NodeID; id != "" && id != n.signs.NodeID {
		n.signs.NodeID = id
		n.displace(now)
		delete(n.looks, id)
	}
}

func (n *node) identity() Identity {
	if !n.exists {
		return Identity{}
	}
	identity := n.signs.Identity
	identity.NodeID = nodes.IDOf(identity.NodeUID, n.nodeID, n.nodeIDOwner)
	return identity
}

// Present identifies the machine that has the name. It is zero if there is
// no Node, and has no NodeID while the driver is not registered on it.
func (t *Tracker) Present(name string) Identity { return t.find(name).identity() }

// Former identifies the machine of the last Node of this name to be deleted. It is zero if none was.
func (t *Tracker) Former(name string) Identity {
	if f := t.find(name).former; f != nil {
		return f.signs.Identity
	}
	return Identity{}
}

// Advance says that time has passed. Only then do Leases run out, and the brake come off.
func (t *Tracker) Advance(now time.Time) {
	// Each is taken at its own moment, so that an outage which has come and gone is still counted.
	for name, at := range t.alarms.Due(now) {
		t.refresh(name, t.nodes[name], at)
	}
	t.applyBrake(now)
}

// Next is when Advance next has something to do, or zero.
func (t *Tracker) Next() time.Time { return alarm.Sooner(t.alarms.Next(), t.brake.releaseAt()) }

// TakeChanged returns the names whose machine or verdict has changed since the last call.
func (t *Tracker) TakeChanged() (names []string) {
	names, t.changed = t.changed, nil
	return names
}

// update is the one way in which a node changes.
func (t *Tracker) update(name string, now time.Time, change func(*node)) {
	t.Advance(now)
	n := t.node(name, now)
	change(n)
	t.refresh(name, n, now)
	t.applyBrake(now)
}

// refresh works out again all that follows from a node's facts.
func (t *Tracker) refresh(name string, n *node, now time.Time) {
	n.lease.age(now)
	lateAt := n.displacedAt.Add(n.lease.span())
	if n.late = !now.Before(lateAt); n.late {
		lateAt = time.Time{}
	}
	t.alarms.Put(name, alarm.Sooner(n.lease.next(), lateAt))
	t.brake.recount(n, now)

	next := summary{verdict: judge(t.evidenceOf(n)), identity: n.identity(), address: n.signs.address, overdue: n.exists && n.lease.overdue}
	// Lateness matters only for a machine that the backend has called off.
	for _, l := range n.looks {
		next.late = next.late || n.late && l.asked.misses > 0
	}
	if next == n.summary {
		return
	}
	if next.verdict.State.MayBeLive() != n.summary.verdict.State.MayBeLive() {
		n.since = now
	}
	n.summary, t.changed = next, append(t.changed, name)
}
