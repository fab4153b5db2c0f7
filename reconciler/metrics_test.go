package reconciler_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// tally is a reconciler.OutageMetrics that counts.
type tally struct {
	stats           func() reconciler.Stats
	forced, rescued atomic.Int32
}

func (m *tally) Observe(stats func() reconciler.Stats) { m.stats = stats }
func (*tally) Operation(string, time.Duration, error)  {}
func (m *tally) ForcedDetach(mooring.Proof)            { m.forced.Add(1) }
func (*tally) EarlyVerdict(mooring.NodeState)          {}
func (m *tally) Rescued(time.Duration)                 { m.rescued.Add(1) }

func TestMetricsFollowAVolumeOffALostNode(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *H) {
		m := &tally{}
		h.Start(reconciler.Config{Metrics: m})
		h.Running()
		h.Lose("n0")
		h.Replace()
		h.AwaitReason("data", "n0", reconciler.ReasonCannotFence)
		time.Sleep(time.Minute)
		stats := m.stats()
		wait := stats.Waits[reconciler.ReasonCannotFence]
		h.Expect(stats.Attachments[actualstate.Attached] == 1 && wait.Count == 1 && wait.Oldest >= time.Minute, "one volume that waits, got %+v", stats)
		h.Expect(stats.Nodes[mooring.Unreachable] == 1 && stats.Nodes[mooring.Live] == 0, "only its node to count, got %v", stats.Nodes)

		h.PowerOff("n0")
		h.AwaitRuns("new", "n1")
		stats = m.stats()
		h.Expect(stats.Waits[reconciler.ReasonCannotFence].Count == 0 && stats.Nodes[mooring.Live] == 1, "no wait to be left, got %+v", stats)
		h.Expect(m.forced.Load() == 1 && m.rescued.Load() == 1, "one rescue, got %d and %d", m.forced.Load(), m.rescued.Load())
	})
}
