package failover_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

type H = harness.H

func Example() {
	cluster := fake.NewCluster(fake.Config{LeaseDuration: time.Second})
	attacher, _ := reconciler.New(cluster, cluster.Backend(), reconciler.Config{Driver: fake.Driver})
	mover, _ := failover.New(cluster, cluster.Backend(), failover.Config{Driver: fake.Driver})
	cluster.Run(attacher.Start)
	cluster.Run(mover.Start)

	cluster.AddNodes("n0", "n1")
	cluster.AddVolume("data")
	cluster.AddWorkload(fake.StatefulSet, "db", "n0", "data")
	fmt.Println(cluster.Await(time.Minute, func() bool { return cluster.RunsOn("db-0") == "n0" }))
	cluster.Partition("n0")
	fmt.Println(cluster.Await(time.Minute, func() bool { return cluster.RunsOn("db-0") == "n1" }), cluster.Close())
	// Output:
	// <nil>
	// <nil> <nil>
}

// cluster has a Controller whose backend cannot see machines, and nothing but failover to move pods.
// cluster has cloned machines, which are the hardest to tell apart.
func cluster(t *testing.T, test func(*H)) {
	t.Helper()
	harness.Bubble(t, fake.Config{EvictAfter: 24 * time.Hour, CollectAfter: 24 * time.Hour, SharedSystemUUID: true}, func(h *H) {
		h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
		test(h)
	})
}

// database starts failover, and the StatefulSet pod db-0 on n0.
func database(h *H, claims ...string) (stop func()) {
	stop = h.StartFailover(failover.Config{}, true)
	h.AddWorkload(fake.StatefulSet, "db", "n0", append(claims, "data")...)
	h.AwaitRuns("db-0", "n0")
	return stop
}

func tainted(h *H) bool {
	return slices.ContainsFunc(h.Node("n0").Spec.Taints, func(t v1.Taint) bool { return t.Key == record.KeyTaint(fake.Driver) && t.Value == "" })
}

func untouched(h *H, pod string) {
	h.T.Helper()
	uid := h.Pod(pod).UID
	h.Holds(10*time.Minute, pod+" is left alone", func() bool {
		p := h.Pod(pod)
		return p.UID == uid && p.DeletionTimestamp == nil && p.Spec.NodeName == "n0"
	})
}

func replaced(h *H) func() bool {
	return func() bool { p := h.Pod("db-0"); return p != nil && p.Spec.NodeName == "n1" }
}

func markDown(h *H) {
	node := h.Node("n0")
	h.PowerOff("n0")
	h.Must(mooring.MarkDown(h.Ctx(), h, node))
}

// rebind leads the claim "data" to another volume.
func rebind(h *H) {
	h.Must(h.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
	h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
	h.AddPersistentVolume("data", harness.Spec("restored"))
}

func TestAPodMovesAndTheTaintLastsUntilTheDeadMountIsGone(t *testing.T) {
	cluster(t, func(h *H) {
		stop := database(h)
		h.Lose("n0")
		h.Expect(h.AwaitRuns("db-0", "n1") < 2*time.Second && tainted(h), "a quick move and a taint")
		h.AwaitEvent("FailedOver")
		stop()
		h.SetUnmountsStuck("n0", true)
		h.Heal("n0")
		h.StartFailover(failover.Config{}, true)
		h.Holds(10*time.Minute, "the taint stays", func() bool { return tainted(h) })
		h.SetUnmountsStuck("n0", false)
		h.Await("the taint goes", func() bool { return !tainted(h) })
		h.Quiet(time.Hour)
	})
}

func TestThePodIsRemovedOnlyOnceItsVolumeIsDetached(t *testing.T) {
	cluster(t, func(h *H) {
		database(h)
		remove := h.Cloud().Inject(fake.Fault{Op: fake.OpDetach})
		h.Lose("n0")
		h.Holds(10*time.Minute, "the pod stays", func() bool { return h.Pod("db-0").Spec.NodeName == "n0" })
		remove()
		h.AwaitRuns("db-0", "n1")
	})
}

func TestAVolumeWhoseClaimIsGoneIsWaitedForToo(t *testing.T) {
	cluster(t, func(h *H) {
		h.AddVolume("orphan")
		database(h, "orphan")
		h.Must(h.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(h.Ctx(), "orphan", metav1.DeleteOptions{}))
		remove := h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Handle: "orphan"})
		markDown(h)
		h.Holds(10*time.Minute, "the pod stays", func() bool { p := h.Pod("db-0"); return p != nil && p.Spec.NodeName == "n0" })
		remove()
		h.Await("it is replaced", replaced(h))
	})
}

func TestAVolumeThatItsClaimNoLongerLeadsToStillHoldsThePod(t *testing.T) {
	cluster(t, func(h *H) {
		h.Cloud().SetFencing("data", false)
		database(h)
		h.Partition("n0")
		rebind(h)
		untouched(h, "db-0")
		h.AwaitEvent("FailoverBlocked")
		markDown(h)
		h.AwaitRuns("db-0", "n1")
	})
}

func TestOnlyARecordThatMayBeAttachedHoldsThePod(t *testing.T) {
	bridge := harness.Request("data", "n0")
	bridge.Name, bridge.Labels = bridge.Name+"-1", map[string]string{record.KeyBridge: fake.Driver}
	bridge.Finalizers = []string{record.Finalizer(fake.Driver)}
	for holds, record := range map[bool]*storagev1.VolumeAttachment{false: harness.Request("data", "n0"), true: bridge} {
		harness.Bubble(t, fake.Config{}, func(h *H) {
			h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
			h.CreateRecord(record)
			h.StartFailover(failover.Config{}, true)
			h.Lose("n0")
			time.Sleep(time.Minute)
			h.Expect((h.Pod("db-0").Spec.NodeName == "n0") == holds, "%s to hold it: %t", record.Name, holds)
		})
	}
}

func TestAPodThatCouldStillWriteWaitsUntilTheNodeIsDown(t *testing.T) {
	for name, set := range map[string]func(*H){
		"its volume does not fence": func(h *H) { h.Cloud().SetFencing("data", false); database(h) },
		"nor a read-only one": func(h *H) {
			h.Cloud().SetFencing("data", false)
			h.EditPV("data", func(pv *v1.PersistentVolume) { pv.Spec.CSI.ReadOnly = true })
			database(h)
		},
		"it has another driver's too": func(h *H) { h.AddPersistentVolume("san", objects.Spec("san.example", "lun")); database(h, "san") },
		"a pod that stays shares one": func(h *H) {
			h.AddVolume("shared", v1.ReadWriteMany)
			h.AddWorkload(fake.DaemonSet, "agent", "n0", "shared")
			database(h, "shared")
		},
		"the driver attaches nothing": func(h *H) {
			database(h)
			h.Partition("n0")
			_, err := h.StorageV1().CSIDrivers().Create(h.Ctx(), &storagev1.CSIDriver{
				Name: fake.Driver, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
			}, metav1.CreateOptions{})
			h.Must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, func(h *H) {
				set(h)
				h.Lose("n0")
				untouched(h, "db-0")
				h.Expect(len(h.Events("FailoverBlocked")) == 1 && !tainted(h), "one Event and no taint")
				markDown(h)
				h.Expect(h.Await("the pod is replaced", replaced(h)) < 2*time.Second, "no delay")
			})
		})
	}
}

func TestAnotherDriversReadOnlyVolumeIsNoObstacle(t *testing.T) {
	cluster(t, func(h *H) {
		spec := objects.Spec("nas.example", "models")
		spec.CSI.ReadOnly = true
		h.AddPersistentVolume("models", spec)
		database(h, "models")
		h.Lose("n0")
		h.AwaitRuns("db-0", "n1")
	})
}

func TestOnlyProofThatTheMachineIsOffMakesItDown(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: harness.NonFencing().Cloud, EvictAfter: 24 * time.Hour}, func(h *H) {
		h.Start(reconciler.Config{})
		h.StartFailover(failover.Config{}, false)
		h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
		h.AwaitRuns("db-0", "n0")
		h.Cloud().Inject(fake.Fault{Op: fake.OpMachineState, Times: 2})
		h.Lose("n0")
		untouched(h, "db-0")
		h.PowerOff("n0")
		h.Expect(h.AwaitRuns("db-0", "n1") < 35*time.Second, "the backend to be asked again")
	})
}

func TestPodsThatNothingWouldReplaceOrThatOptOutAreLeftAlone(t *testing.T) {
	cluster(t, func(h *H) {
		h.StartFailover(failover.Config{}, true)
		for _, name := range []string{"bare", "agent", "quiet", "typo"} {
			h.AddVolume(name)
		}
		h.AddPod("bare", "n0", "bare")
		h.AddWorkload(fake.DaemonSet, "agent", "n0", "agent")
		h.AddWorkload(fake.StatefulSet, "stateless", "n0")
		h.AddWorkload(fake.StatefulSet, "quiet", "n0", "quiet")
		h.AddWorkload(fake.StatefulSet, "typo", "n0", "typo")
		h.AddWorkload(fake.StatefulSet, "unbound", "n0", "data", "missing")
		h.EditPod("unbound-0", func(p *v1.Pod) { p.Spec.Volumes[1].PersistentVolumeClaim.ReadOnly = true })
		h.EditPod("quiet-0", func(p *v1.Pod) { p.Annotations = map[string]string{failover.OptOut: "false"} })
		h.EditPod("typo-0", func(p *v1.Pod) { p.Labels[failover.OptOut] = "no" })
		h.AwaitRuns("typo-0", "n0")
		h.Lose("n0")
		for _, pod := range []string{"bare", h.PodOf("agent"), "stateless-0", "quiet-0", "typo-0", "unbound-0"} {
			untouched(h, pod)
		}
	})
}

func TestNothingMovesOffANodeThatMayBeFine(t *testing.T) {
	for name, set := range map[string]func(*H){
		"it is not ready":           func(h *H) { h.SetReady("n0", false) },
		"it is shutting down":       func(h *H) { h.AnnounceShutdown("n0") },
		"most nodes are silent":     func(h *H) { h.Lose("n0", "n2", "n3") },
		"it renews its Lease":       func(h *H) { h.SetStatusLost("n0", true) },
		"it was deleted while Live": func(h *H) { h.DeleteNode("n0") },
		"it was deleted while only its Lease showed that": func(h *H) {
			h.SetStatusLost("n0", true)
			time.Sleep(time.Minute)
			h.DeleteNode("n0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, func(h *H) {
				database(h)
				set(h)
				untouched(h, "db-0")
				h.Expect(h.On("data", "n0")(), "the volume to stay")
			})
		})
	}
}

func TestALostNodeThatIsDeletedIsStillFailedOver(t *testing.T) {
	cluster(t, func(h *H) {
		var refusals atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "patch" && refusals.Add(1) == 1 {
				h.DeleteNode("n0")
			}
			return serve()
		}
		database(h)
		h.Partition("n0")
		h.AwaitRuns("db-0", "n1")
	})
}

func TestAPodThatIsStuckDoesNotSlowALaterOne(t *testing.T) {
	cluster(t, func(h *H) {
		h.AddVolume("rbd")
		h.Cloud().SetFencing("rbd", false)
		h.AddWorkload(fake.StatefulSet, "later", "n0", "rbd")
		database(h)
		h.EditPod("db-0", func(p *v1.Pod) { p.Finalizers = []string{"example.com/hold"} })
		h.Lose("n0")
		time.Sleep(10 * time.Minute)
		markDown(h)
		h.Expect(h.AwaitRuns("later-0", "n1") < 2*time.Second, "no delay")
	})
}

func TestOnShutdownPodsLeaveWhileTheKubeletCanStillUnmount(t *testing.T) {
	cluster(t, func(h *H) {
		h.StartFailover(failover.Config{OnShutdown: true}, true)
		h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
		h.AwaitRuns("db-0", "n0")
		h.AnnounceShutdown("n0")
		h.AwaitRuns("db-0", "n1")
		h.Expect(!h.Calls(fake.OpDetach)[0].Force && !tainted(h), "a clean detach and no taint")
	})
}

func TestErrorsNameTheirCause(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *H) {
		_, err := failover.New(h, h.Backend(), failover.Config{})
		h.Expect(strings.Contains(err.Error(), "Config.Driver"), "the field, got %v", err)
		_, err = failover.New(h, nil, failover.Config{Driver: fake.Driver})
		h.Expect(strings.Contains(err.Error(), "nil"), "the argument, got %v", err)

		h.Link.Intercept = func(fake.Request, func() error) error {
			return apierrors.NewForbidden(v1.Resource("nodes"), "", errors.New("no role"))
		}
		c, err := failover.New(h.Connect(), h.Backend(), failover.Config{Driver: fake.Driver})
		h.Must(err)
		h.Expect(c.NeedLeaderElection() && apierrors.IsForbidden(c.Start(h.Ctx())) && strings.Contains(c.Start(h.Ctx()).Error(), "twice"), "a refusal, once")
	})
}

func TestEveryRequestIsRetried(t *testing.T) {
	for failing := range int32(20) {
		cluster(t, func(h *H) {
			var requests atomic.Int32
			h.Link.Intercept = func(_ fake.Request, serve func() error) error {
				if requests.Add(1) == failing {
					return errors.New("connection reset")
				}
				return serve()
			}
			database(h)
			h.Lose("n0")
			h.Expect(h.AwaitRuns("db-0", "n1") < 3*time.Second, "request %d to be retried soon", failing)
		})
	}
}

func TestAPodStaysOnANodeThatComesBackWhileItIsBeingTainted(t *testing.T) {
	cluster(t, func(h *H) {
		var wasTainted atomic.Bool
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			err := serve()
			if r.Verb == "patch" && r.Resource == "nodes" && !wasTainted.Swap(true) {
				h.Heal("n0")
				time.Sleep(30 * time.Second)
			}
			return err
		}
		database(h)
		h.Partition("n0")
		untouched(h, "db-0")
		h.Expect(wasTainted.Load(), "the node to have been tainted")
	})
}

func TestDeletionsThatWaitForTheirTurnAreDroppedIfTheNodeComesBack(t *testing.T) {
	cluster(t, func(h *H) {
		var deletions atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "delete" && r.Resource == "pods" {
				if time.Sleep(time.Millisecond); deletions.Add(1) == 1 {
					h.Heal("n0")
				}
				time.Sleep(100 * time.Millisecond)
			}
			return serve()
		}
		database(h)
		for i := range 30 {
			name := fmt.Sprint("web", i)
			h.AddVolume(name)
			h.AddWorkload(fake.StatefulSet, name, "n0", name)
			h.AwaitRuns(name+"-0", "n0")
		}
		h.Partition("n0")
		time.Sleep(10 * time.Minute)
		h.Expect(deletions.Load() == 12, "only those that had been sent, got %d", deletions.Load())
	})
}

func TestAHeldPodIsToldWhyWhileTheTaintCannotBeWritten(t *testing.T) {
	cluster(t, func(h *H) {
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "patch" && r.Resource == "nodes" {
				return apierrors.NewInternalError(errors.New("a webhook is down"))
			}
			return serve()
		}
		database(h)
		h.AddVolume("nfs")
		h.Cloud().SetFencing("nfs", false)
		h.AddWorkload(fake.StatefulSet, "files", "n0", "nfs")
		h.AwaitRuns("files-0", "n0")
		h.Lose("n0")
		h.AwaitEvent("FailoverBlocked")
		untouched(h, "db-0")
	})
}

func TestAForcedDetachThatIsSeenBeforeTheNodeIsLostDoesNotHoldThePod(t *testing.T) {
	cluster(t, func(h *H) {
		lagBy := h.LagWatches("nodes")
		database(h)
		h.Partition("n0")
		lagBy(10 * time.Second)
		h.AwaitUnknown("n0")
		h.Must(h.CoreV1().Pods(fake.Namespace).Delete(h.Ctx(), "db-0", *metav1.NewDeleteOptions(1)))
		h.Expect(h.Await("the volume is detached", h.On("data")) < 5*time.Second, "the detach to come before failover's Node event")
		h.Await("the pod is replaced", replaced(h))
	})
}

func TestAPodIsRemovedThoughItsDeletionChangesNoPlacement(t *testing.T) {
	cluster(t, func(h *H) {
		var allowed atomic.Bool
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "delete" && r.Resource == "pods" && !allowed.Load() {
				return errors.New("denied by a webhook")
			}
			return serve()
		}
		database(h)
		uid := h.Pod("db-0").UID
		h.Lose("n0")
		h.DeletePod("db-0")
		h.Await("the volume is detached", func() bool { return len(h.Cloud().AttachedTo("data")) == 0 })
		h.Must(h.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		time.Sleep(time.Minute)
		allowed.Store(true)
		h.Await("the pod is removed", func() bool { p := h.Pod("db-0"); return p == nil || p.UID != uid })
	})
}
