package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/reconciler"
)

// loop reads the whole cluster before each write, so each decision rests on live reads. That is what makes
// it short and safe, and also slow. It assumes one leader, nobody else who touches its VolumeAttachments, no secrets,
// and node IDs that never change.
type loop struct {
	client  kubernetes.Interface
	backend mooring.Backend
	policy  reconciler.Policy
	desired *desiredstate.Cache
	actual  *actualstate.Cache
	// forget has, for each object of the last reading, how to take it out of the caches.
	forget map[types.UID]func()
}

func newLoop(client kubernetes.Interface, backend mooring.Backend, driver string) *loop {
	policy := reconciler.Policy{Driver: driver, Mode: reconciler.Standalone, DetachFences: backend.DetachFences}
	return &loop{client: client, backend: backend, policy: policy, desired: desiredstate.New(driver, nil), actual: actualstate.New(driver, nil)}
}

func (l *loop) run(ctx context.Context) error {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		handles, err := l.observe(ctx)
		for _, handle := range handles {
			steps := reconciler.Decide(l.desired, l.actual, l.policy, handle, time.Now())
			// One step at a time for a volume: the next is decided on a new reading.
			if i := slices.IndexFunc(steps, l.hasWork); i >= 0 {
				err = errors.Join(err, l.carryOut(ctx, steps[i]))
			}
		}
		if err != nil {
			log.Println("will retry:", err)
		}
	}
	return nil
}

// observe brings the caches up to date, and returns the volumes to decide.
func (l *loop) observe(ctx context.Context) (handles []string, _ error) {
	core, storage, all, now := l.client.CoreV1(), l.client.StorageV1(), metav1.ListOptions{}, time.Now()
	// Records come before Nodes: a kubelet reports a volume in use and then reads its record, so one of us sees the other.
	records, err1 := storage.VolumeAttachments().List(ctx, all)
	pods, err2 := core.Pods("").List(ctx, all)
	claims, err3 := core.PersistentVolumeClaims("").List(ctx, all)
	volumes, err4 := core.PersistentVolumes().List(ctx, all)
	nodes, err5 := core.Nodes().List(ctx, all)
	csiNodes, err6 := storage.CSINodes().List(ctx, all)
	leases, err7 := l.client.CoordinationV1().Leases(v1.NamespaceNodeLease).List(ctx, all)
	classes, err8 := storage.StorageClasses().List(ctx, all) // a volume whose class is missing is never fenced
	if err := errors.Join(err1, err2, err3, err4, err5, err6, err7, err8); err != nil {
		return nil, err // to a cache that lacks anything, a running pod may look absent
	}
	gone, sets := l.forget, []func(){}
	l.forget = map[types.UID]func(){}
	see := func(object metav1.Object, set func(), forget func(key types.NamespacedName)) {
		delete(gone, object.GetUID())
		sets = append(sets, set)
		l.forget[object.GetUID()] = func() { forget(types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}) }
	}
	for _, o := range volumes.Items {
		see(&o, func() { l.desired.SetPersistentVolume(&o); l.actual.SetPersistentVolume(&o) },
			func(types.NamespacedName) {
				l.desired.DeletePersistentVolume(o.Name)
				l.actual.DeletePersistentVolume(o.Name)
			})
	}
	for _, o := range classes.Items {
		see(&o, func() { l.desired.SetStorageClass(&o) }, func(types.NamespacedName) { l.desired.DeleteStorageClass(o.Name) })
	}
	for _, o := range claims.Items {
		see(&o, func() { l.desired.SetClaim(&o) }, func(key types.NamespacedName) { l.desired.DeleteClaim(key) })
	}
	for _, o := range pods.Items {
		see(&o, func() { l.desired.SetPod(&o, now) }, func(key types.NamespacedName) { l.desired.DeletePod(key, time.Now()) })
	}
	for _, o := range nodes.Items {
		see(&o, func() { l.desired.SetNode(&o); l.actual.SetNode(&o, now) },
			func(types.NamespacedName) { l.desired.DeleteNode(o.Name); l.actual.DeleteNode(o.Name, &o, time.Now()) })
	}
	for _, o := range csiNodes.Items {
		see(&o, func() { l.actual.SetCSINode(&o, now) }, func(types.NamespacedName) { l.actual.DeleteCSINode(o.Name, time.Now()) })
	}
	for _, o := range records.Items {
		see(&o, func() { l.actual.SetVolumeAttachment(&o, now) }, func(types.NamespacedName) { l.actual.DeleteVolumeAttachment(o.Name) })
	}
	for _, forget := range gone {
		forget()
	}
	for _, set := range sets {
		set()
	}
	for _, o := range leases.Items {
		l.actual.SetLease(&o, time.Now())
	}
	l.actual.Advance(time.Now())
	for _, p := range slices.AppendSeq(slices.Collect(l.desired.Placements()), l.actual.Placements()) {
		handles = append(handles, p.Handle)
	}
	slices.Sort(handles)
	return slices.Compact(handles), nil
}

func (l *loop) hasWork(step reconciler.Step) bool {
	return step.Action != reconciler.None || reconciler.NodePatch(l.desired, l.actual, l.policy, step.Node, time.Now()) != nil
}

// carryOut makes the next write or call of a step. The rest follow from later decisions.
func (l *loop) carryOut(ctx context.Context, step reconciler.Step) (err error) {
	records, now := l.client.StorageV1().VolumeAttachments(), time.Now()
	wanted := step.VolumeAttachment()
	stored := l.actual.Record(wanted.Name)
	if step.Action == reconciler.Detach && step.Attachment.Force && stored.Deleting {
		l.actual.AddDeadMount(step.Placement, now)
	}
	// The Node's volumesAttached and dead mounts come first, so that no mount begins under a detach.
	if change := reconciler.NodePatch(l.desired, l.actual, l.policy, step.Node, now); change != nil {
		_, err = l.client.CoreV1().Nodes().Patch(ctx, step.Node, types.MergePatchType, change, metav1.PatchOptions{}, "status")
		return err
	}
	switch {
	case step.Action == reconciler.Discard:
		return records.Delete(ctx, step.Request, metav1.DeleteOptions{})
	case step.Action == reconciler.Detach && !stored.Deleting:
		return records.Delete(ctx, wanted.Name, metav1.DeleteOptions{}) // the finalizer holds it
	case stored == nil:
		_, err = records.Create(ctx, wanted, metav1.CreateOptions{})
		return err
	}
	va, err := records.Get(ctx, wanted.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	status := va.Status
	switch va.Annotations, va.Finalizers = wanted.Annotations, wanted.Finalizers; step.Action {
	case reconciler.Record:
		status.Attached = step.Attached
	case reconciler.Attach:
		status.AttachmentMetadata, err = l.backend.Attach(ctx, step.Attachment)
		status.Attached = true
	case reconciler.Detach:
		if step.Waiver == "" {
			err = l.backend.Detach(ctx, step.Attachment)
		}
		l.actual.Release(step.Placement)
		va.Finalizers = nil
	case reconciler.Replace: // it is wanted again in the middle of its detach; the Controller would bridge this gap with a second record
		va.Finalizers = nil
	}
	if err == nil {
		va, err = records.Update(ctx, va, metav1.UpdateOptions{})
	}
	if err == nil && va.DeletionTimestamp == nil {
		va.Status = status
		_, err = records.UpdateStatus(ctx, va, metav1.UpdateOptions{})
	}
	return err
}
