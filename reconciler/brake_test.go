package reconciler_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

var noEvictions = fake.Config{EvictAfter: 24 * time.Hour}

func TestTheBrakeNeedsMoreThan55PercentAndThreeNodes(t *testing.T) {
	for _, c := range []struct {
		nodes, lost int
		braked      bool
	}{{5, 2, false}, {5, 3, true}, {20, 11, false}, {20, 12, true}, {3, 2, false}} {
		running(t, noEvictions, func(h *H) {
			var lost []string
			for i := range max(c.nodes, 5) {
				name := fmt.Sprint("n", i)
				if i >= 5 {
					h.AddNodes(name)
				} else if i >= c.nodes {
					h.DeleteNode(name)
				}
				if i < c.lost {
					lost = append(lost, name)
				}
			}
			h.Lose(lost...)
			h.ForceDeletePod("old")
			time.Sleep(time.Minute)
			h.Expect(h.On("data", "n0")() == c.braked, "%d of %d lost to brake: %t", c.lost, c.nodes, c.braked)
		})
	}
}

func TestTheBrakeCountsLeasesBeforeTheNodeControllerDoes(t *testing.T) {
	running(t, noEvictions, func(h *H) {
		h.Lose("n0")
		h.Partition("n2")
		h.Partition("n3")
		time.Sleep(h.Lease)
		h.Replace()
		h.AwaitReason("data", "n1", reconciler.ReasonOutageBrake)
	})
}

func TestTheBrakeHoldsForOneLeaseAfterAnOutage(t *testing.T) {
	for name, c := range map[string]struct{ askedDuring, restart bool }{
		"that held a detach up": {true, false}, "during which nothing was asked": {false, false}, "that the last leader saw": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Bubble(t, noEvictions, func(h *H) {
				stop := h.Start(defaults)
				h.Running()
				h.Lose("n0", "n2", "n3", "n4")
				if c.askedDuring {
					h.Replace()
					h.AwaitEvent("OutageBrake")
				}
				if time.Sleep(10 * time.Minute); c.restart {
					stop()
				}
				h.Heal("n2")
				h.Heal("n3")
				if time.Sleep(time.Second); c.restart {
					h.Start(defaults)
				}
				if !c.askedDuring {
					h.Replace()
				}
				took := h.AwaitRuns("new", "n1")
				h.Expect(took > h.Lease-2*time.Second && took < h.Lease+10*time.Second, "about %s, got %s", h.Lease, took)
			})
		})
	}
}

func TestTheBrakeSparesTheAPIServer(t *testing.T) {
	harness.Bubble(t, noEvictions, func(h *H) {
		var reads atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Resource == "leases" {
				reads.Add(1)
			}
			return serve()
		}
		h.Start(defaults)
		var names []string
		for i := range 20 {
			names = append(names, fmt.Sprint("m", i))
			h.AddNodes(names[i])
			h.AwaitRuns(addPods(h, names[i]+"-", names[i], 1)[0], names[i])
		}
		h.Lose(names...)
		for _, name := range names {
			time.Sleep(250 * time.Millisecond)
			h.ForceDeletePod(name + "-0")
		}
		before := reads.Load()
		time.Sleep(50 * time.Second)
		h.Expect(reads.Load()-before <= 12, "a list every five seconds and no more, got %d reads", reads.Load()-before)
	})
}
