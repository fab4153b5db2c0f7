package e2e

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/objects"
)

func (s *stack) attaches() (n int) {
	for _, call := range s.cloud.Calls() {
		if call.Op == fake.OpAttach {
			n++
		}
	}
	return n
}

// BenchmarkOneCallAtATime has machines that refuse a call while they are at work on another.
func BenchmarkOneCallAtATime(b *testing.B) {
	const nodes, disks, call = 4, 48, 500 * time.Millisecond
	all := race(b, func(b *testing.B, system string) figures {
		s := newStackOn(b, system, nodes, disks, fake.CloudConfig{Latency: call, Habits: fake.Habits{CallsPerMachine: 1}})
		began, attached := time.Now(), 0.0
		s.each(disks, func(i int) error { return s.addPod(i, true) })
		// Refused calls that back off in step can take hours to finish, so the pace so far stands for the whole.
		s.Await(patience, "all are attached, or five times the ideal has passed", func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			attached = float64(s.attached - 1)
			return attached == disks || time.Since(began) > 5*disks/nodes*call
		})
		return figures{"times-ideal": time.Since(began).Seconds() * nodes / call.Seconds() / attached, "calls/disk": float64(s.attaches()-1) / attached}
	}, sidecar, stockTuned)
	lead(b, "one call at a time", all[stockTuned]["times-ideal"], all[sidecar]["times-ideal"], 2)
	atMost(b, all[sidecar], "times-ideal", 1.25)
	atMost(b, all[sidecar], "calls/disk", 2.2)
}

// BenchmarkSpentQuota refuses every attach, while as many disks leave the node as wait for it.
func BenchmarkSpentQuota(b *testing.B) {
	const each = 30
	all := race(b, func(b *testing.B, system string) figures {
		s := newStackOn(b, system, 1, 2*each, fake.CloudConfig{})
		s.attachAll(figures{}, each)
		s.cloud.Inject(fake.Fault{Op: fake.OpAttach, Err: mooring.ErrNodeFull})
		before := s.attaches()
		s.each(each, func(i int) error { return s.addPod(each+i, true) })
		for i := range each {
			time.Sleep(500 * time.Millisecond)
			s.Must(s.removePod(i))
		}
		time.Sleep(2 * time.Second)
		return figures{"refused": float64(s.attaches() - before)}
	}, sidecar, stockTuned)
	lead(b, "refused calls", all[stockTuned]["refused"], all[sidecar]["refused"], 2)
	atMost(b, all[sidecar], "refused", 75)
}

// BenchmarkRescueDuringABurst moves one volume off a lost node on an idle cluster, and another while 2,000 attach.
func BenchmarkRescueDuringABurst(b *testing.B) {
	const burst, nodes = 2000, 100
	s := newStackOn(b, sidecar, nodes, burst+2, fake.CloudConfig{}, "--detach-fences")
	s.cloud.StartMachine("i-lost")
	s.Must(objects.CreateNode(b.Context(), s.Client, "lost", fake.Driver))
	pods := s.Client.CoreV1().Pods(fake.Namespace)
	for i := burst; i < burst+2; i++ {
		_, err := pods.Create(b.Context(), objects.Pod("old-"+disk(i), "lost", disk(i)), metav1.CreateOptions{})
		s.Must(err)
	}
	s.awaitMountable(3)
	s.Must(s.lose("lost", disk(burst), disk(burst+1)))
	rescue := func(i int) float64 {
		began := time.Now()
		s.Must(pods.Delete(b.Context(), "old-"+disk(i), *metav1.NewDeleteOptions(0)))
		s.Must(s.addPod(i, true))
		s.Await(patience, "the volume has moved", func() bool { return slices.Contains(s.cloud.AttachedTo(disk(i)), "i-"+s.node(i)) })
		return time.Since(began).Seconds()
	}
	f := figures{"idle-s": rescue(burst)}
	s.whileFrozen(burst, func(i int) error { return s.addPod(i, true) })
	s.Await(patience, "the burst is under way", func() bool { return s.attaches() > burst/10 })
	if f["during-s"] = rescue(burst + 1); s.attaches() > burst {
		b.Error("the volume waited for the burst to end")
	}
	report(b, f)
	atMost(b, f, "during-s", f["idle-s"]+0.5)
}

// BenchmarkWideCluster has 5,000 nodes with a volume each, which renew their Leases every ten seconds.
func BenchmarkWideCluster(b *testing.B) {
	const nodes, period, rounds = 5000, 10 * time.Second, 3
	s := newStackOn(b, standalone, nodes, nodes, fake.CloudConfig{})
	s.attachAll(figures{}, nodes)
	leases := s.Client.CoordinationV1().Leases(v1.NamespaceNodeLease)
	s.each(nodes, func(i int) error {
		_, err := leases.Create(b.Context(), objects.Lease(s.node(i), time.Now(), time.Hour), metav1.CreateOptions{})
		return err
	})
	s.processes[0].Crash()
	p := s.Spawn(*mooringBinary, append(s.flags, "--mode=sidecar")...)
	p.AwaitLog("Caches are full")
	time.Sleep(period)
	before, _ := p.Usage()
	began := time.Now()
	s.each(nodes*rounds, func(i int) error {
		// Each worker takes the next number, so this spreads the renewals evenly.
		time.Sleep(time.Until(began.Add(time.Duration(i) * period / nodes)))
		renewal := `{"spec":{"renewTime":"` + time.Now().UTC().Format(metav1.RFC3339Micro) + `"}}`
		_, err := leases.Patch(b.Context(), s.node(i), types.MergePatchType, []byte(renewal), metav1.PatchOptions{})
		return err
	})
	after, settled := p.Usage()
	// If the API server fell behind, the cost is still that of so many periods.
	f := figures{"millicores": (after - before).Seconds() * 1000 / (rounds * period).Seconds(), "MiB": settled, "peak/settled": p.PeakMemory() / settled}
	report(b, f)
	atMost(b, f, "millicores", 30)
	atMost(b, f, "peak/settled", 1.3)
}
