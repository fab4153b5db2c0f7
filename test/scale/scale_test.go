package scale

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

// compare measures at two sizes, and fails if any figure grows by more than a factor.
func compare(b *testing.B, small int, most float64, measure func(*testing.B, int) map[string]float64) {
	var figures [2]map[string]float64
	for i, disks := range []int{small, limit} {
		b.Run(fmt.Sprint("attachments=", disks), func(b *testing.B) {
			figures[i] = measure(b, disks)
			b.ReportMetric(0, "ns/op")
			for unit, value := range figures[i] {
				b.ReportMetric(value, unit)
			}
		})
	}
	for unit, base := range figures[0] {
		if growth := figures[1][unit] / base; growth > most {
			b.Errorf("%s grew %.1f times; the target is at most %.0f", unit, growth, most)
		}
	}
}

// linear allows ten times the size a little more than ten times the cost.
const linear = 15

// BenchmarkStartUp compares the two sizes within each round, since a shared machine's speed drifts by more than the target allows.
func BenchmarkStartUp(b *testing.B) {
	const rounds, most = 15, 11
	small, large := newCluster(b, limit/10), newCluster(b, limit)
	large.replay()
	small.replay()
	var seconds, heaps [2][]float64
	for range rounds {
		for i, c := range []*cluster{small, large} {
			// The small one is repeated, so that both are timed over about as long.
			took, grown := c.timeStarts(limit / c.disks)
			seconds[i], heaps[i] = append(seconds[i], took), append(heaps[i], grown)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, figures := range map[string][2][]float64{"s": seconds, "heap-MiB": heaps} {
		var growths []float64
		for round := range rounds {
			growths = append(growths, figures[1][round]/figures[0][round])
		}
		tenth, whole, growth := middle(figures[0]), middle(figures[1]), middle(growths)
		b.ReportMetric(tenth, unit+"/tenth")
		b.ReportMetric(whole, unit)
		b.ReportMetric(growth, unit+"-growth")
		if growth > most {
			b.Errorf("%s grew %.2f times, from %.2f to %.2f; the target is at most %d", unit, growth, tenth, whole, most)
		}
	}
}

// timeStarts returns the mean time of n starts, and the size of the last Controller.
func (c *cluster) timeStarts(n int) (seconds, heapMiB float64) {
	empty := heap()
	for i := range n {
		runtime.GC()
		began := time.Now()
		controller, _, stop := c.start(reconciler.Informers{})
		seconds += time.Since(began).Seconds() / float64(n)
		if stop(); i == n-1 {
			heapMiB = heap() - empty
			runtime.KeepAlive(controller)
		}
	}
	return seconds, heapMiB
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// tapped lets the benchmark hand the Controller events itself, so that only their handling is timed.
type tapped struct {
	reconciler.Informer
	handler cache.ResourceEventHandler
}

func (t *tapped) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	t.handler = handler
	return t.Informer.AddEventHandler(handler)
}

func BenchmarkOneEvent(b *testing.B) {
	compare(b, 1000, 2, func(b *testing.B, disks int) map[string]float64 {
		c := newCluster(b, disks)
		factory := informers.NewSharedInformerFactory(c.Interface, 0)
		pods, nodes := &tapped{Informer: factory.Core().V1().Pods().Informer()}, &tapped{Informer: factory.Core().V1().Nodes().Informer()}
		factory.Start(b.Context().Done())
		controller, _, stop := c.start(reconciler.Informers{Pods: pods, Nodes: nodes})
		defer stop()

		// The events are spread over the cluster: a second pod that shares a disk, and a kubelet's report that drops one.
		const spread = 50
		var sharers []*v1.Pod
		var reports [][2]*v1.Node
		for i := range spread {
			n := i * (disks / disksPerNode) / spread
			for d := n * disksPerNode; d < (n+1)*disksPerNode; d++ {
				sharer := objects.Pod(fmt.Sprint("sharer-", d), nodeName(n), diskName(d))
				sharer.ResourceVersion, sharers = "1", append(sharers, sharer)
			}
			whole := must(c.CoreV1().Nodes().Get(b.Context(), nodeName(n), metav1.GetOptions{}))
			short := whole.DeepCopy()
			short.Status.VolumesInUse = short.Status.VolumesInUse[1:]
			reports = append(reports, [2]*v1.Node{short, whole})
		}
		pods.handler.OnAdd(sharers[0], false)
		if got := controller.Explain(diskName(0))[0].Pods; len(got) != 2 {
			b.Fatalf("the event had no effect: %v", got)
		}
		return map[string]float64{
			"ns/pod-event": median(func(i int) {
				pods.handler.OnAdd(sharers[i%len(sharers)], false)
				pods.handler.OnDelete(sharers[i%len(sharers)])
			}) / 2,
			"ns/node-event": median(func(i int) { nodes.handler.OnUpdate(nil, reports[i%spread][i/spread%2]) }),
		}
	})
}

func median(event func(i int)) float64 {
	const rounds, events = 9, 20_000
	var costs []float64
	runtime.GC() // or the collection of the set-up's garbage would be timed too
	for range rounds {
		began := time.Now()
		for i := range events {
			event(i)
		}
		costs = append(costs, float64(time.Since(began))/events)
	}
	return middle(costs)
}

func BenchmarkAFifthOfTheNodesLostAtOnce(b *testing.B) {
	compare(b, limit/10, linear, func(b *testing.B, disks int) map[string]float64 {
		c, ctx, lost := newCluster(b, disks), b.Context(), disks/disksPerNode/5
		_, counts, stop := c.start(reconciler.Informers{})
		defer stop()
		for n := range lost {
			must(c.CoordinationV1().Leases(v1.NamespaceNodeLease).Update(ctx, objects.Lease(nodeName(n), time.Now(), time.Second), metav1.UpdateOptions{}))
		}
		time.Sleep(time.Second) // until those have run out
		runtime.GC()
		began := time.Now()
		for n := range lost {
			node := must(c.CoreV1().Nodes().Get(ctx, nodeName(n), metav1.GetOptions{}))
			node.Status.Conditions[0].Status = v1.ConditionUnknown
			must(c.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{}))
		}
		for i := range lost * disksPerNode {
			check(c.CoreV1().Pods(fake.Namespace).Delete(ctx, diskName(i), *metav1.NewDeleteOptions(0)))
		}
		// Stats looks at every node, so polling it all along would be much of the time.
		await(func() bool { return int(counts.forced.Load()) >= lost*disksPerNode })
		await(func() bool {
			stats := counts.stats().Attachments
			return stats["attached"] == disks-lost*disksPerNode && stats["detaching"] == 0
		})
		took := time.Since(began)
		for n := range lost + 1 {
			if left := len(c.cloud.Disks("i-" + nodeName(n))); (left == 0) != (n < lost) || len(c.cloud.Violations()) > 0 {
				b.Fatalf("node %d has %d disks; violations: %v", n, left, c.cloud.Violations())
			}
		}
		return map[string]float64{"s": took.Seconds()}
	})
}

// BenchmarkOneVolumeWantedEverywhere has a pod on each node ask for one single-node volume, one after another.
func BenchmarkOneVolumeWantedEverywhere(b *testing.B) {
	compare(b, limit/10, linear, func(b *testing.B, size int) map[string]float64 {
		nodes := size / 100
		c := newCluster(b, nodes*disksPerNode)
		_, counts, stop := c.start(reconciler.Informers{})
		defer stop()
		runtime.GC()
		began := time.Now()
		for n := 1; n < nodes; n++ {
			must(c.CoreV1().Pods(fake.Namespace).Create(b.Context(), objects.Pod(fmt.Sprint("rival-", n), nodeName(n), diskName(0)), metav1.CreateOptions{}))
			runtime.Gosched()
		}
		// Pods are decided in order, so a wait for a second volume shows that all of those have been.
		must(c.CoreV1().Pods(fake.Namespace).Create(b.Context(), objects.Pod("last", nodeName(1), diskName(1)), metav1.CreateOptions{}))
		await(func() bool { return counts.stats().Waits[reconciler.ReasonStillWanted].Count == 2 })
		return map[string]float64{"ms": time.Since(began).Seconds() * 1000}
	})
}

// BenchmarkFakeCluster is what an author's test waits for: a cluster, a Controller, and a pod that moves.
func BenchmarkFakeCluster(b *testing.B) {
	const tests = 200
	began := time.Now()
	for range tests {
		h := harness.New(b, fake.Config{})
		h.Start(reconciler.Config{})
		h.Running()
		h.AwaitRuns(h.MovePod("old", "n1"), "n1")
		h.Must(h.Close())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds()*1000/tests, "ms/test")
}
