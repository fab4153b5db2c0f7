package machine

import (
	"time"

	"github.com/k8s-mooring/mooring"
)

// Verdict is the state of one machine.
type Verdict struct {
	State mooring.NodeState
	// Proof is why it is Down, and otherwise empty.
	Proof mooring.Proof
	// Early is true if the state rests on a look at the machine, ahead of Kubernetes' own word.
	Early bool
	// Braked is true if it is Unreachable or Vanished while the outage brake is on.
	Braked bool
	// Since is when the machine last stopped being Live, or became so.
	Since time.Time
	// Displaced is when its Node was deleted, or its name was taken.
	Displaced time.Time
}

// GivenUp reports whether the node's kubelet should no longer be waited for.
func (v Verdict) GivenUp() bool { return v.State.Lost() && !v.Braked }

// Grounds says in words why a machine is not Live.
func (v Verdict) Grounds() string {
	switch {
	case v.Proof == mooring.ProofTaint:
		return "it is tainted out-of-service, and its Lease has run out"
	case v.Proof == mooring.ProofMarkDown:
		return "it is marked down"
	case v.Proof == mooring.ProofMachineOff:
		return "its kubelet is silent, and the backend says that the machine is stopped or gone"
	case v.State == mooring.Unreachable && v.Early:
		return "its kubelet is silent and its port does not answer, while other nodes are heard from"
	case v.State == mooring.Unreachable:
		return "it is Ready=Unknown, and its Lease has run out"
	case v.State == mooring.Suspect:
		return "it is Ready=Unknown, and its Lease has not been seen to be renewed"
	case v.State == mooring.Vanished:
		return "its Node is gone, and the machine may be running"
	default:
		return ""
	}
}

// evidence is all that a verdict rests on.
type evidence struct {
	// From the Node.
	deleted, unknown, outOfService, marked bool
	// From its Lease. A deleted Node counts as overdue.
	noLease, renewed, overdue, runOut bool
	// late is true if the Node has been deleted for a whole Lease duration.
	late bool
	// From the backend: its last answer was "off", and so was one a slack before, after it had found the machine running.
	saidOff, confirmedOff bool
	// unanswered is true if a port that once answered has not for the slack, and the fault is not ours.
	unanswered bool
	braked     bool
}

// judge is the table of node states in docs/lost-nodes.md, row by row.
func judge(e evidence) Verdict {
	silent := e.unknown && (e.runOut || e.noLease)
	mayBeEarly := e.overdue && !e.braked
	switch {
	case e.outOfService && (e.runOut || silent):
		return Verdict{State: mooring.Down, Proof: mooring.ProofTaint}
	case e.marked:
		return Verdict{State: mooring.Down, Proof: mooring.ProofMarkDown}
	case e.saidOff && (silent || e.late):
		return Verdict{State: mooring.Down, Proof: mooring.ProofMachineOff}
	case e.confirmedOff && mayBeEarly:
		return Verdict{State: mooring.Down, Proof: mooring.ProofMachineOff, Early: true}
	case silent:
		return Verdict{State: mooring.Unreachable, Braked: e.braked}
	case e.unanswered && mayBeEarly:
		return Verdict{State: mooring.Unreachable, Early: true}
	case e.deleted:
		return Verdict{State: mooring.Vanished, Braked: e.braked}
	case e.unknown && !e.renewed:
		return Verdict{State: mooring.Suspect}
	default:
		return Verdict{State: mooring.Live}
	}
}

// evidence is what the present Node and its Lease show.
func (n *node) evidence() evidence {
	s, l := &n.signs, &n.lease
	return evidence{
		unknown: s.unknown, outOfService: s.outOfService, marked: n.marked(),
		noLease: l.missing(), renewed: l.renewed, overdue: l.overdue, runOut: l.runOut,
	}
}

// marked is false once the Lease has any other renewTime than the mark's.
func (n *node) marked() bool {
	s, l := &n.signs, &n.lease
	return s.marked && (l.missing() || l.renewTime.Equal(s.markedRenewal))
}

// evidenceOf is about the machine that has the name, or that last had it.
func (t *Tracker) evidenceOf(n *node) evidence {
	if !n.exists {
		return t.evidenceOfEarlier(n, n.former, n.signs.NodeID)
	}
	return t.withLooks(n.evidence(), n.looks[n.signs.NodeID])
}

// evidenceOfEarlier takes a nil former for a machine whose last Node is not known.
func (t *Tracker) evidenceOfEarlier(n *node, f *former, nodeID string) evidence {
	var e evidence
	if f != nil {
		e = f.evidence
	}
	e.deleted, e.overdue, e.late = true, true, n.late
	return t.withLooks(e, n.looks[nodeID])
}

func (t *Tracker) withLooks(e evidence, l *looks) evidence {
	if e.braked = t.brake.on; l != nil {
		e.saidOff, e.confirmedOff, e.unanswered = l.asked.misses > 0, l.asked.conclusive, l.probed.conclusive
	}
	return e
}

// Judge returns the verdict on the machine that has the name, or that last had it.
func (t *Tracker) Judge(name string) Verdict {
	n := t.find(name)
	v := n.summary.verdict
	if n == noNode {
		v = judge(t.evidenceOf(n))
	}
	v.Since, v.Displaced = n.since, n.displacedAt
	return v
}

// JudgeEarlier returns the verdict on a machine that had the name, and that no Node speaks for now.
// wasFormer says that it is the [Tracker.Former] one. A namesake's Node and Lease say nothing about it.
func (t *Tracker) JudgeEarlier(name, nodeID string, wasFormer bool) Verdict {
	n := t.find(name)
	f, since := (*former)(nil), n.displacedAt
	if wasFormer {
		f, since = n.former, n.former.since
	}
	v := judge(t.evidenceOfEarlier(n, f, nodeID))
	v.Since, v.Displaced = since, n.displacedAt
	return v
}
