package reconciler_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// earlyBound is a whole renewal period, its allowance, the slack, and the pod's one second of grace.
const earlyBound = 15 * time.Second

// replica warms up a Controller with early detection and failover. Both act once lead is called.
func replica(h *H) (lead func() (stop func())) {
	client := h.Connect()
	controller, err := reconciler.New(client, harness.Bare(h.Backend()), reconciler.Config{
		Driver: fake.Driver, Mode: reconciler.Standalone, EarlyDetection: true, Logger: harness.Silent(),
	})
	h.Must(err)
	mover, err := failover.Beside(controller, failover.Config{Logger: harness.Silent()})
	h.Must(err)
	h.Run(func(ctx context.Context) error { return controller.Warmup(ctx) })
	return func() func() {
		h.Controller = controller
		stopController, stopMover := h.Run(controller.Start), h.Run(mover.Start)
		return func() { stopController(); stopMover() }
	}
}

func database(h *H) {
	h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
	h.AwaitRuns("db-0", "n0")
	time.Sleep(time.Minute)
}

func runsElsewhere(h *H) func() bool {
	return func() bool { return h.RunsOn("db-0") != "" && h.RunsOn("db-0") != "n0" }
}

func TestADeadMachineIsNoticedBeforeKubernetesDoes(t *testing.T) {
	for name, fault := range map[string]func(*H){
		"a power cut":  func(h *H) { h.PowerOff("n0") },
		"a cut cable":  func(h *H) { h.Isolate("n0") },
		"a lost zone":  func(h *H) { h.SetZone("a", "n0", "n4"); h.IsolateZone("a") },
		"its Node too": func(h *H) { h.Destroy("n0"); h.DeleteNode("n0") },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(h *H) {
				replica(h)()
				database(h)
				fault(h)
				took := h.Await("the pod runs elsewhere", runsElsewhere(h))
				h.Expect(took < earlyBound, "no wait for Ready=Unknown, got %s", took)
				h.AwaitEvent("EarlyVerdict")
			})
		})
	}
}

func TestStoppingDoesNotWaitForAProbe(t *testing.T) {
	for after := 10 * time.Second; after < earlyBound; after += 400 * time.Millisecond {
		bubble(t, func(h *H) {
			stop := h.Start(reconciler.Config{EarlyDetection: true})
			database(h)
			h.SetZone("a", "n0", "n1", "n2", "n3", "n4")
			h.IsolateZone("a")
			time.Sleep(after)
			began := time.Now()
			stop()
			h.Expect(time.Since(began) == 0, "an end at once, got %s", time.Since(began))
		})
	}
}

func TestNoEarlyVerdictIsGivenWhereTheFaultMayBeElsewhere(t *testing.T) {
	for name, fault := range map[string]func(*H){
		"the kubelet has stopped":        func(h *H) { h.StopKubelet("n0") },
		"it cannot reach the API server": func(h *H) { h.Partition("n0") },
		"only probes are lost":           func(h *H) { h.SetProbesLost("n0", true) },
		"we cannot reach the API server": func(h *H) { h.Client.SetCut(true); h.SetProbesLost("n0", true) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(h *H) {
				replica(h)()
				database(h)
				fault(h)
				h.Holds(h.Lease-time.Second, "the pod is left alone", func() bool { return h.Pod("db-0").DeletionTimestamp == nil })
			})
		})
	}
}

func TestAnEarlyVerdictMovesNothingWithoutAFence(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *H) {
		replica(h)()
		database(h)
		h.Isolate("n0")
		h.Holds(time.Hour, "the volume stays", h.On("data", "n0"))
	})
}

func TestANodeThatIsDeletedWhileItRunsKeepsItsPods(t *testing.T) {
	bubble(t, func(h *H) {
		replica(h)()
		database(h)
		h.DeleteNode("n0")
		time.Sleep(20 * time.Second)
		h.RestartKubelet("n0")
		h.Holds(10*time.Minute, "the pod is left alone", func() bool { return h.Pod("db-0").DeletionTimestamp == nil })
		expectCalls(h, 1, 0)
	})
}

func TestAStandbyNeedsNoSecondWait(t *testing.T) {
	bubble(t, func(h *H) {
		stop, takeOver := replica(h)(), replica(h)
		database(h)
		stop()
		h.PowerOff("n0")
		time.Sleep(earlyBound)
		takeOver()
		took := h.Await("the pod runs elsewhere", runsElsewhere(h))
		h.Expect(took < 2*time.Second, "only the pod's grace, got %s", took)
	})
}

func TestAHealthyMachineIsLookedAtOnceInABoot(t *testing.T) {
	bubble(t, func(h *H) {
		backend := &countsQuestions{Cloud: h.Cloud()}
		h.StartWith(backend, reconciler.Config{EarlyDetection: true})
		h.Running()
		for boots := 1; boots <= 2; boots++ {
			time.Sleep(time.Hour)
			h.Expect(h.Probes("n0") == boots && int(backend.asked.Load()) == boots && h.Probes("n1") == 0, "%d looks in each way, got %d and %d", boots, h.Probes("n0"), backend.asked.Load())
			h.Reboot("n0")
		}
	})
}

type countsQuestions struct {
	*fake.Cloud
	asked atomic.Int64
}

func (b *countsQuestions) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	b.asked.Add(1)
	return b.Cloud.MachineState(ctx, m)
}
