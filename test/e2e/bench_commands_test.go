package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/fake"
)

// BenchmarkCommands times the commands among 10,000 attachments and 30,000 pods in one namespace.
func BenchmarkCommands(b *testing.B) {
	const disks = 10_000
	s, f := newStack(b, standalone, disks, 0), figures{}
	s.attachAll(figures{}, disks)
	s.each(2*disks, func(i int) error { return s.addPod(i, false) })
	// The worst case: any of these pods could be waiting for a volume.
	f["explain-pod-all-pending-s"] = s.timeCommand(": attached, for pod", "explain", "pod/"+disk(7))
	f["status-all-pending-s"] = s.timeCommand("No volume waits", "status")

	s.each(3*disks, func(i int) error {
		name := disk(i)
		if i >= disks {
			name = fmt.Sprint("web-", i-disks)
		}
		_, err := s.Client.CoreV1().Pods(fake.Namespace).Patch(b.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
		return err
	})
	f["explain-pod-s"] = s.timeCommand(": attached, for pod", "explain", "pod/"+disk(7))
	f["explain-node-s"] = s.timeCommand(": attached, for pod", "explain", "node/"+s.node(7))
	f["status-s"] = s.timeCommand("No volume waits", "status")
	f["check-s"] = s.timeCommand("would stay in place", "check", "--driver", fake.Driver)
	report(b, f)
	atMost(b, f, "explain-pod-s", 0.8)
	atMost(b, f, "status-s", 2)
	atMost(b, f, "status-all-pending-s", 2)
}

// timeCommand returns the median of three runs, each of which must succeed and say this.
func (s *stack) timeCommand(says string, args ...string) float64 {
	args = append(args, s.Admin("admin"))
	var seconds [3]float64
	for i := range seconds {
		began := time.Now()
		p := s.Spawn(*mooringBinary, args...)
		code := p.ExitCode()
		if seconds[i] = time.Since(began).Seconds(); code != 0 || !strings.Contains(p.Log(), says) {
			s.T.Fatal(p.Log())
		}
	}
	slices.Sort(seconds[:])
	return seconds[1]
}
