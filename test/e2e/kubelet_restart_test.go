package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
)

// These tests pin down what a restarted kubelet puts in volumesInUse, which Mooring's safety
// rests on. Mooring does not run: the test is the attacher.

// entryFate is what becomes of a volume's entry in volumesAttached while the kubelet is down.
type entryFate string

const (
	entryKept    entryFate = "kept"
	entryMissing entryFate = "missing"
	// entryLate is missing, and put back once the kubelet has read its Node.
	entryLate entryFate = "late"
)

// podEnd is when a volume's pod is deleted.
type podEnd string

const (
	// beforeStop leaves the first kubelet time to get stuck in the unmount.
	beforeStop   podEnd = "before-stop"
	whileDown    podEnd = "while-down"
	afterRestart podEnd = "after-restart"
)

type restartCase struct {
	entry entryFate
	pod   podEnd
	stuck nodeVerb
	// reported is whether volumesInUse has the volume while its unmount is stuck.
	reported bool
}

func (c restartCase) volume() string { return fmt.Sprintf("%s-%s-%s", c.entry, c.pod, c.stuck) }

// forgotten is true if no pod's folder is left to name the volume. The new kubelet then knows nothing of it, staged though it is.
func (c restartCase) forgotten() bool { return c.pod == beforeStop && c.stuck == nodeUnstage }

func TestARestartedKubeletReportsAStuckMountOnlyIfItFindsItInVolumesAttached(t *testing.T) {
	onRealNode(t, func(n *realNode) {
		n.checkRestart(func() {}, []restartCase{
			{entryKept, beforeStop, nodeUnpublish, true},
			{entryKept, beforeStop, nodeUnstage, false},
			{entryKept, whileDown, nodeUnpublish, true},
			{entryKept, whileDown, nodeUnstage, true},
			{entryKept, afterRestart, nodeUnpublish, true},
			{entryKept, afterRestart, nodeUnstage, true},
			{entryMissing, whileDown, nodeUnpublish, false},
			{entryMissing, whileDown, nodeUnstage, false},
			{entryMissing, afterRestart, nodeUnpublish, false},
			{entryMissing, afterRestart, nodeUnstage, false},
			{entryLate, whileDown, nodeUnpublish, false},
			{entryLate, afterRestart, nodeUnpublish, false},
		})
	})
}

func TestAKubeletThatRegistersAgainDoesNotReportAStuckMount(t *testing.T) {
	onRealNode(t, func(n *realNode) {
		var cases []restartCase
		for _, entry := range []entryFate{entryMissing, entryLate} {
			for _, pod := range []podEnd{whileDown, afterRestart} {
				cases = append(cases, restartCase{entry, pod, nodeUnpublish, false}, restartCase{entry, pod, nodeUnstage, false})
			}
		}
		n.checkRestart(n.deleteNode, cases)
	})
}

// checkRestart takes all the cases through one restart, each with a volume of its own.
func (n *realNode) checkRestart(meanwhile func(), cases []restartCase) {
	withEntry := func(fates ...entryFate) (volumes []string) {
		for _, c := range cases {
			if slices.Contains(fates, c.entry) {
				volumes = append(volumes, c.volume())
			}
		}
		return volumes
	}
	withPod := func(end podEnd, do func(restartCase)) {
		for _, c := range cases {
			if c.pod == end {
				do(c)
			}
		}
	}
	deletePod := func(c restartCase) { n.deletePod(c.volume()) }

	n.mountByHand(withEntry(entryKept, entryMissing, entryLate)...)
	for _, c := range cases {
		n.plugin.stick(c.stuck, c.volume())
	}
	withPod(beforeStop, deletePod)
	withPod(beforeStop, func(c restartCase) { n.awaitHanging(c.stuck, c.volume()) })

	n.kubelet.Crash()
	n.setVolumesAttached(withEntry(entryKept)...)
	meanwhile()
	withPod(whileDown, deletePod)
	n.startKubelet()
	n.awaitReconstruction()
	n.setVolumesAttached(withEntry(entryKept, entryLate)...)

	n.awaitReports()
	withPod(afterRestart, func(c restartCase) {
		n.Await(kubeletPatience, c.volume()+" is reported while its pod wants it", func() bool { return n.reportsInUse(c.volume()) })
	})
	withPod(afterRestart, deletePod)
	for _, c := range cases {
		if !c.forgotten() {
			n.awaitHanging(c.stuck, c.volume())
		}
	}
	n.awaitReports()
	for _, c := range cases {
		if got := n.reportsInUse(c.volume()); got != c.reported {
			n.T.Errorf("%s: in volumesInUse is %t, want %t", c.volume(), got, c.reported)
		}
		if c.forgotten() && n.plugin.hangsIn(c.stuck, c.volume()) {
			n.T.Errorf("%s: the new kubelet has taken up the unstage", c.volume())
		}
	}
}

// mountByHand creates a pod for each volume, and writes what an attacher would.
func (n *realNode) mountByHand(volumes ...string) {
	attachments := n.Client.StorageV1().VolumeAttachments()
	for _, volume := range volumes {
		n.createPod(volume)
		attachment, err := attachments.Create(n.T.Context(), &storagev1.VolumeAttachment{
			Name: mooring.AttachmentName(fake.Driver, volume, realNodeName),
			Spec: storagev1.VolumeAttachmentSpec{Attacher: fake.Driver, NodeName: realNodeName, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
		}, metav1.CreateOptions{})
		n.Must(err)
		attachment.Status.Attached = true
		_, err = attachments.UpdateStatus(n.T.Context(), attachment, metav1.UpdateOptions{})
		n.Must(err)
	}
	n.setVolumesAttached(volumes...)
	for _, volume := range volumes {
		n.awaitPublished(volume)
	}
}

func (n *realNode) setVolumesAttached(volumes ...string) {
	var entries []v1.AttachedVolume
	for _, volume := range volumes {
		entries = append(entries, v1.AttachedVolume{Name: mooring.UniqueName(fake.Driver, volume)})
	}
	list, err := json.Marshal(entries)
	n.Must(err)
	patch := fmt.Appendf(nil, `{"status": {"volumesAttached": %s}}`, list)
	_, err = n.Client.CoreV1().Nodes().Patch(n.T.Context(), realNodeName, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	n.Must(err)
}
