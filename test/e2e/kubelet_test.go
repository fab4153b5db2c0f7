package e2e

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/test/e2e/lab"
)

func (n *realNode) startMooring() *lab.Process {
	n.Apply("rbac")
	return n.Spawn(*mooringBinary, n.Kubeconfig(lab.Account), n.ServeCSI(n.cloud), "--mode=standalone")
}

func (n *realNode) isAttached(volume string) bool { return len(n.cloud.AttachedTo(volume)) > 0 }

func TestARealKubeletMountsAndUnmountsInOrder(t *testing.T) {
	onRealNode(t, func(n *realNode) {
		n.startMooring()
		n.createPod("data")
		n.awaitPublished("data")

		// The unstage is slow, so that a detach that did not wait for it would show.
		release := n.plugin.stick(nodeUnstage, "data")
		n.deletePod("data")
		n.awaitHanging(nodeUnstage, "data")
		n.awaitReports()
		release()
		n.Await(kubeletPatience, "the volume is detached", func() bool { return !n.isAttached("data") })
		want := []string{"stage /dev/data [i-real]", "publish /dev/data [i-real]", "unpublish  [i-real]", "unstage  [i-real]"}
		if got := n.plugin.seen("data"); !slices.Equal(got, want) {
			t.Fatalf("by the detach, the node plugin had seen %q, want %q", got, want)
		}
	})
}

// A kubelet that registers again may never report its old mounts, so nothing tells Mooring
// when they end. All that it can do is give them time.
func TestAStuckMountKeepsItsVolumeForAWhileAfterItsNodeIsRegisteredAgain(t *testing.T) {
	const while = 20 * time.Second
	onRealNode(t, func(n *realNode) {
		sidecar := n.startMooring()
		volumes := []string{"pod-gone-before", "pod-gone-after"}
		var releases []func()
		for _, volume := range volumes {
			n.createPod(volume)
			releases = append(releases, n.plugin.stick(nodeUnpublish, volume))
		}
		for _, volume := range volumes {
			n.awaitPublished(volume)
		}
		n.kubelet.Crash()
		n.deleteNode()
		n.deletePod("pod-gone-before")
		stayAttached := func(period time.Duration) {
			n.Holds(period, "both volumes are attached", func() bool { return n.isAttached(volumes[0]) && n.isAttached(volumes[1]) })
		}
		stayAttached(time.Second)

		// Mooring is made to lose the race to restore volumesAttached, which is the worse case.
		sidecar.Send(syscall.SIGSTOP)
		n.startKubelet()
		n.awaitReconstruction()
		sidecar.Send(syscall.SIGCONT)
		n.deletePod("pod-gone-after")
		stayAttached(while)

		for i, volume := range volumes {
			n.awaitHanging(nodeUnpublish, volume)
			releases[i]()
		}
		n.Await(kubeletPatience, "both volumes are detached", func() bool { return !slices.ContainsFunc(volumes, n.isAttached) })
	})
}
