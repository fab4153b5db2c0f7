package scale

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

// Kubernetes supports 5,000 nodes and 150,000 pods. Two pods in three have a disk here.
const (
	disksPerNode = 20
	podsPerNode  = 30
	limit        = 100_000
)

// cluster is settled: every disk is attached, recorded, advertised and in use.
type cluster struct {
	b *testing.B
	kubernetes.Interface
	cloud *fake.Cloud
	disks int
}

func nodeName(i int) string { return fmt.Sprintf("ip-10-0-%d-%d.example.internal", i/250, i%250) }

// diskName has the length of a provisioned PV's name.
func diskName(i int) string { return fmt.Sprintf("pvc-%036d", i) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

func newCluster(b *testing.B, disks int) *cluster {
	c := &cluster{b: b, Interface: fake.NewAPI().Connect(fake.Link{}), cloud: fake.NewCloud(fake.CloudConfig{}), disks: disks}
	ctx, create := b.Context(), metav1.CreateOptions{}
	for n := range disks / disksPerNode {
		node := objects.Node(nodeName(n))
		for i := n * disksPerNode; i < (n+1)*disksPerNode; i++ {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, mooring.UniqueName(fake.Driver, diskName(i)))
			node.Status.VolumesAttached = append(node.Status.VolumesAttached, v1.AttachedVolume{Name: mooring.UniqueName(fake.Driver, diskName(i))})
		}
		node = must(c.CoreV1().Nodes().Create(ctx, node, create))
		machine := "i-" + node.Name
		c.cloud.StartMachine(machine)
		must(c.StorageV1().CSINodes().Create(ctx, objects.CSINode(node.Name, fake.Driver, machine), create))
		must(c.CoordinationV1().Leases(v1.NamespaceNodeLease).Create(ctx, objects.Lease(node.Name, time.Now(), time.Hour), create))
		for i := range podsPerNode - disksPerNode {
			must(c.CoreV1().Pods(fake.Namespace).Create(ctx, objects.Pod(fmt.Sprint("web-", n, "-", i), nodeName(n)), create))
		}
		// Each object gets strings of its own, as it would from a real server.
		for i := n * disksPerNode; i < (n+1)*disksPerNode; i++ {
			check(objects.CreateBound(ctx, c, diskName(i), harness.Spec(diskName(i))))
			must(c.CoreV1().Pods(fake.Namespace).Create(ctx, objects.Pod(diskName(i), nodeName(n), diskName(i)), create))
			check(c.cloud.Plug(diskName(i), machine))
			va := harness.Request(diskName(i), nodeName(n))
			va.Finalizers, va.Annotations = []string{record.Finalizer(fake.Driver)}, actualstate.Saved{
				Handle: diskName(i), ClaimNamespace: fake.Namespace, ClaimName: diskName(i),
				NodeID: machine, NodeUID: node.UID, BootID: node.Status.NodeInfo.BootID, Fences: true, Owned: true,
			}.Annotations()
			va = must(c.StorageV1().VolumeAttachments().Create(ctx, va, create))
			va.Status.Attached = true
			must(c.StorageV1().VolumeAttachments().UpdateStatus(ctx, va, metav1.UpdateOptions{}))
		}
	}
	return c
}

// census is a reconciler.Metrics that keeps only the way to the Stats, and a count.
type census struct {
	stats  func() reconciler.Stats
	forced atomic.Int64
}

func (c *census) Observe(stats func() reconciler.Stats) { c.stats = stats }
func (*census) Operation(string, time.Duration, error)  {}
func (c *census) ForcedDetach(mooring.Proof)            { c.forced.Add(1) }

func (c *census) attached() int { return c.stats().Attachments[actualstate.Attached] }

func await(cond func() bool) {
	for began := time.Now(); !cond(); time.Sleep(time.Millisecond + time.Since(began)/200) {
		if time.Since(began) > 2*time.Minute {
			panic("the outcome never came")
		}
	}
}

// start returns once the Controller has decided on every volume.
func (c *cluster) start(informers reconciler.Informers) (_ *reconciler.Controller, _ *census, stop func()) {
	counts, backend := &census{}, &signalling{Cloud: c.cloud, listed: make(chan struct{})}
	controller := must(reconciler.New(c, backend, reconciler.Config{Driver: fake.Driver, Logger: harness.Silent(), Metrics: counts, Informers: informers}))
	ctx, cancel := context.WithCancel(c.b.Context())
	stopped := make(chan error)
	go func() { stopped <- controller.Start(ctx) }()
	<-backend.listed
	if counts.attached() != c.disks || len(c.cloud.Calls()) > 0 {
		c.b.Fatalf("%d of %d attached, after %d calls", counts.attached(), c.disks, len(c.cloud.Calls()))
	}
	return controller, counts, func() {
		cancel()
		check(<-stopped)
		backend.Cloud = nil
	}
}

// signalling tells of the first drift check, which follows the first decisions.
type signalling struct {
	*fake.Cloud
	listed chan struct{}
	once   sync.Once
}

func (s *signalling) ListAttachments(ctx context.Context) (map[string][]string, error) {
	s.once.Do(func() { close(s.listed) })
	return s.Cloud.ListAttachments(ctx)
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}
