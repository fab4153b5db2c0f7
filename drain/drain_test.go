package drain_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

type H = harness.H

var force = drain.Config{Force: true}

// running has a Controller, and the pod "old" on n0, whose disk takes three seconds to detach.
func running(t *testing.T, test func(*H)) {
	t.Helper()
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: 3 * time.Second}), EvictAfter: 24 * time.Hour}, func(h *H) {
		h.Start(reconciler.Config{})
		h.Running()
		test(h)
	})
}

func addPod(h *H, name string, change func(*v1.Pod)) {
	pod := objects.Pod(name, "n0")
	change(pod)
	_, err := h.CoreV1().Pods(fake.Namespace).Create(h.Ctx(), pod, metav1.CreateOptions{})
	h.Must(err)
}

func named(prefix string) func(*v1.Pod) bool {
	return func(pod *v1.Pod) bool { return strings.HasPrefix(pod.Name, prefix) }
}

func ExampleDrainer_Run() {
	cluster := fake.NewCluster(fake.Config{})
	cluster.AddNodes("n0", "n1")
	cluster.AddWorkload(fake.ReplicaSet, "web", "n0")
	cluster.AddPod("scratch", "n0")

	drainer, _ := drain.New(cluster, drain.Config{})
	result, err := drainer.Run(context.Background(), drain.Node{Name: "n0"}, drain.Hooks{})
	fmt.Println(result)
	fmt.Println(errors.Is(err, drain.ErrBlocked), cluster.Close())
	// Output:
	// blocked: 1 pod with no controller: default/scratch
	// true <nil>
}

func TestADrainEndsJustAfterTheLastDetachAndNotWhenTheListEmpties(t *testing.T) {
	running(t, func(h *H) {
		d := h.Drain("n0", force)
		h.Await("the entry is withdrawn", func() bool { return !h.Advertises("data", "n0") })
		h.Holds(2*time.Second, "the drain goes on", d.Going)
		d.Succeeds(drain.Drained)
		steps, detached := d.Steps(), h.Calls(fake.OpDetach)[0].At.Add(3*time.Second)
		late := steps[len(steps)-1].At.Sub(detached)
		h.Expect(late >= 0 && late < 100*time.Millisecond, "it to be woken by the detach, got %s later", late)
	})
}

func TestWaitingForPodsToStopCostsNoRequests(t *testing.T) {
	harness.Bubble(t, fake.Config{StopTime: 20 * time.Second}, func(h *H) {
		var reads atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if !r.IsWrite() {
				reads.Add(1)
			}
			return serve()
		}
		h.AddPod("slow", "n0")
		h.AwaitRuns("slow", "n0")
		d := h.Drain("n0", force)
		time.Sleep(time.Second)
		before := reads.Load()
		time.Sleep(15 * time.Second)
		h.Expect(reads.Load() == before && d.Going(), "no read, got %d", reads.Load()-before)
		d.Succeeds(drain.Drained)
	})
}

func TestStepReturnsAtOnceAndSaysWhenToComeBack(t *testing.T) {
	running(t, func(h *H) {
		drainer, err := drain.New(h, force)
		h.Must(err)
		node, began := drain.Node{Name: "n0", UID: h.Node("n0").UID}, time.Now()
		var said []string
		for range 3 {
			result, err := drainer.Step(h.Ctx(), node)
			h.Must(err)
			h.Expect(time.Now().Equal(began) && result.Done() == (result.RetryAfter == 0), "no waiting, and a time to return, got %+v", result)
			time.Sleep(min(result.RetryAfter, 2*time.Second))
			said, began = append(said, result.String()), time.Now()
		}
		want := "blocked: 1 pod terminating: default/old | blocked: 1 volume attached: data | drained"
		h.Expect(strings.Join(said, " | ") == want, "%q, got %q", want, said)
		_, err = drainer.Step(h.Ctx(), drain.Node{Name: "n0"})
		h.Expect(err != nil, "a UID to be required")
	})
}

func TestPodsThatWouldLoseSomethingStayAndTheRestGo(t *testing.T) {
	running(t, func(h *H) {
		owned := []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "j", UID: "j", Controller: new(true)}}
		addPod(h, "cache", func(p *v1.Pod) {
			p.OwnerReferences, p.Spec.Volumes = owned, []v1.Volume{{Name: "tmp", EmptyDir: &v1.EmptyDirVolumeSource{}}}
		})
		addPod(h, "static", func(p *v1.Pod) { p.Annotations = map[string]string{v1.MirrorPodAnnotationKey: ""} })
		addPod(h, "done", func(*v1.Pod) {})
		h.EditPodStatus("done", func(p *v1.Pod) { p.Status.Phase = v1.PodSucceeded })
		h.AddVolume("web")
		h.AddWorkload(fake.ReplicaSet, "web", "n0", "web")
		h.AwaitRuns(h.PodOf("web"), "n0")

		result, _ := h.Drain("n0", drain.Config{}).Ends(drain.Blocked)
		h.Expect(result.String() == "blocked: 1 pod with no controller: default/old; 1 pod with emptyDir data: default/cache", "both to be named, got %s", result)
		h.Expect(result.Attempt == 1 && h.Record("web", "n0") == nil && h.RunsOn("old") == "n0", "the rest to have gone, with no retry")

		h.Drain("n0", drain.Config{Force: true, DeleteEmptyDirData: true, GracePeriodSeconds: new(int64)}).Succeeds(drain.Drained)
		h.Expect(h.Pod("static") != nil && h.Pod("cache") == nil, "only the mirror pod to run on")
	})
}

func TestAPodWithNoGraceDoesNotLeaveTheAPIWhileItMayRun(t *testing.T) {
	running(t, func(h *H) {
		addPod(h, "hasty", func(p *v1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64) })
		h.AwaitRuns("hasty", "n0")
		h.Partition("n0")
		h.Drain("n0", force).Succeeds(drain.DrainedUnreachable)
		h.Expect(h.Pod("hasty") != nil, "it to wait for its kubelet")
	})
}

func TestStoragePodsOutliveTheVolumesOfTheirUsers(t *testing.T) {
	running(t, func(h *H) {
		h.AddPod("storage-a", "n0")
		addPod(h, "storage-leaving", func(p *v1.Pod) { p.Finalizers = []string{"example.com/hold"} })
		h.AddPod("monitor", "n0")
		h.AwaitRuns("storage-leaving", "n0")
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Times: 5})
		h.Partition("n0")
		h.DeletePod("storage-leaving")
		d := h.Drain("n0", drain.Config{Force: true, Rules: []drain.Rule{{Match: named("monitor"), Skip: true}, {Match: named("storage"), Order: 1}}})
		d.AwaitStep("the users go first", func(s harness.Step) bool {
			return strings.Contains(s.String(), "to be evicted later: default/storage-a")
		})
		h.Heal("n0")
		h.Await("the volume is detached", func() bool {
			evicted := h.Pod("storage-a") == nil || h.Pod("storage-a").DeletionTimestamp != nil
			h.Expect(!evicted || h.On("data")(), "the storage pod to stay while the volume is attached")
			return evicted
		})
		h.EditPod("storage-leaving", func(p *v1.Pod) { p.Finalizers = nil })
		d.Succeeds(drain.Drained)
		h.Expect(h.RunsOn("monitor") == "n0", "a skipped pod to stay")
	})
}

func TestEveryTimeoutIsRetriedWithTheHeartbeatRunning(t *testing.T) {
	running(t, func(h *H) {
		h.AddBudget("guard", 1, "old")
		time.Sleep(time.Second)
		var beats, longestGap atomic.Int64
		began, last := time.Now(), time.Now()
		d := h.DrainWith(h, "n0", force, func(context.Context) error {
			if beats.Add(1)%3 == 0 {
				return errors.New("throttled")
			}
			longestGap.Store(max(longestGap.Load(), int64(time.Since(last))))
			last = time.Now()
			return nil
		})
		h.Patience = time.Hour
		result, err := d.Ends(drain.Blocked)
		want := drain.DefaultAttempts*drain.DefaultAttemptTimeout + (drain.DefaultAttempts-1)*drain.DefaultInterval
		h.Expect(time.Since(began) >= want && result.Attempt == drain.DefaultAttempts, "all attempts and their intervals, got %s", time.Since(began))
		h.Expect(errors.Is(err, drain.ErrBlocked) && strings.Contains(err.Error(), "disruption budget: default/old (guard)"), "the pod and its budget, got %v", err)
		h.Expect(time.Duration(longestGap.Load()) <= drain.DefaultHeartbeatInterval+time.Second && beats.Load() > 30, "a failed heartbeat to be retried soon")
	})
}

func TestAnOutageIsNeitherAMissingNodeNorTheEndOfTheAttempts(t *testing.T) {
	for name, outage := range map[string]error{
		"no connection":  errors.New("connection refused"),
		"a proxy's 404":  apierrors.NewGenericServerResponse(404, "get", v1.Resource("nodes"), "n0", "", 0, true),
		"a refusal":      apierrors.NewForbidden(v1.Resource("nodes"), "n0", errors.New("RBAC has not synced")),
		"no credentials": apierrors.NewUnauthorized("starting"),
	} {
		for _, ends := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " that ends: ", ends), func(t *testing.T) {
				running(t, func(h *H) {
					began := time.Now()
					h.Patience, h.Link.Intercept = time.Hour, func(_ fake.Request, serve func() error) error {
						if !ends || time.Since(began) < 7*time.Minute {
							return outage
						}
						return serve()
					}
					if d := h.Drain("n0", force); ends {
						h.Expect(d.Succeeds(drain.Drained).Attempt == 2, "the second attempt to succeed")
					} else {
						_, err := d.Ends(drain.Blocked)
						h.Expect(errors.Is(err, outage) && time.Since(began) > 15*time.Minute, "the cause, after all the time allowed, got %v", err)
					}
				})
			})
		}
	}
}

func TestAStepSaysWhyItCannotSeeTheVolumes(t *testing.T) {
	running(t, func(h *H) {
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Resource == "volumeattachments" {
				return apierrors.NewForbidden(storagev1.Resource(r.Resource), "", errors.New("no role"))
			}
			return serve()
		}
		h.Drain("n0", force).AwaitStep("the refusal is reported", func(s harness.Step) bool { return apierrors.IsForbidden(s.Err) })
	})
}

func TestAnUnreachableNodeGivesAResultOfItsOwn(t *testing.T) {
	running(t, func(h *H) {
		h.Cloud().SetFencing("data", false)
		h.Lose("n0")
		h.DeletePod("old")
		began := time.Now()
		result := h.Drain("n0", force).Succeeds(drain.DrainedUnreachable)
		h.Expect(time.Since(began) <= 2200*time.Millisecond && h.On("data", "n0")(), "no wait for the pod's 30 s or its volume, got %s", time.Since(began))
		h.Expect(result.String() == "drained, but the node is unreachable: its volumes were not waited for", "it to say so, got %s", result)
	})
}

func TestADeadlineThatMovesIsNotFollowed(t *testing.T) {
	running(t, func(h *H) {
		h.Lose("n0")
		drainer, err := drain.New(moving{h}, drain.Config{Force: true, Logger: harness.Silent()})
		h.Must(err)
		began := time.Now()
		result, err := drainer.Run(h.Ctx(), drain.Node{Name: "n0"}, drain.Hooks{})
		h.Expect(err == nil && time.Since(began) < 4*time.Second, "the earliest to count, got %s after %s", result, time.Since(began))
	})
}

// moving shows each terminating pod with a deadline that is always a second away.
type moving struct{ kubernetes.Interface }

type movingCore struct{ corev1.CoreV1Interface }

type movingPods struct{ corev1.PodInterface }

func (m moving) CoreV1() corev1.CoreV1Interface { return movingCore{m.Interface.CoreV1()} }
func (m movingCore) Pods(ns string) corev1.PodInterface {
	return movingPods{m.CoreV1Interface.Pods(ns)}
}

func (m movingPods) List(ctx context.Context, options metav1.ListOptions) (*v1.PodList, error) {
	list, err := m.PodInterface.List(ctx, options)
	for _, pod := range list.Items {
		if pod.DeletionTimestamp != nil {
			pod.DeletionTimestamp.Time = time.Now().Add(time.Second)
		}
	}
	return list, err
}

func TestNoShortcutUnderTheOutageBrakeOrWithARenewedLease(t *testing.T) {
	for name, c := range map[string]struct {
		set    func(*H)
		braked bool
	}{
		"most nodes are silent": {func(h *H) { h.Lose("n0", "n1", "n2") }, true},
		"the Lease is renewed":  {func(h *H) { h.SetStatusLost("n0", true); h.AwaitUnknown("n0") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			running(t, func(h *H) {
				c.set(h)
				result, _ := h.Drain("n0", drain.Config{Force: true, Attempts: 1}).Ends(drain.Blocked)
				h.Expect(result.Braked == c.braked && strings.Contains(result.String(), "most nodes") == c.braked, "braked: %t, got %s", c.braked, result)
			})
		})
	}
}

func TestALeakedAttachmentIsNamedAtTheDeadline(t *testing.T) {
	running(t, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach})
		leaked := harness.Request("leaked", "n0")
		leaked.Spec.Attacher = "other.example"
		h.CreateRecord(leaked)
		h.EditNodeStatus("n0", func(n *v1.Node) {
			n.Status.VolumesAttached = append(n.Status.VolumesAttached, v1.AttachedVolume{Name: "kubernetes.io/fc/\x1b[2J"})
		})
		result, _ := h.Drain("n0", drain.Config{Force: true, Attempts: 1}).Ends(drain.Blocked)
		h.Expect(result.String() == `blocked: 3 volumes attached: data (DetachFailed), kubernetes.io/fc/\x1b[2J, leaked`, "each to be named, got %s", result)
	})
}

func TestInTreeVolumesOfPodsThatStayDoNotBlock(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *H) {
		h.Partition("n0") // so that the lists below stay as they are
		addPod(h, "agent", func(p *v1.Pod) {
			p.Spec.Volumes = []v1.Volume{
				{Name: "a", ISCSI: &v1.ISCSIVolumeSource{}},
				{Name: "b", AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{}},
				objects.Pod("", "", "missing").Spec.Volumes[0],
			}
		})
		inline := harness.Request("inline", "n0")
		inline.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: new(harness.Spec("inline"))}
		h.CreateRecord(inline)
		h.EditNodeStatus("n0", func(n *v1.Node) {
			n.Status.VolumesInUse = []v1.UniqueVolumeName{"kubernetes.io/iscsi/t:0", mooring.UniqueName(fake.Driver, "inline")}
			n.Status.VolumesAttached = []v1.AttachedVolume{{Name: "kubernetes.io/iscsi/t:0"}}
		})
		result := h.Drain("n0", drain.Config{Rules: []drain.Rule{{Match: named("agent"), Skip: true}}}).Succeeds(drain.Drained)
		h.Expect(len(result.Staying) == 2, "both to be listed, got %+v", result.Staying)
	})
}

func TestAWatchThatLagsCannotEndADrainEarly(t *testing.T) {
	running(t, func(h *H) {
		h.LagWatches("volumeattachments")(2 * time.Minute)
		h.AddVolume("late")
		h.AddBudget("guard", 1, "old", "spare")
		h.DeletePod("old")
		h.AwaitClean("data")
		h.AddPod("old", "n0")
		h.AwaitRuns("old", "n0")
		time.Sleep(time.Second)
		d := h.Drain("n0", force)
		d.AwaitPod(drain.Budget)
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Times: 4})
		h.AddPod("late", "n0", "late")
		h.AddPod("spare", "n1")
		d.Succeeds(drain.Drained)
		h.Expect(len(h.Records()) == 0, "no record to be left")
	})
}

func TestAFailedEvictionIsReportedAndRetried(t *testing.T) {
	running(t, func(h *H) {
		var denials atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Subresource == "eviction" && denials.Add(1) < 3 {
				return errors.New("a webhook says no")
			}
			return serve()
		}
		d := h.Drain("n0", force)
		h.Expect(strings.Contains(d.AwaitPod(drain.EvictionFailed).String(), "default/old (a webhook says no)"), "the error")
		d.Succeeds(drain.Drained)
	})
}

func TestAMissingNodeIsGoneAndBadInputIsNamed(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *H) {
		h.Expect(h.Drain("n9", force).Succeeds(drain.NodeGone).String() == "node gone", "its message")
		_, err := h.Drain("", force).Ends(drain.Blocked)
		h.Expect(strings.Contains(err.Error(), "Name"), "the field, got %v", err)
		_, err = drain.New(nil, drain.Config{Attempts: -1, Interval: -1, Rules: []drain.Rule{{}}})
		for _, field := range []string{"the client", "Config.Attempts", "Config.Interval", "Config.Rules"} {
			h.Expect(strings.Contains(err.Error(), field), "%s in %v", field, err)
		}
	})
}

func TestAStatusMessageIsShortWhateverBlocks(t *testing.T) {
	result := drain.Result{Outcome: drain.Blocked}
	for i := range 500 {
		result.Pods = append(result.Pods, drain.Pod{Namespace: "ns", Name: fmt.Sprint("p", i), Reason: drain.EvictionFailed, Detail: strings.Repeat("é\n", 999)})
	}
	if got := result.String(); len(got) > 1024 || !strings.HasSuffix(got, " and 497 more") || strings.Contains(got, "\n") {
		t.Error(got)
	}
}
