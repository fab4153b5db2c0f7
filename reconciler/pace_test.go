package reconciler_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

const callTime = 2 * time.Second

func slow(habits fake.Habits) fake.Config {
	return fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: callTime, Habits: habits})}
}

func awaitAll(h *H, pods []string) time.Duration {
	h.T.Helper()
	return h.Await("every pod runs", func() bool { return !slices.ContainsFunc(pods, func(pod string) bool { return h.RunsOn(pod) == "" }) })
}

func TestAMachinesLimitIsLearnedAndKeptFull(t *testing.T) {
	const disks = 30
	for _, limit := range []int{1, 2, 3, 5, 10} {
		harness.Bubble(t, slow(fake.Habits{CallsPerMachine: limit}), func(h *H) {
			pods := addPods(h, "v", "n0", disks)
			h.Start(defaults)
			took, calls := awaitAll(h, pods), len(h.Calls(fake.OpAttach))
			h.Expect(took < disks*callTime/time.Duration(limit)*11/10 && calls <= disks*22/10, "limit %d: no idle machine and few refusals, got %s and %d calls", limit, took, calls)
			awaitAll(h, addPods(h, "w", "n1", disks))
			later := h.Calls(fake.OpAttach)[calls:]
			atFirst := slices.IndexFunc(later, func(c fake.Call) bool { return c.At.Sub(later[0].At) > callTime/2 })
			h.Expect(atFirst <= limit, "limit %d: the next machine to start narrow, got %d calls at once", limit, atFirst)
		})
	}
}

func TestAQueuedVolumeSaysSo(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{}), func(h *H) {
		h.Start(reconciler.Config{MaxCallsPerNode: 1})
		addPods(h, "first", "n0", 1)
		time.Sleep(time.Millisecond)
		h.AwaitReason(addPods(h, "second", "n0", 1)[0], "n0", reconciler.ReasonQueued)
	})
}

func TestADriverThatBatchesGetsItsCallsTogether(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{BatchWindow: time.Second}), func(h *H) {
		h.Start(defaults)
		h.Expect(awaitAll(h, addPods(h, "v", "n0", 20)) < callTime+2*time.Second, "one batch")
	})
}

func TestOneBusyVolumeNeverNarrowsItsMachine(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{}), func(h *H) {
		h.Cloud().Inject(fake.Fault{Handle: "v0", Err: mooring.ErrMachineBusy})
		h.Start(defaults)
		awaitAll(h, addPods(h, "v", "n0", 3)[1:])
		h.Expect(awaitAll(h, addPods(h, "w", "n0", 20)) < callTime+time.Second, "all at once")
	})
}

func TestWaitersForAQuotaTakeTurns(t *testing.T) {
	const disks = 40
	harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Habits: fake.Habits{Quota: 5, QuotaPeriod: 5 * time.Second}})}, func(h *H) {
		h.Start(defaults)
		took := awaitAll(h, addPods(h, "v", "n0", disks))
		refused := len(h.Calls(fake.OpAttach)) - disks
		h.Expect(refused < 2*disks && took < 2*time.Minute, "few refusals, got %d in %s", refused, took)
	})
}

func TestEachFreedSlotWakesOneWaiter(t *testing.T) {
	const each = 30
	bubble(t, func(h *H) {
		h.Start(defaults)
		leaving := addPods(h, "old", "n0", each)
		awaitAll(h, leaving)
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Err: mooring.ErrNodeFull})
		addPods(h, "new", "n0", each)
		for _, pod := range leaving {
			time.Sleep(500 * time.Millisecond)
			h.DeletePod(pod)
		}
		time.Sleep(2 * time.Second)
		refused := len(h.Calls(fake.OpAttach)) - each
		h.Expect(refused >= 2*each && refused <= 2*each+5, "a first try each, one for each slot, and the shared backoff's, got %d", refused)
	})
}

func TestATurnThatIsNotTakenPassesOn(t *testing.T) {
	bubble(t, func(h *H) {
		full := h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Err: mooring.ErrNodeFull})
		h.Start(defaults)
		pods := addPods(h, "v", "n0", 10)
		time.Sleep(time.Minute)
		full()
		for _, broken := range pods[2:] {
			h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Handle: broken})
		}
		h.Expect(awaitAll(h, pods[:2]) < 70*time.Second, "one backoff, however many volumes fail for reasons of their own")
	})
}

func TestAnAttachThatOnlyWaitsForAPlaceIsStillMadeAfterAReboot(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{CallsPerMachine: 1}), func(h *H) {
		stop := h.Start(defaults)
		awaitAll(h, addPods(h, "v", "n0", 4))
		stop()
		h.Start(defaults)
		h.Destroy("n0")
		h.Reboot("n0")
		time.Sleep(5 * callTime)
		h.Expect(len(h.Cloud().Disks("i-n0")) == 4, "every disk to be back, got %v", h.Cloud().Disks("i-n0"))
	})
}

func TestARescueThatHasFailedOnceStillGoesAheadOfRetries(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(reconciler.Config{MaxCalls: 4, CallTimeout: time.Minute, RetryMax: time.Second})
		h.Running()
		h.Cloud().Inject(fake.Fault{Machine: "i-n2", Kind: fake.Hang})
		addPods(h, "hangs", "n2", 4)
		time.Sleep(2 * time.Minute)
		h.Lose("n0")
		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Times: 1})
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") < 2*time.Second, "only its own backoff")
	})
}

func TestALateRenewalEndsNoBackoff(t *testing.T) {
	bubble(t, func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
		h.Start(reconciler.Config{RetryInitial: time.Hour, RetryMax: time.Hour})
		h.AddPod("old", "n0", "data")
		time.Sleep(time.Second)
		h.Partition("n0")
		time.Sleep(h.Lease / 2)
		h.Heal("n0")
		time.Sleep(time.Second)
		expectCalls(h, 1, 0)
		h.Reboot("n0")
		time.Sleep(time.Second)
		expectCalls(h, 2, 0)
	})
}

func TestALostNodesVolumeGoesAheadOfABurst(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{}), func(h *H) {
		h.Start(reconciler.Config{MaxCalls: 8})
		h.Running()
		h.Lose("n0")
		addPods(h, "a", "n2", 100)
		addPods(h, "b", "n3", 100)
		time.Sleep(time.Second)
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") < 2*callTime+500*time.Millisecond, "only its own two calls to be waited for")
	})
}

func TestABurstLeavesTheAPIServerToARescue(t *testing.T) {
	bubble(t, func(h *H) {
		const latency = 50 * time.Millisecond
		var proving atomic.Bool
		var writes, during atomic.Int64
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			switch {
			case r.Verb == "list" && r.Resource == "pods" && proving.Load():
				time.Sleep(10 * latency) // by when the jobs that had begun have ended
				before := writes.Load()
				time.Sleep(10 * latency)
				during.Store(writes.Load() - before)
				proving.Store(false)
			case r.IsWrite() && r.Resource == "volumeattachments":
				writes.Add(1)
				time.Sleep(latency)
			}
			return serve()
		}
		h.Start(defaults)
		h.Running()
		h.Lose("n0")
		addPods(h, "a", "n2", 200)
		proving.Store(true)
		h.Replace()
		h.AwaitRuns("new", "n1")
		h.Expect(during.Load() > 0 && during.Load() <= 30, "about two other writers while the pods are read, got %d writes", during.Load())
	})
}

func TestAnOverloadedAPIServerIsGivenRestAndBlamesNoVolume(t *testing.T) {
	const retryAfter = 5
	bubble(t, func(h *H) {
		var overloaded atomic.Bool
		var refused atomic.Int64
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if overloaded.Load() && r.IsWrite() {
				refused.Add(1)
				return apierrors.NewTooManyRequests("too many requests", retryAfter)
			}
			return serve()
		}
		h.Start(defaults)
		h.Running()
		overloaded.Store(true)
		pods := addPods(h, "v", "n1", 50)
		h.Holds(5*time.Minute, "no volume is blamed", func() bool { return h.Wait("v0", "n1").Reason != reconciler.ReasonAPIError })
		h.Expect(refused.Load() < 150, "about one request for each Retry-After, got %d", refused.Load())
		overloaded.Store(false)
		h.Expect(awaitAll(h, pods) < (retryAfter+1)*time.Second, "no backoff")
	})
}

func TestABurstKeepsAsManyWritesInFlightAsTheAPIServerAnswersPromptly(t *testing.T) {
	const volumes = 400
	lose := func(h *H) { h.Lose("n0") }
	giveUp := func(h *H) {
		h.Lose("n0")
		h.Replace()
		h.AwaitReason("data", "n0", reconciler.ReasonCannotFence)
	}
	loseClaim := func(h *H) {
		h.Lose("n0")
		h.Must(h.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		h.AwaitReason("data", "n0", reconciler.ReasonClaimUnresolved)
	}
	for _, c := range []struct {
		server             string
		workers            int
		latency            time.Duration
		before             func(*H)
		least, most, reads int64
	}{
		{"quick", volumes, 50 * time.Millisecond, nil, reconciler.DefaultMaxCalls, 2 * reconciler.DefaultMaxCalls, 0},
		{"quick, beside a volume that may need a rescue", volumes, 50 * time.Millisecond, lose, 12, 12, 0},
		{"quick, beside one that waits for an operator", volumes, 50 * time.Millisecond, giveUp, reconciler.DefaultMaxCalls, 2 * reconciler.DefaultMaxCalls, 0},
		{"quick, beside one whose claim is gone", volumes, 50 * time.Millisecond, loseClaim, reconciler.DefaultMaxCalls, 2 * reconciler.DefaultMaxCalls, 0},
		{"saturated", 1, 3 * time.Millisecond, nil, 45, 100, volumes / 20},
		{"held up by a webhook", volumes, 5 * time.Second, nil, reconciler.DefaultMaxCalls, 2 * reconciler.DefaultMaxCalls, volumes + 1},
	} {
		harness.Bubble(t, harness.NonFencing(), func(h *H) {
			var mu sync.Mutex
			var inFlight, most, reads int64
			count := func(writes, read int64) {
				mu.Lock()
				defer mu.Unlock()
				inFlight, reads = inFlight+writes, reads+read
				most = max(most, inFlight)
			}
			workers := make(chan struct{}, c.workers)
			h.Link.Intercept = func(r fake.Request, serve func() error) error {
				if r.Resource == "volumeattachments" && r.IsWrite() {
					count(1, 0)
					defer count(-1, 0)
					workers <- struct{}{}
					time.Sleep(c.latency)
					<-workers
				} else if r.Resource == "volumeattachments" && r.Verb == "get" {
					count(0, 1)
				}
				return serve()
			}
			stop := h.Start(defaults)
			if h.Running(); c.before != nil {
				c.before(h)
			}
			var pods []string
			for _, node := range []string{"n1", "n2", "n3", "n4"} {
				pods = append(pods, addPods(h, node+"-", node, volumes/4)...)
			}
			awaitAll(h, pods)
			stop()
			h.Expect(most >= c.least && most <= c.most && reads <= c.reads, "of a server that is %s: %+v, got %d in flight and %d reads", c.server, c, most, reads)
		})
	}
}

// slowWrites has the API server write one VolumeAttachment at a time.
func slowWrites(h *H, each time.Duration) {
	server := make(chan struct{}, 1)
	h.Link.Intercept = func(r fake.Request, serve func() error) error {
		if r.Resource == "volumeattachments" && r.IsWrite() {
			server <- struct{}{}
			time.Sleep(each)
			<-server
		}
		return serve()
	}
}

func TestARescuedVolumesEntryIsNotHeldForABurst(t *testing.T) {
	bubble(t, func(h *H) {
		slowWrites(h, 5*time.Millisecond)
		h.Start(defaults)
		h.Running()
		h.Lose("n0")
		h.SetStatusLost("n1", true)
		addPods(h, "a", "n1", 400)
		time.Sleep(time.Second)
		h.Replace()
		h.Await("the volume moves", h.On("data", "n1"))
		took := h.Await("it is advertised", func() bool { return h.Advertises("data", "n1") })
		h.Expect(took < 400*time.Millisecond, "the entry to follow the attach at once, got %s", took)
	})
}

func TestInABurstAnEntryIsWrittenWithTheRestUnlessItsKubeletWaits(t *testing.T) {
	const volumes, write = 400, 5 * time.Millisecond // four seconds in all
	nodes := []string{"n1", "n2", "n3", "n4"}
	for _, reportsAfter := range []time.Duration{0, time.Second, time.Minute} {
		harness.Bubble(t, fake.Config{StatusInterval: reportsAfter}, func(h *H) {
			slowWrites(h, write)
			for _, node := range nodes { // so that each kubelet has just reported
				h.SetReady(node, false)
				synctest.Wait()
				h.SetReady(node, true)
			}
			for _, node := range nodes {
				addPods(h, node+"-", node, volumes/len(nodes))
			}
			h.Start(defaults)
			if reportsAfter < time.Minute {
				took := h.Await("a volume is advertised", func() bool { return len(h.Node("n1").Status.VolumesAttached) > 0 })
				h.Expect(took < reportsAfter+time.Second, "no long wait for a kubelet that reports after %s, got %s", reportsAfter, took)
				return
			}
			took := h.Await("all are advertised", func() bool {
				return !slices.ContainsFunc(nodes, func(node string) bool { return len(h.Node(node).Status.VolumesAttached) < volumes/len(nodes) })
			})
			writes := slices.DeleteFunc(h.Writes(), func(r fake.Request) bool { return r.Resource != "nodes" })
			h.Expect(len(writes) <= 3*len(nodes) && took < 2*volumes*write+time.Second, "few writes and no delay, got %d in %s", len(writes), took)
		})
	}
}

func TestOneLostRaceHidesNoFailedCall(t *testing.T) {
	bubble(t, func(h *H) {
		var loses atomic.Bool
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "get" && r.Resource == "volumeattachments" && loses.Swap(false) {
				return apierrors.NewConflict(storagev1.Resource(r.Resource), r.Name, errors.New("changed"))
			}
			return serve()
		}
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
		h.Start(reconciler.Config{RetryMax: 10 * time.Second})
		h.AddPod("old", "n0", "data")
		time.Sleep(time.Minute)
		loses.Store(true)
		h.Holds(time.Minute, "the backend's error is shown", func() bool { return h.Wait("data", "n0").Reason == reconciler.ReasonAttachFailed })
		h.Expect(!loses.Load(), "a race to have been lost")
	})
}

func TestAQueuedRetryHidesNoFailedCall(t *testing.T) {
	harness.Bubble(t, slow(fake.Habits{}), func(h *H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Handle: "data"})
		h.Start(reconciler.Config{MaxCallsPerNode: 1, RetryMax: time.Second})
		h.AddPod("old", "n0", "data")
		time.Sleep(time.Minute)
		addPods(h, "v", "n0", 10)
		h.Holds(time.Minute, "the backend's error is shown", func() bool { return h.Wait("data", "n0").Reason == reconciler.ReasonAttachFailed })
	})
}
