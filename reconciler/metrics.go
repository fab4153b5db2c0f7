package reconciler

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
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

// Stats is a Controller's state at one moment.
type Stats struct {
	// Attachments counts the driver's VolumeAttachments.
	Attachments map[actualstate.Phase]int
	// Waits counts each wait once, on the node that causes it.
	Waits map[Reason]WaitStats
}

// WaitStats sums up the waits that have one reason.
type WaitStats struct {
	Count  int
	Oldest time.Duration
}

func (c *Controller) stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := Stats{Attachments: map[actualstate.Phase]int{}, Waits: make(map[Reason]WaitStats, len(remedies))}
	for _, phase := range []actualstate.Phase{actualstate.Requested, actualstate.Uncertain, actualstate.Attached, actualstate.Detaching} {
		stats.Attachments[phase] = c.actual.Count(phase)
	}
	for reason := range remedies {
		stats.Waits[reason] = WaitStats{}
	}
	now := c.config.Clock.Now()
	for p, t := range c.tracked {
		if t.wait.Reason != "" && c.cause(p) == t.wait {
			sum := stats.Waits[t.wait.Reason]
			stats.Waits[t.wait.Reason] = WaitStats{Count: sum.Count + 1, Oldest: max(sum.Oldest, now.Sub(t.wait.Since))}
		}
	}
	return stats
}

type noMetrics struct{}

func (noMetrics) Observe(func() Stats)                   {}
func (noMetrics) Operation(string, time.Duration, error) {}
func (noMetrics) ForcedDetach(mooring.Proof)             {}
