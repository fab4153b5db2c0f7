package e2e

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A kubelet decides at its first read of the new Node, and tries that read every 100 ms. This counts how
// often a controller is in time if it restores the entry so long after its watch has shown the Node.
func BenchmarkRestoringVolumesAttached(b *testing.B) {
	const volume, rounds = "data", 10
	onRealNode(b, func(n *realNode) {
		n.mountByHand(volume)
		n.plugin.stick(nodeUnpublish, volume)
		n.deletePod(volume)
		for _, delay := range []time.Duration{0, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond} {
			var inTime, tooLate []time.Duration
			for range rounds {
				n.kubelet.Crash()
				n.deleteNode()
				took := n.restoreOnRegistration(volume, delay).Round(time.Millisecond)
				n.awaitReconstruction()
				n.awaitHanging(nodeUnpublish, volume)
				n.awaitReports()
				if n.reportsInUse(volume) {
					inTime = append(inTime, took)
				} else {
					tooLate = append(tooLate, took)
				}
			}
			slices.Sort(inTime)
			slices.Sort(tooLate)
			b.Logf("with a delay of %s, in time: %v; too late: %v", delay, inTime, tooLate)
			b.ReportMetric(100*float64(len(inTime))/rounds, "%-in-time-after-"+delay.String())
		}
	})
	b.ReportMetric(0, "ns/op")
}

// restoreOnRegistration starts the kubelet, and returns the time from seeing its new Node to having written the entry.
func (n *realNode) restoreOnRegistration(volume string, delay time.Duration) time.Duration {
	nodes := n.Client.CoreV1().Nodes()
	list, err := nodes.List(n.T.Context(), metav1.ListOptions{})
	n.Must(err)
	changes, err := nodes.Watch(n.T.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(kubeletPatience.Seconds()))})
	n.Must(err)
	defer changes.Stop()
	n.startKubelet()
	if event := <-changes.ResultChan(); event.Type != watch.Added {
		n.T.Fatalf("the kubelet has not registered: %v", event)
	}
	seen := time.Now()
	time.Sleep(delay)
	n.setVolumesAttached(volume)
	return time.Since(seen)
}
