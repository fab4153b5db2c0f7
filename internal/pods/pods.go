// Package pods holds the rules about pods that several packages share.
package pods

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/internal/alarm"
)

// Finished reports whether the pod's phase is final.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Terminated reports whether the pod has let go of its volumes for good. The
// status reason never counts: a pod left Running by a shutdown restarts in place.
func Terminated(pod *v1.Pod) bool {
	if Finished(pod) {
		return true
	}
	mayRun := func(c v1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil }
	return pod.DeletionTimestamp != nil &&
		!slices.ContainsFunc(pod.Status.InitContainerStatuses, mayRun) &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, mayRun) &&
		!slices.ContainsFunc(pod.Status.EphemeralContainerStatuses, mayRun)
}

// Deadline is when the grace period of a pod that is seen now ends, or zero if it is not being deleted.
// That is its deletionTimestamp, unless the API server's clock is so far ahead that the whole grace is sooner.
func Deadline(pod *v1.Pod, now time.Time) time.Time {
	if pod.DeletionTimestamp == nil {
		return time.Time{}
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		return alarm.Sooner(pod.DeletionTimestamp.Time, now.Add(time.Duration(*grace)*time.Second))
	}
	return pod.DeletionTimestamp.Time
}

// LastStart is when a container of the pod last started, by its node's clock, or else when it was given its node.
func LastStart(pod *v1.Pod) time.Time {
	last := pod.CreationTimestamp.Time
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionTrue {
			last = alarm.Later(last, condition.LastTransitionTime.Time)
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, state := range []v1.ContainerState{status.State, status.LastTerminationState} {
			if state.Running != nil {
				last = alarm.Later(last, state.Running.StartedAt.Time)
			} else if state.Terminated != nil {
				last = alarm.Later(last, state.Terminated.StartedAt.Time)
			}
		}
	}
	return last
}

// ClaimName returns the claim behind one of the pod's volumes, or "".
func ClaimName(pod *v1.Pod, volume *v1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return pod.Name + "-" + volume.Name
	default:
		return ""
	}
}

// Claims yields the name of each claim that the pod uses, with its volume.
func Claims(pod *v1.Pod) iter.Seq2[string, *v1.Volume] {
	return func(yield func(string, *v1.Volume) bool) {
		for i := range pod.Spec.Volumes {
			volume := &pod.Spec.Volumes[i]
			if name := ClaimName(pod, volume); name != "" && !yield(name, volume) {
				return
			}
		}
	}
}

// NodeLocal reports whether a volume lives and dies with its node.
func NodeLocal(v *v1.Volume) bool {
	return v.EmptyDir != nil || v.HostPath != nil || v.ConfigMap != nil || v.Secret != nil ||
		v.Projected != nil || v.DownwardAPI != nil || v.Image != nil
}

// OwnedByDaemonSet reports whether the pod belongs on its node whatever happens to it.
func OwnedByDaemonSet(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// Mirror reports whether the pod only mirrors a kubelet's static pod.
func Mirror(pod *v1.Pod) bool {
	_, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]
	return mirror
}

// Selector is the field selector for one node's pods.
func Selector(node string) string { return fields.OneTermEqualSelector("spec.nodeName", node).String() }

// On reads a node's pods from the API server.
func On(ctx context.Context, client kubernetes.Interface, node string) ([]v1.Pod, error) {
	list, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: Selector(node)})
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	return list.Items, nil
}
