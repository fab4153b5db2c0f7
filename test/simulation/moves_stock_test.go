package simulation

import (
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/fake"
)

// The other writer does what the stock controller does, but at any moment.

func (w *world) stockCreates(r *rand.Rand) {
	handle, node := w.someVolume(r), w.someNode(r)
	w.say("the other writer asks for %s on %s", handle, node)
	w.disturb(node)
	w.requests = append(w.requests, recordName(handle, node))
	_, _ = w.cluster.StorageV1().VolumeAttachments().Create(background, &storagev1.VolumeAttachment{
		Name: recordName(handle, node),
		Spec: storagev1.VolumeAttachmentSpec{Attacher: fake.Driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &handle}},
	}, metav1.CreateOptions{})
}

func (w *world) stockDeletes(r *rand.Rand) {
	if names := w.recordNames(); len(names) > 0 {
		w.say("the other writer deletes a record")
		_ = w.cluster.StorageV1().VolumeAttachments().Delete(background, pick(r, names...), metav1.DeleteOptions{})
	}
}

func (w *world) stockOverwrites(r *rand.Rand) {
	w.overwrite(w.someNode(r), slices.DeleteFunc(slices.Clone(volumes), func(string) bool { return r.IntN(2) == 0 }))
}

func (w *world) overwrite(name string, handles []string) {
	w.nodeWrites.Lock()
	defer w.nodeWrites.Unlock()
	node, err := w.cluster.CoreV1().Nodes().Get(background, name, metav1.GetOptions{})
	if err != nil {
		return
	}
	slices.Sort(handles)
	w.say("the other writer sets volumesAttached of %s to %v", name, handles)
	node.Status.VolumesAttached = []v1.AttachedVolume{{Name: foreignEntry}}
	for _, handle := range handles {
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, v1.AttachedVolume{Name: v1.UniqueVolumeName(entryPrefix + handle)})
	}
	w.checker.locked(func() { w.checker.stockWriting = true })
	defer w.checker.locked(func() { w.checker.stockWriting = false })
	_, _ = w.cluster.CoreV1().Nodes().UpdateStatus(background, node, metav1.UpdateOptions{})
}
