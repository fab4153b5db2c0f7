package reconciler_test

// Each test here retells a failure that people have met with other controllers.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

type H = harness.H

var defaults reconciler.Config

// bubble runs a test on the fencing cloud.
func bubble(t *testing.T, test func(*H)) { t.Helper(); harness.Bubble(t, fake.Config{}, test) }

// running is bubble with a Controller, and the pod "old" running on n0.
func running(t *testing.T, config fake.Config, test func(*H)) {
	t.Helper()
	harness.Bubble(t, config, func(h *H) {
		h.Start(defaults)
		h.Running()
		test(h)
	})
}

func startBare(h *H, config reconciler.Config) (stop func()) {
	return h.StartWith(harness.Bare(h.Backend()), config)
}

// awaitListing lets the Controller see that the backend lists what is attached.
func awaitListing() { time.Sleep(reconciler.DefaultDriftInterval + time.Second) }

func expectCalls(h *H, attaches, detaches int) {
	h.T.Helper()
	h.Expect(len(h.Calls(fake.OpAttach)) == attaches && len(h.Calls(fake.OpDetach)) == detaches, "%d attaches and %d detaches, got %v", attaches, detaches, h.Cloud().Calls())
}

func addPods(h *H, prefix, node string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
		h.AddVolume(names[i])
		h.AddPod(names[i], node, names[i])
	}
	return names
}

func TestABusyMountOnAHealthyNodeIsNeverDetached(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.SetUnmountsStuck("n0", true)
		h.MovePod("old", "n1")
		h.AwaitEvent("Mounted")
		h.Await("the record says why", func() bool { return strings.Contains(h.Record("data", "n0").Annotations[record.KeyWait], "Mounted") })
		h.Quiet(time.Hour)
		expectCalls(h, 1, 0)
	})
}

func TestNoTimerForcesADetachUnlessOneIsAskedFor(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *H) {
		stop := startBare(h, defaults)
		h.Running()
		h.PowerOff("n0")
		h.Replace()
		h.Holds(time.Hour, "the volume stays", h.On("data", "n0"))
		stop()

		startBare(h, reconciler.Config{ForceDetachAfter: 6 * time.Minute})
		took := h.AwaitRuns("new", "n1")
		h.Expect(took >= 6*time.Minute && took < 7*time.Minute, "six minutes, got %s", took)
		h.Expect(strings.Contains(h.AwaitEvent("ForcedDetach").Note, "assumed"), "a timeout to be called an assumption")
	})
}

func TestANodeThatReturnsStaysCutOff(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Lose("n0")
		h.DeleteNode("n0")
		h.AddPod("new", "n1", "data")
		h.AwaitRuns("new", "n1")
		h.Heal("n0")
		h.RestartKubelet("n0")
		h.Holds(10*time.Minute, "n1 alone can write", func() bool { return slices.Equal(h.Cloud().Writers("data"), []string{"i-n1"}) })
	})
}

func TestAVolumeIsNotAttachedOverItsDeadMount(t *testing.T) {
	for name, end := range map[string]func(*H){
		"until it is unmounted": func(h *H) {
			h.DeletePod("again")
			h.Await("the mark goes", func() bool { return h.Node("n0").Annotations[record.KeyDeadMounts(fake.Driver)] == "" })
			h.AddPod("third", "n0", "data")
		},
		"until a reboot": func(h *H) { h.Reboot("n0") },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(h *H) {
				stop := h.Start(defaults)
				h.Running()
				h.Lose("n0")
				h.ForceDeletePod("old")
				h.AwaitClean("data")
				stop()
				h.AddPod("again", "n0", "data")
				h.Heal("n0")
				h.Start(defaults)
				h.AwaitEvent("DeadMount")
				h.Holds(10*time.Minute, "it stays away", h.On("data"))
				end(h)
				h.Await("it is mounted afresh", func() bool { return len(h.Cloud().Writers("data")) == 1 })
			})
		})
	}
}

func TestAPodThatTerminatesForeverLetsGoOfItsVolume(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Lose("n0")
		took := h.AwaitRuns(h.MovePod("old", "n1"), "n1")
		h.Expect(took >= 29*time.Second && took < 31*time.Second && h.Pod("old") != nil, "only the pod's grace to be waited for, got %s", took)
	})
}

func TestADiskThatTheBackendHasFreedMovesAtOnce(t *testing.T) {
	running(t, harness.NonFencing(), func(h *H) {
		awaitListing()
		h.Cloud().Inject(fake.Fault{Op: fake.OpMachineState})
		h.Cloud().Unplug("data", "i-n0")
		h.DeleteNode("n0")
		h.AddPod("new", "n1", "data")
		h.Expect(h.AwaitRuns("new", "n1") < 3*time.Second, "only two listings to be waited for")
		expectCalls(h, 2, 1)
	})
}

func TestADestroyedOrStoppedMachineCountsAsFenced(t *testing.T) {
	for name, end := range map[string]func(*fake.Cluster, string){"destroyed": (*fake.Cluster).Destroy, "stopped mid-unmount": (*fake.Cluster).PowerOff} {
		t.Run(name, func(t *testing.T) {
			running(t, harness.NonFencing(), func(h *H) {
				h.Cloud().Inject(fake.Fault{Op: fake.OpList})
				h.SetUnmountsStuck("n0", true)
				successor := h.MovePod("old", "n1")
				h.AwaitReason("data", "n1", reconciler.ReasonMounted)
				end(h.Cluster, "n0")
				h.DeleteNode("n0")
				h.Expect(h.AwaitRuns(successor, "n1") < reconciler.DefaultDetectionSlack+time.Second, "its last in-use list to be disregarded")
			})
		})
	}
}

func TestAMachineThatStopsLaterIsNoticedByTheDriftCheck(t *testing.T) {
	running(t, harness.NonFencing(), func(h *H) {
		h.Lose("n0")
		h.Replace()
		h.AwaitEvent("CannotFence")
		h.PowerOff("n0")
		h.Expect(h.AwaitRuns("new", "n1") <= reconciler.DefaultDriftInterval+2*time.Second, "one interval at most")
	})
}

func TestADeletedNodeKeepsItsRecordUntilTheDetachIsConfirmed(t *testing.T) {
	running(t, fake.Config{CollectAfter: time.Hour}, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpList})
		remove := h.Cloud().Inject(fake.Fault{Op: fake.OpDetach})
		h.Destroy("n0")
		h.DeleteNode("n0")
		h.AwaitReason("data", "n0", reconciler.ReasonDetachFailed)
		h.Holds(10*time.Minute, "the record stays", func() bool { return h.Record("data", "n0") != nil })
		remove()
		h.AwaitClean("data")
		h.Expect(len(h.Calls(fake.OpAttach)) == 1, "no attach to the deleted node")
	})
}

func TestANodeThatRegistersAgainGetsItsListBack(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.DeleteNode("n0")
		time.Sleep(10 * time.Second)
		h.RestartKubelet("n0")
		h.Await("the new Node lists the volume", func() bool { return h.Advertises("data", "n0") })
		h.Quiet(10 * time.Minute)
		expectCalls(h, 1, 0)
	})
}

func TestTheOldMachineIsDetachedBeforeItsNamesakeIsAttached(t *testing.T) {
	bubble(t, func(h *H) {
		stop := startBare(h, defaults)
		h.Running()
		stop()
		h.ReplaceNode("n0")
		startBare(h, defaults)
		h.Await("the namesake has it mounted", func() bool { return slices.Equal(h.Cloud().Writers("data"), []string{h.MachineID("n0")}) })
		expectCalls(h, 2, 1)
		h.Expect(h.Calls(fake.OpDetach)[0].Machine == "i-n0", "the saved ID to be fenced")
	})
}

func TestADetachNeedsNoNodeNoCSINodeAndNoPV(t *testing.T) {
	bubble(t, func(h *H) {
		stop := startBare(h, defaults)
		h.Running()
		stop()
		h.DeleteNode("n0")
		h.ForceDeletePod("old")
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		startBare(h, defaults)
		h.AwaitClean("data")
	})
}

func TestAMissingSecretIsNamedAndWaitedFor(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.EditPV("data", func(pv *v1.PersistentVolume) {
			pv.Spec.CSI.ControllerPublishSecretRef = &v1.SecretReference{Namespace: "storage", Name: "admin"}
		})
		time.Sleep(time.Second) // or the pod's watch could overtake the PV's
		h.DeletePod("old")
		h.Expect(strings.Contains(h.AwaitReason("data", "n0", reconciler.ReasonDetachFailed).Message, "storage/admin"), "its name")
		h.Holds(10*time.Minute, "the record stays", func() bool { return h.Record("data", "n0").Status.DetachError != nil })
		_, err := h.CoreV1().Secrets("storage").Create(h.Ctx(), &v1.Secret{Name: "admin"}, metav1.CreateOptions{})
		h.Must(err)
		h.AwaitClean("data")
	})
}

func TestOnlyAnOperatorEndsADetachThatFailsForever(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Err: errors.New("node not found")})
		h.Cloud().Inject(fake.Fault{Op: fake.OpList})
		h.Destroy("n0")
		h.DeleteNode("n0")
		h.Replace()
		h.Holds(time.Hour, "the volume goes nowhere", h.On("data"))
		h.Expect(strings.Contains(h.Wait("data", "n1").Remedy, mooring.OverrideDetached), "the remedy to be given, got %v", h.Wait("data", "n1"))
		h.Must(harness.Override(h, harness.RecordName("data", "n0"), mooring.OverrideDetached))
		h.Expect(h.AwaitRuns("new", "n1") < time.Second, "no backoff")
		h.AwaitEvent("DetachOverridden")
	})
}

func TestAnAttachThatLandsAfterItsTimeoutIsUndone(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: time.Second})}, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Kind: fake.LateEffect, Delay: 2 * time.Minute, Times: 1})
		startBare(h, defaults)
		h.AddPod("old", "n0", "data")
		h.AwaitReason("data", "n0", reconciler.ReasonAttachFailed)
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") >= 2*time.Minute && h.On("data", "n1")(), "the other node to wait for it")
	})
}

func TestADetachThatLandsAfterALaterAttachIsRepaired(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(reconciler.Config{DriftInterval: time.Hour})
		h.Running()
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Kind: fake.StrayEffect, Delay: 3 * time.Second, Err: context.DeadlineExceeded, Times: 1})
		h.DeletePod("old")
		h.AwaitClean("data")
		h.Running()
		h.Await("the old detach lands", h.On("data"))
		h.Expect(h.Await("it is attached again", h.On("data", "n0")) < 5*time.Second, "a listing soon after the timeout")
	})
}

// failing makes requests to a resource fail while the returned flag is set.
func failing(h *H, resource, name string) *atomic.Bool {
	var broken atomic.Bool
	broken.Store(true)
	h.Link.Intercept = func(r fake.Request, serve func() error) error {
		if broken.Load() && r.IsWrite() && r.Resource == resource && (name == "" || r.Name == name) {
			return errors.New("a webhook says no")
		}
		return serve()
	}
	return &broken
}

func TestAnAttachmentThatNoNodeListedIsStillDetachedAfterARestart(t *testing.T) {
	bubble(t, func(h *H) {
		failing(h, "nodes", "")
		stop := h.Start(defaults)
		h.AddPod("old", "n0", "data")
		h.AwaitReason("data", "n0", reconciler.ReasonAPIError)
		stop()
		h.Replace()
		h.Link = fake.Link{}
		h.Start(defaults)
		h.AwaitRuns("new", "n1")
	})
}

func TestANewLeaderFinishesADetachThatWasOnlyWithdrawn(t *testing.T) {
	bubble(t, func(h *H) {
		stop := h.Start(defaults)
		h.Running()
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Kind: fake.Hang, Times: 1})
		successor := h.MovePod("old", "n1")
		h.Await("the call hangs", func() bool { return len(h.Calls(fake.OpDetach)) == 1 })
		h.Expect(!h.Advertises("data", "n0"), "the withdrawal to come first")
		stop()
		h.Start(defaults)
		h.AwaitRuns(successor, "n1")
	})
}

func TestAMountThatBeginsAsTheDetachDoesStopsIt(t *testing.T) {
	bubble(t, func(h *H) {
		var lagging atomic.Bool
		h.Link.WatchLag = func(resource string) time.Duration {
			if lagging.Load() && (resource == "nodes" || resource == "pods") {
				return 10 * time.Second
			}
			return 0
		}
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "delete" && !lagging.Swap(true) {
				h.AddPod("again", "n0", "data")
				time.Sleep(time.Second)
			}
			return serve()
		}
		h.Start(defaults)
		h.Running()
		h.DeletePod("old")
		h.AwaitRuns("again", "n0")
		time.Sleep(5 * time.Minute)
		h.Expect(len(h.Calls(fake.OpDetach)) == 0 && h.Record("data", "n0").DeletionTimestamp == nil, "no detach, and a usable record")
	})
}

func TestAPodThatReturnsDuringAFailingDetachRunsInFewWrites(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach})
		h.DeletePod("old")
		time.Sleep(5 * time.Minute)
		before := len(h.Writes())
		h.Running()
		time.Sleep(time.Second)
		h.Expect(len(h.Writes())-before <= 9, "a bounded number of writes, got %v", h.Writes()[before:])
		h.Quiet(time.Hour)
	})
}

func TestOneNodeThatCannotBeWrittenStrandsNoOther(t *testing.T) {
	bubble(t, func(h *H) {
		broken := failing(h, "nodes", "n0")
		broken.Store(false)
		h.Start(reconciler.Config{MaxCalls: 4})
		leaving := addPods(h, "leaving", "n0", 8)
		time.Sleep(time.Second)
		broken.Store(true)
		for _, name := range leaving {
			h.DeletePod(name)
		}
		for i := range 10 {
			time.Sleep(17 * time.Second)
			name := addPods(h, fmt.Sprint("other", i), "n1", 1)[0]
			h.Expect(h.AwaitRuns(name, "n1") < time.Second, "no delay on a healthy node")
		}
		broken.Store(false)
		h.Await("n0 catches up", func() bool { return len(h.Cloud().Disks("i-n0")) == 0 })
	})
}

func TestADiskAttachedByHandIsReportedAndLeftAlone(t *testing.T) {
	bubble(t, func(h *H) {
		h.Must(h.Cloud().Plug("data", "i-n0"))
		h.Start(defaults)
		h.Expect(h.AwaitEvent("Unrecorded").Regarding.Kind == "PersistentVolume", "an Event on the PV")
		time.Sleep(10 * time.Minute)
		h.Expect(len(h.Events("Unrecorded")) == 1, "one report")
		expectCalls(h, 0, 0)
	})
}

func TestALaggingCacheNeverJustifiesAForcedDetach(t *testing.T) {
	for resource, revive := range map[string]func(*H){
		"nodes": func(h *H) { h.SetUnmountsStuck("n0", true); h.Heal("n0") },
		"pods":  func(*H) {},
	} {
		t.Run(resource, func(t *testing.T) {
			bubble(t, func(h *H) {
				var lagging atomic.Bool
				h.Link.WatchLag = func(r string) time.Duration {
					if lagging.Load() && r == resource {
						return 10 * time.Minute
					}
					return 0
				}
				h.Link.Intercept = func(r fake.Request, serve func() error) error {
					if resource == "pods" && r.Verb == "list" && r.Resource == "pods" && h.Pod("old") == nil && len(h.Records()) > 0 && !lagging.Swap(true) {
						h.AddPod("again", "n0", "data")
					}
					return serve()
				}
				h.Start(defaults)
				h.Running()
				h.Lose("n0")
				time.Sleep(time.Second)
				lagging.Store(resource == "nodes")
				revive(h)
				h.ForceDeletePod("old")
				h.Holds(4*time.Minute, "the volume stays", h.On("data", "n0"))
			})
		})
	}
}

func TestALaggingCSINodeNeverPassesASuccessorOffAsTheMachineThatHasTheVolume(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *H) {
		lagBy := h.LagWatches("csinodes")
		h.StartWith(harness.Bare(h.Backend()), defaults)
		h.Running()
		h.Partition("n0")
		h.EditNodeStatus("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "successor" })
		lagBy(time.Minute)
		h.Register("n0", "i-successor")
		h.Must(mooring.MarkDown(h.Ctx(), h, h.Node("n0")))
		h.Replace()
		h.Holds(10*time.Minute, "the volume stays", func() bool { return slices.Equal(h.Cloud().Writers("data"), []string{"i-n0"}) })
	})
}

// slowLister counts listings, and notices two at once.
type slowLister struct {
	*fake.Cloud
	busy, overlapped *atomic.Bool
	passes           *atomic.Int32
}

func (l slowLister) ListAttachments(ctx context.Context) (map[string][]string, error) {
	if l.passes.Add(1); l.busy.Swap(true) {
		l.overlapped.Store(true)
	}
	defer l.busy.Store(false)
	time.Sleep(3 * time.Second)
	return l.Cloud.ListAttachments(ctx)
}

func TestTheDriftCheckIsOnePassAtATimeAndReadsNothingFromTheAPI(t *testing.T) {
	bubble(t, func(h *H) {
		var requests atomic.Int32
		h.Link.Intercept = func(_ fake.Request, serve func() error) error { requests.Add(1); return serve() }
		lister := slowLister{h.Cloud(), new(atomic.Bool), new(atomic.Bool), new(atomic.Int32)}
		h.StartWith(lister, reconciler.Config{DriftInterval: time.Second})
		addPods(h, "v", "n0", 50)
		time.Sleep(time.Second)
		before := requests.Load()
		time.Sleep(time.Minute)
		h.Expect(lister.passes.Load() > 10 && !lister.overlapped.Load() && requests.Load() == before, "passes in turn, and no request")
	})
}

func TestASharedVolumeReachesAllItsNodesAtOnce(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: 10 * time.Second})}, func(h *H) {
		h.AddVolume("shared", v1.ReadOnlyMany)
		for i := range 50 {
			h.AddNodes(fmt.Sprint("m", i))
			h.AddPod(fmt.Sprint("p", i), fmt.Sprint("m", i), "shared")
		}
		h.Start(defaults)
		h.Expect(h.Await("all have it", func() bool { return len(h.Cloud().Writers("shared")) == 50 }) < 11*time.Second, "the time of one call")
	})
}

func TestANodesDetachesGoBeforeItsAttaches(t *testing.T) {
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: time.Second, AttachLimit: 3})}, func(h *H) {
		config := reconciler.Config{MaxCallsPerNode: 1}
		stop := h.Start(config)
		leaving := addPods(h, "leaving", "n0", 3)
		time.Sleep(time.Minute)
		stop()
		coming := addPods(h, "coming", "n0", 3)
		for _, name := range leaving {
			h.DeletePod(name)
		}
		time.Sleep(time.Second)
		h.Start(config)
		h.Await("the new pods have their disks", func() bool { return slices.Equal(h.Cloud().Disks("i-n0"), coming) })
		expectCalls(h, 6, 3)
	})
}
