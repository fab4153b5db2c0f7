package e2e

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/objects"
)

var attacherBinary = flag.String("attacher", "", "an external-attacher binary, for the benchmarks to compare with")

// The systems that are measured.
const (
	standalone   = "standalone"
	sidecar      = "sidecar"
	stockDefault = "stock"
	stockTuned   = "stock-tuned"
)

const (
	disksPerNode = 20
	patience     = 20 * time.Minute
)

// stack is one system on a control plane of its own. Its nodes have no kubelets, so all the load is the system's.
type stack struct {
	*lab.Lab
	system string
	cloud  *fake.Cloud
	nodes  int
	// processes ends with the attacher, which has these flags.
	processes []*lab.Process
	flags     []string

	mu sync.Mutex
	// records says whether each VolumeAttachment is attached, and entries counts each Node's volumesAttached.
	records             map[string]bool
	entries             map[string]int
	attached, announced int
}

func disk(i int) string { return fmt.Sprint("disk-", i) }

func (s *stack) node(i int) string { return fmt.Sprint("node-", i%s.nodes) }

func (s *stack) each(n int, do func(i int) error) {
	errs := make([]error, n)
	workqueue.ParallelizeUntil(s.T.Context(), 16, n, func(i int) { errs[i] = do(i) })
	for _, err := range errs {
		s.Must(err)
	}
}

// newStack has the disks 0 to disks-1 attached nowhere, and one more attached, to show that the system is at work.
func newStack(b *testing.B, system string, disks int, latency time.Duration) *stack {
	return newStackOn(b, system, max(1, disks/disksPerNode), disks, fake.CloudConfig{Latency: latency})
}

func newStackOn(b *testing.B, system string, nodes, disks int, cloud fake.CloudConfig, extraFlags ...string) *stack {
	s := &stack{
		Lab: lab.Start(b), system: system, cloud: fake.NewCloud(cloud), nodes: nodes,
		records: map[string]bool{}, entries: map[string]int{},
	}
	s.each(s.nodes, func(i int) error {
		s.cloud.StartMachine("i-" + s.node(i))
		return objects.CreateNode(b.Context(), s.Client, s.node(i), fake.Driver)
	})
	s.each(disks+1, func(i int) error {
		return objects.CreateBound(b.Context(), s.Client, disk(i), objects.Spec(fake.Driver, disk(i)))
	})
	s.observe(b.Context())

	binary, flags, managerFlags := *mooringBinary, append([]string{"--mode=" + system}, extraFlags...), []string(nil)
	if system == stockDefault || system == stockTuned {
		binary, flags = *attacherBinary, nil
	}
	if system == stockTuned {
		managerFlags = []string{"--kube-api-qps=5000", "--kube-api-burst=5000"}
		flags = append(slices.Clone(managerFlags), "--worker-threads=100")
	}
	if system != standalone {
		s.processes = append(s.processes, s.Manager([]string{lab.AttachDetach}, managerFlags...))
	}
	s.flags = slices.Concat(flags, []string{s.ByToken("attacher"), s.ServeCSI(s.cloud)})
	s.processes = append(s.processes, s.Spawn(binary, s.flags...))
	s.Must(s.addPod(disks, true))
	s.awaitMountable(1)
	s.awaitQuiet()
	return s
}

func (s *stack) observe(ctx context.Context) {
	setRecord := func(name string, attached, exists bool) {
		if s.records[name] {
			s.attached--
		}
		if delete(s.records, name); exists {
			s.records[name] = attached
		}
		if attached {
			s.attached++
		}
	}
	for _, f := range []feed.Feed{
		feed.VolumeAttachments(s.Client, "", feed.Sink[*storagev1.VolumeAttachment]{
			Lock: &s.mu,
			Set: func(va *storagev1.VolumeAttachment) {
				setRecord(va.Name, va.Status.Attached && va.DeletionTimestamp == nil, true)
			},
			Delete: func(key types.NamespacedName, _ *storagev1.VolumeAttachment) { setRecord(key.Name, false, false) },
		}),
		feed.Nodes(s.Client, "", feed.Sink[*v1.Node]{Lock: &s.mu, Set: func(node *v1.Node) {
			s.announced += len(node.Status.VolumesAttached) - s.entries[node.Name]
			s.entries[node.Name] = len(node.Status.VolumesAttached)
		}}),
	} {
		go func() { _ = f.Run(ctx) }()
	}
}

// addPod creates a pod with about as much spec as a real one.
func (s *stack) addPod(i int, withDisk bool) error {
	pod := objects.Pod(fmt.Sprint("web-", i), s.node(i))
	if withDisk {
		pod = objects.Pod(disk(i), s.node(i), disk(i))
	}
	for e := range 20 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, v1.EnvVar{Name: fmt.Sprint("SERVICE_OPTION_", e), Value: "https://service.example.internal"})
	}
	_, err := s.Client.CoreV1().Pods(fake.Namespace).Create(s.T.Context(), pod, metav1.CreateOptions{})
	return err
}

func (s *stack) removePod(i int) error {
	return s.Client.CoreV1().Pods(fake.Namespace).Delete(s.T.Context(), disk(i), *metav1.NewDeleteOptions(0))
}

// lose makes a node Unreachable with these disks in use. With no Lease, Ready=Unknown is enough.
func (s *stack) lose(node string, disks ...string) error {
	var inUse []v1.UniqueVolumeName
	for _, name := range disks {
		inUse = append(inUse, mooring.UniqueName(fake.Driver, name))
	}
	status := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}],"volumesInUse":%s}}`, patch.JSON(inUse))
	_, err := s.Client.CoreV1().Nodes().Patch(s.T.Context(), node, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	return err
}

// awaitMountable waits until exactly n volumes have a VolumeAttachment, all attached and advertised.
func (s *stack) awaitMountable(n int) time.Duration {
	return s.Await(patience, fmt.Sprint(n, " volumes are mountable"), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.records) == n && s.attached == n && s.announced == n
	})
}

func (s *stack) awaitQuiet() {
	for before := -1; before != s.Writes(""); time.Sleep(time.Second) {
		before = s.Writes("")
	}
}

func (s *stack) cpu() (total time.Duration) {
	for _, p := range s.processes {
		used, _ := p.Usage()
		total += used
	}
	return total
}

// verify asks the cloud, which knows the truth.
func (s *stack) verify(attached int) {
	found := 0
	for i := range s.nodes {
		found += len(s.cloud.Disks("i-" + s.node(i)))
	}
	if found != attached || len(s.cloud.Violations()) > 0 {
		s.T.Fatalf("%d disks are attached, not %d; violations: %v", found, attached, s.cloud.Violations())
	}
}

type figures map[string]float64

// whileFrozen makes n changes while the system is stopped, so that making them is not timed. It returns the usage until then.
func (s *stack) whileFrozen(n int, change func(int) error) (writes int, cpu time.Duration) {
	for _, p := range s.processes {
		p.Send(syscall.SIGSTOP)
		defer p.Send(syscall.SIGCONT)
	}
	s.each(n, change)
	return s.Writes(""), s.cpu()
}

// burst counts writes and CPU until the system is quiet again, so Events are included.
func (s *stack) burst(into figures, name string, n int, change func(int) error, mountable int) {
	writes, cpu := s.whileFrozen(n, change)
	into[name+"/s"] = float64(n) / s.awaitMountable(mountable).Seconds()
	s.verify(mountable)
	if s.system == sidecar {
		s.catchUp()
		return
	}
	s.awaitQuiet()
	into["writes/"+name] = float64(s.Writes("")-writes) / float64(n)
	into["cpu-ms/"+name] = (s.cpu() - cpu).Seconds() * 1000 / float64(n)
}

// catchUp restarts the stock controller, which at its default rate would trail a burst for minutes.
func (s *stack) catchUp() {
	s.processes[0].Crash()
	s.processes[0] = s.Manager([]string{lab.AttachDetach})
	s.awaitQuiet()
}

func (s *stack) attachAll(into figures, n int) {
	s.burst(into, "attach", n, func(i int) error { return s.addPod(i, true) }, n+1)
}
