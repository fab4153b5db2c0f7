package e2e

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/test/objects"
)

func BenchmarkLostZone(b *testing.B) {
	f := raceThrice(b, loseZone, sidecar)[sidecar]
	atMost(b, f, "s", 8)
	atMost(b, f, "reads/disk", 2)
}

// loseZone fails 300 pods over from 30 of 90 nodes, on a cloud that takes a second a call.
func loseZone(b *testing.B, system string) figures {
	const nodes, lost, disks = 90, 30, 300
	s := newStackOn(b, system, nodes, disks, fake.CloudConfig{Latency: time.Second}, "--detach-fences", "--failover")
	s.Must(s.removePod(disks))
	s.awaitMountable(0)
	pods, replacements := s.Client.CoreV1().Pods(fake.Namespace), map[string]*v1.Pod{}
	s.each(disks, func(i int) error {
		pod := objects.Pod(disk(i), s.node(i%lost), disk(i))
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db", Controller: new(true)}}
		_, err := pods.Create(b.Context(), pod, metav1.CreateOptions{})
		return err
	})
	for i := range disks {
		replacements[disk(i)] = objects.Pod(disk(i), s.node(lost+i%(nodes-lost)), disk(i))
	}
	s.awaitMountable(disks)
	s.catchUp()
	removed := make(chan string, disks)
	watcher := feed.Pods(s.Client, "", feed.Sink[*v1.Pod]{
		Lock: &sync.Mutex{}, Set: func(*v1.Pod) {}, Delete: func(key types.NamespacedName, _ *v1.Pod) { removed <- key.Name },
	})
	go func() { _ = watcher.Run(b.Context()) }()
	<-watcher.Synced

	reads, began := s.storageReads(), time.Now()
	s.each(lost, func(n int) error {
		var mounted []string
		for i := n; i < disks; i += lost {
			mounted = append(mounted, disk(i))
		}
		return s.lose(s.node(n), mounted...)
	})
	for replaced := range disks { // this plays the StatefulSet controller
		select {
		case name := <-removed:
			_, err := pods.Create(b.Context(), replacements[name], metav1.CreateOptions{})
			s.Must(err)
		case <-time.After(time.Minute):
			b.Fatalf("only %d pods were removed", replaced)
		}
	}
	s.awaitMountable(disks)
	f := figures{"s": time.Since(began).Seconds(), "reads/disk": (s.storageReads() - reads) / disks}
	for name, pod := range replacements {
		if on := s.cloud.AttachedTo(name); !slices.Equal(on, []string{"i-" + pod.Spec.NodeName}) {
			b.Fatalf("%s is attached to %v", name, on)
		}
	}
	s.verify(disks)
	return f
}

// storageReads is how many gets and lists of storage objects the API server has answered.
func (s *stack) storageReads() (total float64) {
	metrics, err := s.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(s.T.Context())
	s.Must(err)
	for line := range strings.Lines(string(metrics)) {
		labels, count, _ := strings.Cut(strings.TrimSpace(line), "} ")
		has := func(label string) bool { return strings.Contains(labels, label) }
		if has("apiserver_request_total{") && (has(`verb="GET"`) || has(`verb="LIST"`)) && (has(`"storage.k8s.io"`) || has(`"persistentvolume`)) {
			n, err := strconv.ParseFloat(count, 64)
			s.Must(err)
			total += n
		}
	}
	return total
}
