package harness

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/objects"
)

func found[T any](h *H, object *T, err error) *T {
	h.T.Helper()
	if apierrors.IsNotFound(err) {
		return nil
	}
	h.Must(err)
	return object
}

// Node returns a Node, or nil.
func (h *H) Node(name string) *v1.Node {
	node, err := h.CoreV1().Nodes().Get(h.Ctx(), name, metav1.GetOptions{})
	return found(h, node, err)
}

// Pod returns a pod, or nil.
func (h *H) Pod(name string) *v1.Pod {
	pod, err := h.CoreV1().Pods(fake.Namespace).Get(h.Ctx(), name, metav1.GetOptions{})
	return found(h, pod, err)
}

// PV returns a PersistentVolume, or nil.
func (h *H) PV(name string) *v1.PersistentVolume {
	pv, err := h.CoreV1().PersistentVolumes().Get(h.Ctx(), name, metav1.GetOptions{})
	return found(h, pv, err)
}

// RecordName is the name of a volume's VolumeAttachment on a node.
func RecordName(handle, node string) string { return mooring.AttachmentName(fake.Driver, handle, node) }

// Record returns a volume's VolumeAttachment on a node, or nil.
func (h *H) Record(handle, node string) *storagev1.VolumeAttachment {
	va, err := h.StorageV1().VolumeAttachments().Get(h.Ctx(), RecordName(handle, node), metav1.GetOptions{})
	return found(h, va, err)
}

// Records returns every VolumeAttachment.
func (h *H) Records() []storagev1.VolumeAttachment {
	list, err := h.StorageV1().VolumeAttachments().List(h.Ctx(), metav1.ListOptions{})
	h.Must(err)
	return list.Items
}

// Request is a VolumeAttachment as the stock controller creates it, for a PV named like its handle.
func Request(handle, node string) *storagev1.VolumeAttachment {
	return objects.Request(fake.Driver, handle, node)
}

// CreateRecord stores a VolumeAttachment with its status.
func (h *H) CreateRecord(va *storagev1.VolumeAttachment) {
	h.T.Helper()
	stored, err := h.StorageV1().VolumeAttachments().Create(h.Ctx(), va, metav1.CreateOptions{})
	if h.Must(err); va.Status.Attached {
		stored.Status = va.Status
		_, err = h.StorageV1().VolumeAttachments().UpdateStatus(h.Ctx(), stored, metav1.UpdateOptions{})
		h.Must(err)
	}
}

// DeleteRecord deletes a volume's VolumeAttachment on a node.
func (h *H) DeleteRecord(handle, node string) {
	h.T.Helper()
	h.Must(h.StorageV1().VolumeAttachments().Delete(h.Ctx(), RecordName(handle, node), metav1.DeleteOptions{}))
}

// Inherit attaches a volume as the stock controller and external-attacher would have.
func (h *H) Inherit(handle, node string) {
	h.T.Helper()
	h.Must(h.Cloud().Plug(handle, h.MachineID(node)))
	h.EditPV(handle, func(pv *v1.PersistentVolume) { pv.Finalizers = append(pv.Finalizers, record.Finalizer(fake.Driver)) })
	va := Request(handle, node)
	va.Finalizers, va.Annotations = []string{record.Finalizer(fake.Driver)}, map[string]string{record.KeyNodeID: h.MachineID(node)}
	va.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"device": "/dev/" + handle}}
	h.CreateRecord(va)
	h.EditNodeStatus(node, func(n *v1.Node) {
		n.Status.VolumesAttached = append(n.Status.VolumesAttached, v1.AttachedVolume{Name: mooring.UniqueName(fake.Driver, handle)})
	})
}

// Edit changes an object, and tries again on a conflict.
func Edit[T any](h *H, read func() T, change func(T), write func(context.Context, T, metav1.UpdateOptions) (T, error)) {
	h.T.Helper()
	h.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := read()
		change(object)
		_, err := write(h.Ctx(), object, metav1.UpdateOptions{})
		return err
	}))
}

// EditNodeStatus changes a Node's status.
func (h *H) EditNodeStatus(name string, change func(*v1.Node)) {
	Edit(h, func() *v1.Node { return h.Node(name) }, change, h.CoreV1().Nodes().UpdateStatus)
}

// EditPV changes a PersistentVolume.
func (h *H) EditPV(name string, change func(*v1.PersistentVolume)) {
	Edit(h, func() *v1.PersistentVolume { return h.PV(name) }, change, h.CoreV1().PersistentVolumes().Update)
}

// EditPod changes a pod.
func (h *H) EditPod(name string, change func(*v1.Pod)) {
	Edit(h, func() *v1.Pod { return h.Pod(name) }, change, h.CoreV1().Pods(fake.Namespace).Update)
}

// EditPodStatus changes a pod's status.
func (h *H) EditPodStatus(name string, change func(*v1.Pod)) {
	Edit(h, func() *v1.Pod { return h.Pod(name) }, change, h.CoreV1().Pods(fake.Namespace).UpdateStatus)
}

// EditRecord changes a VolumeAttachment.
func (h *H) EditRecord(handle, node string, change func(*storagev1.VolumeAttachment)) {
	Edit(h, func() *storagev1.VolumeAttachment { return h.Record(handle, node) }, change, h.StorageV1().VolumeAttachments().Update)
}

// Override sets the operator's annotation on a VolumeAttachment.
func Override(client kubernetes.Interface, name, value string) error {
	change := patch.Merge{Metadata: patch.Metadata{Annotations: map[string]*string{mooring.AnnotationOverride: &value}}}
	_, err := client.StorageV1().VolumeAttachments().Patch(context.Background(), name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{})
	return err
}

// Events returns the Events with this reason.
func (h *H) Events(reason string) []eventsv1.Event {
	list, err := h.EventsV1().Events("").List(h.Ctx(), metav1.ListOptions{})
	h.Must(err)
	return slices.DeleteFunc(list.Items, func(e eventsv1.Event) bool { return e.Reason != reason })
}

// AwaitEvent returns the first Event with this reason.
func (h *H) AwaitEvent(reason string) eventsv1.Event {
	h.T.Helper()
	h.Await("there is an Event "+reason, func() bool { return len(h.Events(reason)) > 0 })
	return h.Events(reason)[0]
}

// Calls returns the Cloud's calls of one kind.
func (h *H) Calls(op fake.Op) []fake.Call {
	return slices.DeleteFunc(h.Cloud().Calls(), func(c fake.Call) bool { return c.Op != op })
}

// Advertises reports whether a Node's volumesAttached has the volume.
func (h *H) Advertises(handle, node string) bool {
	return slices.ContainsFunc(h.Node(node).Status.VolumesAttached, func(v v1.AttachedVolume) bool {
		return v.Name == mooring.UniqueName(fake.Driver, handle)
	})
}

// On returns a condition: the volume is really on these nodes and no other.
func (h *H) On(handle string, nodes ...string) func() bool {
	return func() bool { return slices.Equal(h.AttachedTo(handle), nodes) }
}

// Wait is what the Controller says that a volume waits for on a node.
func (h *H) Wait(handle, node string) reconciler.Wait {
	for _, e := range h.Controller.Explain(handle) {
		if e.Node == node {
			return e.Wait
		}
	}
	return reconciler.Wait{}
}

// AwaitReason waits until the Controller gives this reason.
func (h *H) AwaitReason(handle, node string, reason reconciler.Reason) reconciler.Wait {
	h.T.Helper()
	var wait reconciler.Wait
	if h.Cluster.Await(h.Patience, func() bool { wait = h.Wait(handle, node); return wait.Reason == reason }) != nil {
		h.T.Fatalf("%s on %s waits for %q, not for %s; %v", handle, node, wait, reason, h.Err())
	}
	return wait
}

// AwaitRuns waits until a pod runs on a node, and returns how long that took.
func (h *H) AwaitRuns(pod, node string) time.Duration {
	h.T.Helper()
	return h.Await("pod "+pod+" runs on "+node, func() bool { return h.RunsOn(pod) == node })
}

// AwaitUnknown waits until a Node is Ready=Unknown.
func (h *H) AwaitUnknown(node string) {
	h.T.Helper()
	h.Await(node+" is Unknown", func() bool { return nodes.Ready(h.Node(node)).Status == v1.ConditionUnknown })
}

// AwaitClean waits until the volume is attached nowhere and there is no VolumeAttachment.
func (h *H) AwaitClean(handle string) {
	h.T.Helper()
	h.Await("nothing is left", func() bool { return h.On(handle)() && len(h.Records()) == 0 })
}

// Spec is the PV spec of a single-node volume of the fake's driver.
func Spec(handle string) v1.PersistentVolumeSpec { return objects.Spec(fake.Driver, handle) }

// Register gives a node this node ID, or takes the driver off its CSINode if that is empty.
func (h *H) Register(node, id string) {
	h.T.Helper()
	csiNode := objects.CSINode(node, fake.Driver, id)
	if id == "" {
		csiNode.Spec.Drivers = nil
	}
	_, err := h.StorageV1().CSINodes().Update(h.Ctx(), csiNode, metav1.UpdateOptions{})
	h.Must(err)
}
