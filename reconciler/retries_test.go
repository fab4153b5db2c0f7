package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2/ktesting"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

func TestRetriesBackOffWithinTheirBounds(t *testing.T) {
	bubble(t, func(h *H) {
		h.Cloud().Inject(fake.Fault{Times: 8})
		h.Start(reconciler.Config{RetryInitial: time.Second, RetryMax: 20 * time.Second})
		h.Running()
		calls := h.Calls(fake.OpAttach)
		for i, most := 1, time.Second; i < len(calls); i, most = i+1, min(2*most, 20*time.Second) {
			gap := calls[i].At.Sub(calls[i-1].At)
			h.Expect(gap <= most && gap >= most*4/5, "retry %d after about %s, got %s", i, most, gap)
		}
		h.Expect(len(calls) == 9 && len(h.Events("FailedAttachVolume")) >= 7, "nine calls, and an Event for each failure")
	})
}

func TestADelayThatTheBackendAsksForIsKept(t *testing.T) {
	running(t, harness.NonFencing(), func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Err: &mooring.RetryAfterError{Delay: time.Hour, Err: errors.New("throttled")}})
		h.Lose("n0")
		h.Replace()
		h.AwaitReason("data", "n0", reconciler.ReasonCannotFence)
		h.PowerOff("n0")
		h.AwaitReason("data", "n1", reconciler.ReasonDetachFailed)
		h.EditPV("data", func(pv *v1.PersistentVolume) { pv.Labels = map[string]string{"could": "help"} })
		h.Holds(50*time.Minute, "there is one call, whose error is the reason", func() bool {
			return len(h.Calls(fake.OpDetach)) == 1 && strings.Contains(h.Wait("data", "n1").Message, "throttled")
		})
	})
}

func TestAFreedSlotIsTakenAtOnce(t *testing.T) {
	for name, duringRetry := range map[string]bool{"between retries": false, "during a retry that still finds the node full": true} {
		t.Run(name, func(t *testing.T) {
			harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{AttachLimit: 1})}, func(h *H) {
				h.StartWith(slowRefusals{h.Cloud()}, defaults)
				h.Running()
				waiting := addPods(h, "v", "n0", 1)[0]
				time.Sleep(20 * time.Minute)
				calls := len(h.Calls(fake.OpAttach))
				if h.Await("a retry begins", func() bool { time.Sleep(time.Second); return len(h.Calls(fake.OpAttach)) > calls }); !duringRetry {
					time.Sleep(20 * time.Second)
				}
				h.DeletePod("old")
				h.Expect(h.AwaitRuns(waiting, "n0") < 15*time.Second, "no backoff")
			})
		})
	}
}

// slowRefusals takes its time to report an error.
type slowRefusals struct{ *fake.Cloud }

func (b slowRefusals) Attach(ctx context.Context, a mooring.Attachment) (map[string]string, error) {
	publishContext, err := b.Cloud.Attach(ctx, a)
	if err != nil {
		time.Sleep(14 * time.Second)
	}
	return publishContext, err
}

func TestADriverThatRegistersLateGetsItsAttachAtOnce(t *testing.T) {
	bubble(t, func(h *H) {
		h.Must(h.StorageV1().CSINodes().Delete(h.Ctx(), "n0", metav1.DeleteOptions{}))
		h.Start(defaults)
		h.AddPod("old", "n0", "data")
		h.AwaitEvent("NoNodeID")
		h.Quiet(time.Hour)
		_, err := h.StorageV1().CSINodes().Create(h.Ctx(), objects.CSINode("n0", fake.Driver, "i-n0"), metav1.CreateOptions{})
		h.Must(err)
		h.Expect(h.AwaitRuns("old", "n0") < time.Second, "no delay")
	})
}

func TestCallsAreCappedOverallAndPerNode(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: 10 * time.Second})}, func(h *H) {
		h.Start(reconciler.Config{MaxCalls: 10, MaxCallsPerNode: 4})
		addPods(h, "a", "n0", 12)
		time.Sleep(time.Second)
		expectCalls(h, 4, 0)
		for i := 1; i < 4; i++ {
			addPods(h, fmt.Sprint("b", i), fmt.Sprint("n", i), 6)
		}
		time.Sleep(time.Second)
		expectCalls(h, 10, 0)
		h.Await("all are attached", func() bool { return len(h.Calls(fake.OpAttach)) == 30 })
	})
}

func TestVolumesThatHangLeaveRoomForTheRest(t *testing.T) {
	bubble(t, func(h *H) {
		h.Cloud().Inject(fake.Fault{Machine: "i-n0", Kind: fake.Hang})
		h.Start(reconciler.Config{MaxCalls: 4, RetryMax: time.Second})
		addPods(h, "stuck", "n0", 12)
		time.Sleep(5 * time.Minute)
		h.AddPod("new", "n1", "data")
		h.Expect(h.AwaitRuns("new", "n1") < time.Second, "no delay")
	})
}

func TestRetriesDoNotKeepTheLastSlotFromAFirstTry(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: time.Second})}, func(h *H) {
		h.Cloud().Inject(fake.Fault{Machine: "i-n0", Kind: fake.FailAfter})
		h.Cloud().Inject(fake.Fault{Machine: "i-n2", Kind: fake.Hang})
		h.Start(reconciler.Config{MaxCalls: 2, RetryMax: time.Second, CallTimeout: time.Hour})
		addPods(h, "failing", "n0", 6)
		time.Sleep(time.Minute)
		addPods(h, "hanging", "n2", 1)
		time.Sleep(time.Minute)
		h.AddPod("new", "n1", "data")
		h.Expect(h.AwaitRuns("new", "n1") < 3*time.Second, "it to wait for one call at most")
	})
}

func TestABurstSharesWritesToTheNode(t *testing.T) {
	bubble(t, func(h *H) {
		h.Link.Intercept = func(_ fake.Request, serve func() error) error { time.Sleep(time.Millisecond); return serve() }
		names := addPods(h, "v", "n0", 30)
		h.Start(reconciler.Config{Mode: reconciler.Sidecar})
		h.AwaitRuns(names[29], "n0")
		time.Sleep(time.Minute)
		h.Expect(len(h.Writes()) == 2*30+1, "two writes a volume and one for the node, got %d", len(h.Writes()))
	})
}

func TestABurstOfDetachesWritesEachNodeOnce(t *testing.T) {
	bubble(t, func(h *H) {
		nodes := []string{"n0", "n1", "n2", "n3", "n4"}
		var names []string
		for _, node := range nodes {
			names = append(names, addPods(h, node+"-v", node, 20)...)
		}
		stop := h.Start(reconciler.Config{Mode: reconciler.Sidecar})
		time.Sleep(time.Minute)
		stop()
		for _, name := range names {
			h.DeletePod(name)
		}
		time.Sleep(time.Minute)
		// A server that takes one request at a time, so that a node's detaches start one by one.
		turn := make(chan struct{}, 1)
		h.Link.Intercept = func(_ fake.Request, serve func() error) error {
			turn <- struct{}{}
			defer func() { <-turn }()
			time.Sleep(time.Millisecond)
			return serve()
		}
		before := len(h.Writes())
		h.Start(reconciler.Config{Mode: reconciler.Sidecar})
		time.Sleep(time.Minute)
		writes := len(h.Writes()) - before
		h.Expect(writes == 2*len(names)+len(nodes), "two writes a volume and one a node, got %d", writes)
	})
}

func TestSomethingThatUndoesOurWritesCausesNoHotLoop(t *testing.T) {
	bubble(t, func(h *H) {
		h.Inherit("data", "n0")
		h.Running()
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.IsWrite() {
				return apierrors.NewConflict(v1.Resource(r.Resource), r.Name, errors.New("always"))
			}
			return serve()
		}
		h.Start(defaults)
		h.AwaitReason("data", "n0", reconciler.ReasonAPIError)
		time.Sleep(10 * time.Minute)
		h.Expect(len(h.Writes()) < 200, "retries to slow down, got %d writes", len(h.Writes()))
	})
}

// quoting is a driver that puts its credentials in its errors.
type quoting struct{ mooring.Backend }

func (quoting) Attach(_ context.Context, a mooring.Attachment) (map[string]string, error) {
	return nil, fmt.Errorf("login as %s with %q failed", a.Secrets["user"], a.Secrets["password"])
}

func TestASecretThatADriverQuotesGoesNowhere(t *testing.T) {
	bubble(t, func(h *H) {
		secret := &v1.Secret{Name: "array", Data: map[string][]byte{"user": []byte("hunt"), "password": []byte("hunter\"2\n")}}
		_, err := h.CoreV1().Secrets("storage").Create(h.Ctx(), secret, metav1.CreateOptions{})
		h.Must(err)
		h.EditPV("data", func(pv *v1.PersistentVolume) {
			pv.Spec.CSI.ControllerPublishSecretRef = &v1.SecretReference{Namespace: "storage", Name: "array"}
		})
		logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(10)))
		h.StartWith(quoting{h.Backend()}, reconciler.Config{Logger: logger})
		h.AddPod("old", "n0", "data")
		time.Sleep(time.Minute)
		everything := fmt.Sprint(h.Record("data", "n0"), h.Events("FailedAttachVolume"), h.Wait("data", "n0"), logger.GetSink().(ktesting.Underlier).GetBuffer().String())
		h.Expect(strings.Contains(everything, "login as [redacted]") && !strings.Contains(everything, "hunt") && !strings.Contains(everything, `er\"2`), "no secret in %s", everything)
	})
}
