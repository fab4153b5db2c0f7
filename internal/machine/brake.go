package machine

import (
	"time"

	"github.com/k8s-mooring/mooring/internal/alarm"
)

const (
	outagePercent  = 55
	outageMinNodes = 3
)

// brake is on while so many nodes are silent that the control plane is the likelier
// fault, and for one Lease duration afterwards, in which the stragglers come back.
type brake struct {
	total  tally
	heldTo time.Time
	on     bool
}

// tally is one node's part in the count, or the sum of all.
type tally struct{ nodes, silent int }

func (t tally) isOutage() bool {
	return t.silent > 0 && t.silent == t.nodes || t.silent >= outageMinNodes && t.silent*100 > t.nodes*outagePercent
}

// explained is true of a machine that was stopped on purpose, whose silence says nothing about the rest.
func (n *node) explained() bool { return n.signs.outOfService || n.signs.shutDown || n.marked() }

func (n *node) count() tally {
	switch {
	case !n.exists || n.explained():
		return tally{}
	case n.signs.unknown || n.lease.runOut:
		return tally{nodes: 1, silent: 1}
	default:
		return tally{nodes: 1}
	}
}

func (b *brake) recount(n *node, now time.Time) {
	was, before, after := b.total.isOutage(), n.tally, n.count()
	n.tally = after
	b.total = tally{b.total.nodes + after.nodes - before.nodes, b.total.silent + after.silent - before.silent}
	// The first Nodes of a list can look like an outage until the rest have been seen.
	newcomer := n.summary.identity.NodeUID == "" && n.former == nil
	if was && !b.total.isOutage() && !newcomer {
		b.heldTo = alarm.Later(b.heldTo, now.Add(n.lease.span()))
	}
}

// releaseAt is when the brake comes off by itself, or zero.
func (b *brake) releaseAt() time.Time {
	if !b.on || b.total.isOutage() {
		return time.Time{}
	}
	return b.heldTo
}

// applyBrake turns the brake on or off, which bears on every node that is not Live.
func (t *Tracker) applyBrake(now time.Time) {
	on := t.brake.total.isOutage() || now.Before(t.brake.heldTo)
	if on == t.brake.on {
		return
	}
	t.brake.on = on
	for name, n := range t.nodes {
		t.refresh(name, n, now)
		// A record may be for an earlier machine, whose verdict is not in the summary.
		t.changed = append(t.changed, name)
	}
}

// Brake reports whether the outage brake is on, and how many of the nodes that count are silent.
func (t *Tracker) Brake() (on bool, silent, nodes int) {
	return t.brake.on, t.brake.total.silent, t.brake.total.nodes
}
