package actualstate

import (
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
)

// Probe is what was read, on demand, to judge a node whose own object does not settle it.
type Probe struct {
	// At is when the reading began.
	At    time.Time
	Lease mooring.Lease
	// BrakeUntil is zero if the outage brake is off, and otherwise when to look again.
	BrakeUntil time.Time
}

// Expiry is when the probe must be repeated, or zero if it holds until the node changes.
func (p *Probe) Expiry() time.Time {
	if lease := p.Lease.Expiry(); lease.After(p.At) && (p.BrakeUntil.IsZero() || lease.Before(p.BrakeUntil)) {
		return lease
	}
	return p.BrakeUntil
}

// Revision is a moment in a Cache's history. Take one before asking a question about
// a node, so that an answer which the node has overtaken is dropped.
type Revision uint64

// Revision returns the present moment.
func (c *Cache) Revision() Revision { return c.revision }

// outdate forgets what was learned about a machine before it changed.
func (c *Cache) outdate(name string, n *Node) []mooring.Placement {
	c.revision++
	n.revision, n.Probe, n.off = c.revision, nil, nil
	return c.On(name)
}

// SetProbe stores a probe, unless the node has changed since asked.
// Every placement on the node then needs deciding.
func (c *Cache) SetProbe(node string, asked Revision, probe Probe) {
	if n := c.node(node); n.revision <= asked {
		state, _ := mooring.Judge(mooring.Evidence{Health: n.Health, Lease: probe.Lease}, probe.At)
		// A Lease that is missing may have gone with a Node whose deletion has yet to arrive.
		n.Probe, n.probedLive = &probe, state == mooring.Live || n.probedLive && probe.Lease.Renewed.IsZero()
	}
}

// SetMachineOff stores a [mooring.MachineChecker]'s answer, unless the node has changed since asked.
// It reports whether that is news.
func (c *Cache) SetMachineOff(m mooring.Machine, asked Revision, off bool) bool {
	n := c.node(m.NodeName)
	if n.revision > asked || off == n.MachineOff(m.NodeID) {
		return false
	}
	if off {
		n.off = append(n.off, m.NodeID)
	} else {
		n.off = slices.DeleteFunc(n.off, func(id string) bool { return id == m.NodeID })
	}
	return true
}

// MachineOff reports whether the backend has said that the machine with this ID is stopped or gone.
func (n *Node) MachineOff(nodeID string) bool { return slices.Contains(n.off, nodeID) }

// Sweep drops every probe, and forgets [Lost] records that are no longer in use and Nodes
// that were deleted long ago. It returns the nodes that had a probe. Call it now and then.
func (c *Cache) Sweep(now time.Time) (probed []string) {
	for p := range c.lost {
		if c.attachments[p] == nil || !c.Node(p.Node).InUse(p.Handle) {
			c.dropLost(p)
		}
	}
	for name, n := range c.nodes {
		if n.Probe != nil {
			n.Probe, probed = nil, append(probed, name)
		}
		switch {
		case n.Exists || n.nodeID != "" || c.handlesByNode.Len(name) > 0:
			n.forgetAt = time.Time{}
		case n.forgetAt.IsZero():
			n.forgetAt = now.Add(memory)
		case now.After(n.forgetAt):
			delete(c.nodes, name)
		}
	}
	return probed
}
