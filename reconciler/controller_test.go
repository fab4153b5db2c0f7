package reconciler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func Example() {
	cluster := fake.NewCluster(fake.Config{})
	controller, err := reconciler.New(cluster, cluster.Backend(), reconciler.Config{Driver: fake.Driver})
	if err != nil {
		fmt.Println(err)
		return
	}
	cluster.Run(controller.Start)

	cluster.AddNodes("n0")
	cluster.AddVolume("data")
	cluster.AddPod("db", "n0", "data")
	err = cluster.Await(time.Minute, func() bool { return cluster.RunsOn("db") == "n0" })
	for _, e := range controller.Explain("data") {
		fmt.Println(e.Node, e.Phase, e.Pods)
	}
	fmt.Println(errors.Join(err, cluster.Close()))
	// Output:
	// n0 attached [default/db]
	// <nil>
}

func TestABadConfigNamesEachField(t *testing.T) {
	client, cloud := fake.NewAPI().Connect(fake.Link{}), fake.NewCloud(fake.CloudConfig{})
	for want, config := range map[string]reconciler.Config{
		"Config.Driver must be the CSI driver's name": {},
		"Config.Driver must be a domain name":         {Driver: "no spaces"},
		"Config.Mode":                                 {Driver: "d", Mode: "both"},
		"Config.ForceDetachAfter":                     {Driver: "d", ForceDetachAfter: -1},
		"Config.MaxCallsPerNode":                      {Driver: "d", CallTimeout: -1, MaxCallsPerNode: -1},
		"Config.RetryMax must be at least":            {Driver: "d", RetryInitial: time.Minute, RetryMax: time.Second},
	} {
		if _, err := reconciler.New(client, cloud, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := reconciler.New(nil, nil, reconciler.Config{Driver: "d"}); err == nil || strings.Count(err.Error(), "is nil") != 2 {
		t.Errorf("got %v", err)
	}
}

func newController(h *H, config reconciler.Config) *reconciler.Controller {
	config.Driver, config.Logger = fake.Driver, harness.Silent()
	controller, err := reconciler.New(h.Connect(), h.Backend(), config)
	h.Must(err)
	return controller
}

func TestAStandbyWarmsUpAndWritesNothing(t *testing.T) {
	bubble(t, func(h *H) {
		h.AddPod("old", "n0", "data")
		c := newController(h, defaults)
		h.Expect(c.NeedLeaderElection() && c.Healthy(nil) == nil && c.Ready(nil) != nil && c.Explain("data") == nil, "a cold standby to be alive and not ready")
		h.Run(func(ctx context.Context) error {
			err := c.Warmup(ctx)
			<-ctx.Done()
			return err
		})
		h.Quiet(10 * time.Minute)
		h.Expect(c.Ready(nil) == nil && c.Explain("data")[0].Action == reconciler.Attach, "it to be ready")
		h.Run(c.Start)
		h.AwaitRuns("old", "n0")
		h.Expect(c.Start(h.Ctx()) != nil, "a second Start to fail")
	})
}

func TestNothingIsDoneBeforeEveryCacheIsFull(t *testing.T) {
	for _, late := range []string{"pods", "nodes", "persistentvolumeclaims", "persistentvolumes", "csinodes", "csidrivers", "volumeattachments"} {
		t.Run(late, func(t *testing.T) {
			// The kubelet never reports, so nothing but the pod stands between the volume and a detach.
			bubble(t, func(h *H) {
				h.Inherit("data", "n0")
				h.Partition("n0")
				h.AddPod("old", "n0", "data")
				var down atomic.Bool
				down.Store(true)
				h.Link.Intercept = func(r fake.Request, serve func() error) error {
					if r.Resource == late && down.Load() {
						return errors.New("connection refused")
					}
					return serve()
				}
				h.Start(defaults)
				h.Quiet(30 * time.Second)
				h.Expect(h.Controller.Ready(nil) != nil && h.Controller.Healthy(nil) == nil, "it to be alive and not ready")
				down.Store(false)
				time.Sleep(15 * time.Second)
				h.Expect(h.Controller.Ready(nil) == nil && h.Record("data", "n0").DeletionTimestamp == nil, "it to be ready, and the record to stay")
			})
		})
	}
}

func TestStartFailsIfItMayNotReadTheCluster(t *testing.T) {
	bubble(t, func(h *H) {
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Resource == "csinodes" {
				return apierrors.NewForbidden(v1.Resource(r.Resource), "", errors.New("no role"))
			}
			return serve()
		}
		err := newController(h, defaults).Start(h.Ctx())
		h.Expect(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "csinodes"), "the resource to be named, got %v", err)
	})
}

func TestAnOutageOfTheBackendFailsNoProbe(t *testing.T) {
	bubble(t, func(h *H) {
		h.Cloud().Inject(fake.Fault{Kind: fake.Hang})
		h.Cloud().Inject(fake.Fault{Op: fake.OpList, Kind: fake.Hang})
		h.Start(defaults)
		h.AddPod("old", "n0", "data")
		h.Expect(strings.Contains(h.AwaitReason("data", "n0", reconciler.ReasonAttachFailed).Message, "deadline exceeded"), "a timeout")
		h.Holds(time.Hour, "both pass", func() bool { return h.Controller.Healthy(nil) == nil && h.Controller.Ready(nil) == nil })
	})
}

func TestLivenessFailsWhenNoDecisionCanBeMade(t *testing.T) {
	bubble(t, func(h *H) {
		wall := clocktesting.NewFakeClock(time.Now())
		h.Start(reconciler.Config{Clock: frozenTimers{wall}})
		h.Running()
		wall.Step(time.Hour)
		h.Expect(h.Controller.Healthy(nil) != nil, "a loop that has not turned for an hour to fail")
	})
}

// frozenTimers tells the time, and never wakes anyone.
type frozenTimers struct{ *clocktesting.FakeClock }

func (frozenTimers) NewTimer(d time.Duration) clock.Timer {
	return clocktesting.NewFakeClock(time.Time{}).NewTimer(d)
}
func (frozenTimers) NewTicker(d time.Duration) clock.Ticker {
	return clocktesting.NewFakeClock(time.Time{}).NewTicker(d)
}

func TestBorrowedInformersAndRecorder(t *testing.T) {
	bubble(t, func(h *H) {
		var lag atomic.Int64
		host := h.API().Connect(fake.Link{WatchLag: func(string) time.Duration { return time.Duration(lag.Load()) }})
		factory, recorder := informers.NewSharedInformerFactory(host, time.Minute), events.NewFakeRecorder(100)
		core, storage := factory.Core().V1(), factory.Storage().V1()
		borrowed := reconciler.Informers{
			Pods: core.Pods().Informer(), Nodes: core.Nodes().Informer(), Claims: core.PersistentVolumeClaims().Informer(),
			PersistentVolumes: core.PersistentVolumes().Informer(), CSINodes: storage.CSINodes().Informer(), CSIDrivers: storage.CSIDrivers().Informer(),
		}
		h.Run(func(ctx context.Context) error {
			factory.Start(ctx.Done())
			<-ctx.Done()
			factory.Shutdown()
			return nil
		})
		h.Start(reconciler.Config{Informers: borrowed, Recorder: recorder})
		h.Running()
		h.Expect(strings.HasPrefix(<-recorder.Events, "Normal SuccessfulAttachVolume"), "the host's recorder to be used")

		// These deletions arrive only as tombstones.
		lag.Store(int64(time.Hour))
		h.DeleteNode("n0")
		h.Replace()
		lag.Store(0)
		host.Relist("pods")
		host.Relist("nodes")
		h.Expect(h.AwaitRuns("new", "n1") >= time.Minute, "a node whose end was not seen to count as Vanished")

		err := newController(h, reconciler.Config{Informers: reconciler.Informers{Pods: borrowed.Nodes}}).Start(h.Ctx())
		h.Expect(err != nil && strings.Contains(err.Error(), "delivers *v1.Node"), "an informer of the wrong kind to be refused, got %v", err)
	})
}

func TestMarkDownBeatsAStaleReadyUnlessTheKubeletSpeaksAgain(t *testing.T) {
	for _, off := range []bool{true, false} {
		running(t, harness.NonFencing(), func(h *H) {
			if h.SetUnmountsStuck("n0", true); off {
				h.PowerOff("n0")
			}
			h.Must(mooring.MarkDown(h.Ctx(), h, h.Node("n0")))
			time.Sleep(15 * time.Second)
			h.Replace()
			time.Sleep(time.Second)
			h.Expect(h.On("data", "n1")() == off, "the volume to move: %t", off)
		})
	}
}

func TestANodeWhoseLeaseIsRenewedIsLiveWhateverItsConditionSays(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.SetStatusLost("n0", true)
		h.SetUnmountsStuck("n0", true)
		h.AwaitUnknown("n0")
		h.Replace()
		h.Holds(4*time.Minute, "the volume stays", h.On("data", "n0"))
		h.Partition("n0")
		h.Expect(h.AwaitRuns("new", "n1") <= h.Lease+2*time.Second, "it to leave as the Lease runs out")
	})
}
