package reconciler

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Metrics receives a Controller's measurements. Its methods must be safe for
// concurrent use, and must not block.
type Metrics interface {
	// Observe is called once, by [New], with a function that is cheap to call at any time.
	Observe(stats func() Stats)
	// Operation follows each backend call: "attach", "detach", "list" or "machine_state".
	Operation(name string, took time.Duration, err error)
	// ForcedDetach follows each detach that succeeded with Force.
	ForcedDetach(proof mooring.Proof)
}

// OutageMetrics is a [Metrics] that also measures how lost nodes are dealt with.
type OutageMetrics interface {
	// EarlyVerdict follows each verdict that comes ahead of Kubernetes: Down by the backend's word, or Unreachable by probes.
	EarlyVerdict(state mooring.NodeState)
	// Rescued follows each forced detach from a silent node, with the time since its Lease was last renewed.
	Rescued(sinceRenewal time.Duration)
}

// Stats is a Controller's state at one moment.
type Stats struct {
	// Attachments counts the driver's VolumeAttachments.
	Attachments map[actualstate.Phase]int
	// Waits counts each wait once, on the node that causes it.
	Waits map[Reason]WaitStats
	// Nodes counts the nodes that hold the driver's volumes.
	Nodes map[mooring.NodeState]int
	// Uncovered counts those of them that cannot be looked at, by each way that is in use: "ask" and "probe".
	Uncovered map[string]int
	// Braked is true while the outage brake is on.
	Braked bool
	// QueuedCalls are due and not yet made. NarrowedMachines have refused calls as busy, and get fewer at once.
	QueuedCalls, NarrowedMachines int
}

// WaitStats sums up the waits that have one reason.
type WaitStats struct {
	Count  int
	Oldest time.Duration
}

func (c *Controller) stats(s *cluster.State) Stats {
	stats := Stats{
		Attachments: map[actualstate.Phase]int{}, Waits: map[Reason]WaitStats{}, Uncovered: map[string]int{},
		Nodes: map[mooring.NodeState]int{mooring.Live: 0, mooring.Suspect: 0, mooring.Unreachable: 0, mooring.Vanished: 0, mooring.Down: 0},
	}
	for _, phase := range []actualstate.Phase{actualstate.Requested, actualstate.Uncertain, actualstate.Attached, actualstate.Detaching} {
		stats.Attachments[phase] = s.Actual.Count(phase)
	}
	machines := s.Actual.Machines()
	stats.Braked, _, _ = machines.Brake()
	for name := range s.Actual.Holders() {
		stats.Nodes[machines.Judge(name).State]++
	}
	for way, nodes := range c.examiner.Uncovered(s) {
		stats.Uncovered[string(way)] = len(nodes)
	}
	for reason := range plan.Reasons() {
		stats.Waits[reason] = WaitStats{}
	}
	if l := c.loop.Load(); l != nil {
		stats.QueuedCalls, stats.NarrowedMachines = l.scheduler.Stats()
		for wait := range l.board.Causes() {
			sum := stats.Waits[wait.Reason]
			stats.Waits[wait.Reason] = WaitStats{Count: sum.Count + 1, Oldest: max(sum.Oldest, s.Now.Sub(wait.Since))}
		}
	}
	return stats
}

// measurements passes on what a Metrics has methods for.
type measurements struct{ Metrics }

func (m measurements) earlyVerdict(state mooring.NodeState) {
	if outages, ok := m.Metrics.(OutageMetrics); ok {
		outages.EarlyVerdict(state)
	}
}

func (m measurements) forced(proof mooring.Proof, silent time.Duration) {
	m.ForcedDetach(proof)
	if outages, ok := m.Metrics.(OutageMetrics); ok && silent > 0 {
		outages.Rescued(silent)
	}
}

type noMetrics struct{}

func (noMetrics) Observe(func() Stats)                   {}
func (noMetrics) Operation(string, time.Duration, error) {}
func (noMetrics) ForcedDetach(mooring.Proof)             {}
