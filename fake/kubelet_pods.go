package fake

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/pods"
)

const (
	mountRetry    = 500 * time.Millisecond
	maxMountRetry = 2 * time.Minute
)

// podState is what a kubelet remembers of a pod until it reboots.
type podState struct {
	volumes  []v1.UniqueVolumeName
	resolved bool
	started  bool
	stopAt   time.Time
	// wroteOn is the version of the pod that the kubelet last changed. While the view has it, the view is behind.
	wroteOn string
}

// sync is one pass of the volume handshake: report in use, then mount; unmount, then report.
func (k *kubelet) sync() {
	node := k.ownNode()
	if !k.online() || node == nil {
		return
	}
	if at := k.reconstructAt; !at.IsZero() && time.Now().Before(at) {
		k.setAlarm(k.name, at)
		return
	} else if !at.IsZero() {
		k.reconstruct(node)
	}
	needed := map[v1.UniqueVolumeName]struct{}{}
	var starting, stopped []*v1.Pod
	present := map[types.UID]bool{}
	for _, pod := range k.view.podsOf(k.name) {
		present[pod.UID] = true
		state := k.stateOf(pod)
		if k.hasStopped(pod, state) {
			stopped = append(stopped, pod)
			continue
		}
		for _, name := range state.volumes {
			needed[name] = struct{}{}
		}
		if state.resolved && pod.DeletionTimestamp == nil && (!state.started || !isReady(pod)) {
			starting = append(starting, pod)
		}
	}
	maps.DeleteFunc(k.podsByUID, func(uid types.UID, _ *podState) bool { return !present[uid] })

	for name := range k.mounts {
		if _, stays := needed[name]; !stays && !k.unmountsStuck {
			k.Cloud().unmount(k.routeOf(name))
			delete(k.mounts, name)
		}
	}
	for _, pod := range stopped {
		k.finish(pod, needed)
	}
	for name, reported := range k.mounts {
		if reported {
			needed[name] = struct{}{}
		}
	}
	k.report(node, slices.Sorted(maps.Keys(needed)))
	for _, pod := range starting {
		k.start(pod, node)
	}
}

func (k *kubelet) mountedNames() []v1.UniqueVolumeName { return slices.Sorted(maps.Keys(k.mounts)) }

func (k *kubelet) routeOf(name v1.UniqueVolumeName) route {
	_, handle, _ := mooring.ParseUniqueName(name)
	return route{handle, k.machine}
}

// stateOf finds the pod's volumes. Those of other drivers mount at once.
func (k *kubelet) stateOf(pod *v1.Pod) *podState {
	state := k.podsByUID[pod.UID]
	if state == nil {
		state = &podState{}
		k.podsByUID[pod.UID] = state
	}
	if state.resolved || pods.Finished(pod) {
		return state
	}
	state.volumes = nil
	translator, _ := k.backend.(mooring.Translator)
	for claim := range pods.Claims(pod) {
		pv, _ := boundVolume(k.ctx, k.Cluster, pod.Namespace, claim)
		if pv == nil {
			k.setAlarm(k.name, time.Now().Add(2*time.Second))
			return state
		}
		if volume, ok := mooring.VolumeOf(pv, translator); ok && volume.Driver == k.config.Driver {
			state.volumes = append(state.volumes, mooring.UniqueName(volume.Driver, volume.Handle))
		}
	}
	state.resolved = true
	return state
}

func (k *kubelet) hasStopped(pod *v1.Pod, state *podState) bool {
	if pods.Finished(pod) || pod.DeletionTimestamp == nil {
		return pods.Finished(pod)
	}
	if state.stopAt.IsZero() {
		state.stopAt = time.Now().Add(k.config.StopTime)
	}
	if pod.DeletionTimestamp.Time.Before(state.stopAt) {
		state.stopAt = pod.DeletionTimestamp.Time
	}
	if state.started && time.Now().Before(state.stopAt) {
		k.setAlarm(k.name, state.stopAt)
		return false
	}
	return true
}

// finish removes a deleted pod once its volumes are unmounted, and until then reports it stopped.
func (k *kubelet) finish(pod *v1.Pod, needed map[v1.UniqueVolumeName]struct{}) {
	stuck := slices.ContainsFunc(k.podsByUID[pod.UID].volumes, func(name v1.UniqueVolumeName) bool {
		_, mounted := k.mounts[name]
		_, shared := needed[name]
		return mounted && !shared
	})
	switch {
	case pod.DeletionTimestamp == nil:
	case !stuck:
		k.writeOnce(pod, func() error { return k.removePod(pod) })
	case !pods.Finished(pod):
		k.writeOnce(pod, func() error { return k.setPodStatus(pod, stoppedStatus(v1.PodFailed)) })
	}
}

func (k *kubelet) writeOnce(pod *v1.Pod, write func() error) {
	state := k.podsByUID[pod.UID]
	if state.wroteOn == pod.ResourceVersion {
		return
	}
	if err := write(); err == nil || apierrors.IsNotFound(err) {
		state.wroteOn = pod.ResourceVersion
	} else {
		k.retrySoon()
	}
}

func (k *kubelet) start(pod *v1.Pod, node *v1.Node) {
	state := k.podsByUID[pod.UID]
	if !state.started && slices.ContainsFunc(state.volumes, func(name v1.UniqueVolumeName) bool { return !k.mount(name, node) }) {
		return
	}
	state.started = true
	status := v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, v1.ContainerStatus{
			Name: container.Name, Ready: true, State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: k.stamp()}},
		})
	}
	k.writeOnce(pod, func() error { return k.setPodStatus(pod, status) })
}

// mount goes on only once the volume is reported in use, listed as attached on a
// live read of the Node, and attached by a VolumeAttachment that is not being deleted.
func (k *kubelet) mount(name v1.UniqueVolumeName, cached *v1.Node) bool {
	invited := func(node *v1.Node) bool {
		return node.UID == k.nodeUID && slices.Contains(node.Status.VolumesInUse, name) &&
			slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
	}
	if !invited(cached) {
		return false
	}
	if live, err := k.CoreV1().Nodes().Get(k.ctx, k.name, metav1.GetOptions{}); err != nil || !invited(live) {
		k.retrySoon()
		return false
	}
	r := k.routeOf(name)
	va, err := k.StorageV1().VolumeAttachments().Get(k.ctx, mooring.AttachmentName(k.config.Driver, r.handle, k.name), metav1.GetOptions{})
	_, mounted := k.mounts[name] // even a dead mount is reused, as by a real kubelet
	if err != nil || !va.Status.Attached || va.DeletionTimestamp != nil || !mounted && !k.Cloud().mount(r) {
		k.mountFailures++
		k.setAlarm(k.name, time.Now().Add(pause.Backoff(k.mountFailures, mountRetry, maxMountRetry)))
		return false
	}
	k.mounts[name], k.mountFailures = k.mounts[name] || !mounted, 0
	return true
}

func stoppedStatus(phase v1.PodPhase) v1.PodStatus {
	return v1.PodStatus{Phase: phase, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}}
}

func (c *Cluster) setPodStatus(pod *v1.Pod, status v1.PodStatus) error {
	pod = clone(pod)
	pod.Status = status
	_, err := c.CoreV1().Pods(pod.Namespace).UpdateStatus(c.ctx, pod, metav1.UpdateOptions{})
	return err
}

// removePod deletes a pod with no grace.
func (c *Cluster) removePod(pod *v1.Pod) error { return c.deletePod(pod, new(int64)) }

func (c *Cluster) deletePod(pod *v1.Pod, grace *int64) error {
	return c.CoreV1().Pods(pod.Namespace).Delete(c.ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID},
	})
}

// boundVolume reads the PV behind a claim from the API server. It is nil while the claim is not bound.
func boundVolume(ctx context.Context, client *Cluster, namespace, claimName string) (*v1.PersistentVolume, error) {
	claim, err := client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, claimName, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	pv, err := client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return pv, nil
}
