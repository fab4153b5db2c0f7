package cluster

import (
	"errors"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/record"
)

var errNoVersions = errors.New("the client gives objects no resourceVersion, as client-go's fake clientset does; " +
	"test with github.com/k8s-mooring/mooring/fake, which also honours finalizers and conflicts")

// feeds routes each kind of object to the caches. Every Set and Delete runs with the lock held.
func (m *Model) feeds() []feed.Feed {
	s, borrowed := &m.state, m.informers
	changed := func(placements []mooring.Placement) { m.publish(Changes{Placements: placements}) }
	return []feed.Feed{
		m.source(borrowed.Pods, feed.Pods, "spec.nodeName!=", feed.Sink[*v1.Pod]{
			Keep: s.Desired.Concerns, Trim: trimPod, Set: m.setPod, Delete: m.deletePod,
		}),
		m.source(borrowed.Claims, feed.Claims, "", feed.Sink[*v1.PersistentVolumeClaim]{
			Trim:   feed.WithoutManagedFields[*v1.PersistentVolumeClaim],
			Set:    func(claim *v1.PersistentVolumeClaim) { changed(s.Desired.SetClaim(claim)) },
			Delete: func(key types.NamespacedName, _ *v1.PersistentVolumeClaim) { changed(s.Desired.DeleteClaim(key)) },
		}),
		m.source(borrowed.PersistentVolumes, feed.PersistentVolumes, "", feed.Sink[*v1.PersistentVolume]{
			Trim: feed.WithoutManagedFields[*v1.PersistentVolume], Set: m.setVolume, Delete: m.deleteVolume,
		}),
		m.source(borrowed.Nodes, feed.Nodes, "", feed.Sink[*v1.Node]{Trim: feed.TrimNode, Set: m.setNode, Delete: m.deleteNode}),
		m.source(borrowed.CSINodes, feed.CSINodes, "", feed.Sink[*storagev1.CSINode]{
			Trim: feed.WithoutManagedFields[*storagev1.CSINode],
			Set: func(node *storagev1.CSINode) {
				s.Actual.SetCSINode(node, s.Now)
				m.publish(Changes{CSINodes: []string{node.Name}})
			},
			Delete: func(key types.NamespacedName, _ *storagev1.CSINode) { s.Actual.DeleteCSINode(key.Name, s.Now) },
		}),
		m.source(borrowed.CSIDrivers, feed.CSIDrivers, feed.Named(m.Policy.Driver), feed.Sink[*storagev1.CSIDriver]{
			Set: func(driver *storagev1.CSIDriver) { m.settingsChanged(s.Desired.SetCSIDriver(driver)) },
			Delete: func(key types.NamespacedName, _ *storagev1.CSIDriver) {
				m.settingsChanged(s.Desired.DeleteCSIDriver(key.Name))
			},
		}),
		m.source(nil, feed.StorageClasses, "", feed.Sink[*storagev1.StorageClass]{
			Set: func(class *storagev1.StorageClass) { m.settingsChanged(s.Desired.SetStorageClass(class)) },
			Delete: func(key types.NamespacedName, _ *storagev1.StorageClass) {
				m.settingsChanged(s.Desired.DeleteStorageClass(key.Name))
			},
		}),
		m.source(nil, feed.NodeLeases, "", feed.Sink[*coordinationv1.Lease]{
			Trim:   feed.WithoutManagedFields[*coordinationv1.Lease],
			Set:    func(lease *coordinationv1.Lease) { s.Actual.SetLease(lease, s.Now) },
			Delete: func(types.NamespacedName, *coordinationv1.Lease) {},
		}),
		// These are never borrowed, since the order of their events is what keeps two leaders apart.
		m.source(nil, feed.VolumeAttachments, "", feed.Sink[*storagev1.VolumeAttachment]{
			Keep: s.Actual.Concerns, Trim: feed.WithoutManagedFields[*storagev1.VolumeAttachment],
			Set: m.setRecord, Delete: m.deleteRecord, Advanced: m.advanceRecords,
		}),
	}
}

func (m *Model) source[T feed.Object](borrowed feed.Informer, own func(kubernetes.Interface, string, feed.Sink[T]) feed.Feed, selector string, sink feed.Sink[T]) feed.Feed {
	set := sink.Set
	sink.Lock, sink.Set = locker{m}, func(object T) {
		// Without versions no write has a precondition, and none can be waited for.
		if object.GetResourceVersion() == "" {
			m.fail(errNoVersions)
			return
		}
		set(object)
	}
	if borrowed != nil {
		return feed.Borrow(borrowed, sink)
	}
	return own(m.Client, selector, sink)
}

func (m *Model) setPod(pod *v1.Pod) {
	m.publish(Changes{Placements: m.state.Desired.SetPod(pod, m.state.Now), Pods: []Pod{{pod.Spec.NodeName, pod.UID}}})
}

func (m *Model) deletePod(key types.NamespacedName, final *v1.Pod) {
	c := Changes{Placements: m.state.Desired.DeletePod(key, m.state.Now)}
	if final != nil {
		c.Pods = []Pod{{final.Spec.NodeName, final.UID}}
	}
	m.publish(c)
}

func trimPod(pod *v1.Pod) *v1.Pod {
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
	}
	pod.Spec = v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}
	return pod
}

const annotationMigratedTo = "pv.kubernetes.io/migrated-to"

// IsReleasable reports whether external-attacher would take its finalizer off a PV that no record names.
func IsReleasable(pv *v1.PersistentVolume, driver string) bool {
	rolledBack := pv.Spec.CSI == nil && pv.Annotations[annotationMigratedTo] != driver
	return (pv.DeletionTimestamp != nil || rolledBack) && slices.Contains(pv.Finalizers, record.Finalizer(driver))
}

func (m *Model) setVolume(pv *v1.PersistentVolume) {
	s := &m.state
	c := Changes{Retries: append(s.Desired.SetPersistentVolume(pv), s.Actual.SetPersistentVolume(pv)...)}
	if delete(s.Releasable, pv.Name); IsReleasable(pv, m.Policy.Driver) {
		s.Releasable[pv.Name], c.Volumes = struct{}{}, []string{pv.Name}
	}
	m.publish(c)
}

func (m *Model) deleteVolume(key types.NamespacedName, _ *v1.PersistentVolume) {
	s := &m.state
	delete(s.Releasable, key.Name)
	m.publish(Changes{Placements: append(s.Desired.DeletePersistentVolume(key.Name), s.Actual.DeletePersistentVolume(key.Name)...)})
}

// settingsChanged gives each volume that has no node in the list the nodes that have a record of it.
func (m *Model) settingsChanged(placements []mooring.Placement) {
	var c Changes
	for _, p := range placements {
		if p.Node != "" {
			c.Placements = append(c.Placements, p)
			continue
		}
		for node := range m.state.Actual.Nodes(p.Handle) {
			c.Placements = append(c.Placements, mooring.Placement{Handle: p.Handle, Node: node})
		}
	}
	m.publish(c)
}

func (m *Model) setNode(node *v1.Node) {
	s := &m.state
	m.publish(Changes{Placements: append(s.Desired.SetNode(node), s.Actual.SetNode(node, s.Now)...), Nodes: []string{node.Name}})
	m.wake(mooring.Placement{Node: node.Name})
}

func (m *Model) deleteNode(key types.NamespacedName, final *v1.Node) {
	m.state.Desired.DeleteNode(key.Name)
	m.state.Actual.DeleteNode(key.Name, final, m.state.Now)
	m.wake(mooring.Placement{Node: key.Name})
}

func (m *Model) setRecord(va *storagev1.VolumeAttachment) {
	actual := m.state.Actual
	before := actual.Record(va.Name)
	m.recordChanged(before, actual.SetVolumeAttachment(va, m.state.Now), actual.Record(va.Name))
}

func (m *Model) deleteRecord(key types.NamespacedName, _ *storagev1.VolumeAttachment) {
	before := m.state.Actual.Record(key.Name)
	m.recordChanged(before, m.state.Actual.DeleteVolumeAttachment(key.Name), nil)
}

func (m *Model) recordChanged(before *actualstate.Record, changed []mooring.Placement, after *actualstate.Record) {
	m.state.noteMotion(before, after)
	c := Changes{Placements: changed}
	if before != nil {
		if _, releasable := m.state.Releasable[before.PersistentVolume]; releasable && after == nil {
			c.Volumes = []string{before.PersistentVolume}
		}
		if after != nil && before.Override != after.Override {
			c.Retries = []mooring.Placement{after.Placement}
		}
		// Its volumesAttached entry is under a handle that the record could not name.
		if before.Kind == actualstate.Unidentified && after == nil {
			c.Machines = []string{before.Node}
		}
	}
	m.publish(c)
	for _, p := range changed {
		m.wake(p)
	}
}

func (m *Model) advanceRecords(version string, listed bool) {
	if m.state.RecordVersion = version; listed {
		for p := range m.awaiting.Keys() {
			m.wake(p)
		}
	}
}
