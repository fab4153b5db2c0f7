package fake_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

func on(machine string) mooring.Attachment {
	return mooring.Attachment{Volume: mooring.Volume{Handle: "data"}, Machine: mooring.Machine{NodeID: machine}}
}

func TestEachFaultHasItsEffectAndItsTiming(t *testing.T) {
	for kind, want := range map[fake.FaultKind]string{
		fake.FailBefore: "0s false false", fake.FailAfter: "1s true true", fake.LoseReply: "10s true true",
		fake.Hang: "10s false false", fake.LateEffect: "0s false true", fake.StrayEffect: "0s false true",
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud, began := fake.NewCloud(fake.CloudConfig{Latency: time.Second}), time.Now()
			cloud.StartMachine("i-0")
			cloud.Inject(fake.Fault{Kind: kind, Delay: time.Minute})
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			_, err := cloud.Attach(ctx, on("i-0"))
			got := fmt.Sprint(time.Since(began), cloud.AttachedTo("data") != nil)
			time.Sleep(2 * time.Minute)
			if got += fmt.Sprint(" ", cloud.AttachedTo("data") != nil); err == nil || got != want {
				t.Errorf("kind %d: got %v and %q, want %q", kind, err, got, want)
			}
		})
	}
}

// reckless runs a pod, stops the Controller, and leaves the test to misbehave in its place.
func reckless(t *testing.T, config fake.Config, want fake.ViolationKind, misbehave func(*fake.Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster(config)
		controller, _ := reconciler.New(cluster, cluster.Backend(), reconciler.Config{Driver: fake.Driver, Logger: harness.Silent()})
		stop := cluster.Run(controller.Start)
		cluster.AddNodes("n0", "n1")
		cluster.AddVolume("data")
		cluster.AddPod("db", "n0", "data")
		time.Sleep(time.Minute)
		stop()
		misbehave(cluster)
		if violation, _ := errors.AsType[fake.Violation](cluster.Close()); violation.Kind != want {
			t.Errorf("got %q, want %q", violation.Kind, want)
		}
	})
}

func TestViolationsAreNoticed(t *testing.T) {
	detach := func(c *fake.Cluster, force bool) {
		a := on("i-n0")
		a.Force = force
		_ = c.Backend().Detach(context.Background(), a)
	}
	attach := func(c *fake.Cluster, machine string) { _, _ = c.Backend().Attach(context.Background(), on(machine)) }
	steal := func(c *fake.Cluster) { c.Partition("n0"); detach(c, true); attach(c, "i-n1") }

	reckless(t, fake.Config{}, fake.TwoWriters, func(c *fake.Cluster) { attach(c, "i-n1") })
	reckless(t, fake.Config{}, fake.DetachUnderMount, func(c *fake.Cluster) { detach(c, true) })
	reckless(t, fake.Config{}, fake.DetachUnderMount, func(c *fake.Cluster) { c.Partition("n0"); detach(c, false) })
	reckless(t, fake.Config{}, fake.EmptyNodeID, func(c *fake.Cluster) { attach(c, "") })
	reckless(t, fake.Config{}, "", steal)
	reckless(t, harness.NonFencing(), fake.TwoWriters, steal)
	reckless(t, harness.NonFencing(), "", func(c *fake.Cluster) { c.PowerOff("n0"); steal(c) })
	reckless(t, fake.Config{Backend: own{}}, fake.TwoWriters, steal)
	reckless(t, fake.Config{Backend: own{fences: true}}, "", steal)
	reckless(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: time.Second})}, fake.OverlappingCalls, func(c *fake.Cluster) {
		go attach(c, "i-n0")
		attach(c, "i-n0")
		time.Sleep(time.Minute)
	})
}

// own is an author's backend, which knows nothing of the fake.
type own struct{ fences bool }

func (own) Attach(context.Context, mooring.Attachment) (map[string]string, error) { return nil, nil }
func (own) Detach(context.Context, mooring.Attachment) error                      { return nil }
func (b own) DetachFences(mooring.Volume) bool                                    { return b.fences }

func TestAKubeletMountsOnlyAfterTheWholeHandshake(t *testing.T) {
	harness.Bubble(t, fake.Config{StatusInterval: 10 * time.Second}, func(h *harness.H) {
		pending := func(why string) { h.Holds(5*time.Minute, why, func() bool { return h.RunsOn("db") == "" }) }
		h.AddPod("db", "n0", "data")
		pending("nothing is attached")
		h.Expect(slices.Contains(h.Node("n0").Status.VolumesInUse, mooring.UniqueName(fake.Driver, "data")), "it to be reported in use first")
		h.Inherit("data", "n0")
		h.AwaitRuns("db", "n0")

		h.DeleteRecord("data", "n0")
		h.ForceDeletePod("db")
		h.AddPod("db", "n0", "data")
		pending("the record is being deleted")
	})
}

func TestTheControlPlaneKeepsKubernetesTimes(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		for _, kind := range []fake.WorkloadKind{fake.StatefulSet, fake.ReplicaSet, fake.DaemonSet} {
			h.AddWorkload(kind, strings.ToLower(string(kind)), "n0")
		}
		h.AwaitRuns("statefulset-0", "n0")
		began, first := time.Now(), h.PodOf("replicaset")
		between := func(least, most time.Duration, what string) {
			t.Helper()
			h.Expect(time.Since(began) >= least && time.Since(began) <= most, "%s between %s and %s, got %s", what, least, most, time.Since(began))
		}
		h.Lose("n0")
		between(40*time.Second, 57*time.Second, "Unknown")
		h.Await("the ReplicaSet replaces its pod", func() bool { return h.PodOf("replicaset") != first })
		between(340*time.Second, 370*time.Second, "eviction")
		h.Holds(time.Hour, "the others stay", func() bool {
			return h.Pod("statefulset-0").Spec.NodeName == "n0" && h.Pod(h.PodOf("daemonset")).DeletionTimestamp == nil
		})

		began = time.Now()
		h.Must(h.CoreV1().Nodes().Delete(h.Ctx(), "n0", metav1.DeleteOptions{}))
		h.Await("the StatefulSet replaces its pod", func() bool { return h.RunsOn("statefulset-0") != "" })
		between(40*time.Second, 50*time.Second, "collection")
		_, err := h.StorageV1().CSINodes().Get(h.Ctx(), "n0", metav1.GetOptions{})
		h.Expect(apierrors.IsNotFound(err), "the CSINode to go with its Node")
	})
}

func TestAConflictInsideTheClusterDoesNotStopFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var updates atomic.Int32
		server := fake.NewAPI().Connect(fake.Link{Intercept: func(r fake.Request, serve func() error) error {
			if r.Resource == "nodes" && r.Verb == "update" && updates.Add(1)%2 == 1 {
				return apierrors.NewConflict(v1.Resource(r.Resource), r.Name, errors.New("someone was faster"))
			}
			return serve()
		}})
		h, began := harness.New(t, fake.Config{Server: server}), time.Now()
		h.SetOutOfService("n0", true)
		h.Reboot("n1")
		h.AnnounceShutdown("n2")
		h.Expect(h.Err() == nil && time.Since(began) == 0, "retries with no sleep")
	})
}

func TestAKubeletWhoseWatchLagsDoesNotRepeatItsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var podWrites atomic.Int64
		api := fake.NewAPI()
		cluster := fake.NewCluster(fake.Config{Server: api.Connect(fake.Link{
			WatchLag: func(string) time.Duration { return time.Second },
			Intercept: func(r fake.Request, serve func() error) error {
				if r.Resource == "pods" && r.IsWrite() {
					podWrites.Add(1)
				}
				return serve()
			},
		})})
		cluster.AddNodes("n0")
		const pods = 20
		for _, verb := range []func(string){func(name string) { cluster.AddPod(name, "n0") }, cluster.DeletePod} {
			for i := range pods {
				verb(fmt.Sprint("p", i))
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(time.Minute)
		}
		left, _ := cluster.CoreV1().Pods(fake.Namespace).List(t.Context(), metav1.ListOptions{})
		// Each is created, started, deleted and removed.
		if err := cluster.Close(); err != nil || len(left.Items) > 0 || podWrites.Load() != 4*pods {
			t.Errorf("%d writes, %d pods left, and %v", podWrites.Load(), len(left.Items), err)
		}
	})
}

func TestASlowWatcherLosesNothing(t *testing.T) {
	client := fake.NewAPI().Connect(fake.Link{})
	events, err := client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer events.Stop()
	const many = 3000
	for i := range many {
		if _, err := client.CoreV1().Pods(fake.Namespace).Create(t.Context(), objects.Pod(fmt.Sprint(i), "n0"), metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	for i := range many {
		if got := (<-events.ResultChan()).Object.(*v1.Pod).Name; got != fmt.Sprint(i) {
			t.Fatalf("event %d is of pod %s", i, got)
		}
	}
	if _, err := client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: "2"}); !apierrors.IsResourceExpired(err) {
		t.Errorf("a watch from long ago gives %v", err)
	}
}

func TestAMistakeInASceneIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster(fake.Config{LeaseDuration: time.Millisecond})
		cluster.AddNodes("n0", "n0")
		cluster.Partition("n7")
		cluster.MovePod("nobody", "n0")
		err := cluster.Await(time.Hour, func() bool { return false })
		for _, want := range []string{"Config.LeaseDuration", `node "n0" exists`, `no node "n7"`, `"nobody" not found`} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q is not in %v", want, err)
			}
		}
		_ = cluster.Close()
	})
}
