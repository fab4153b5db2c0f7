package reconciler

import (
	"context"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// watching is the life of the feeds, which Warmup may begin before Start.
type watching struct {
	synced, stopped chan struct{}
	err             error // set before stopped closes
}

func (w *watching) wait(ctx context.Context) (synced bool, _ error) {
	select {
	case <-w.synced:
		return ctx.Err() == nil, nil
	case <-w.stopped:
		return false, w.err
	case <-ctx.Done():
		return false, nil
	}
}

// watch starts the feeds, unless an earlier call did.
func (c *Controller) watch(ctx context.Context) (began bool) {
	c.watchOnce.Do(func() {
		began = true
		go c.runFeeds(ctx)
	})
	return began
}

func (c *Controller) runFeeds(ctx context.Context) {
	defer close(c.watching.stopped)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var running sync.WaitGroup
	defer running.Wait()
	var failure sync.Once
	feeds := c.feeds()
	for _, f := range feeds {
		running.Go(func() {
			if err := f.Run(ctx); err != nil {
				failure.Do(func() { c.watching.err = fmt.Errorf("reconciler: cannot watch the cluster: %w", err) })
				stop()
			}
		})
	}
	for _, f := range feeds {
		select {
		case <-f.Synced:
		case <-ctx.Done():
			return
		}
	}
	c.liveness.Synced()
	close(c.watching.synced)
	for pause.For(ctx, c.config.Clock, c.config.DriftInterval) == nil {
		c.sweep()
	}
}

func (c *Controller) feeds() []feed.Feed {
	borrowed := c.config.Informers
	return []feed.Feed{
		source(c, borrowed.Pods, feed.Pods, "spec.nodeName!=", feed.Sink[*v1.Pod]{
			Keep: c.desired.Concerns, Trim: trimPod,
			Set:    func(pod *v1.Pod) { c.replan(c.desired.SetPod(pod)) },
			Delete: func(key types.NamespacedName, _ *v1.Pod) { c.replan(c.desired.DeletePod(key)) },
		}),
		source(c, borrowed.Claims, feed.Claims, "", feed.Sink[*v1.PersistentVolumeClaim]{
			Trim:   trimClaim,
			Set:    func(claim *v1.PersistentVolumeClaim) { c.replan(c.desired.SetClaim(claim)) },
			Delete: func(key types.NamespacedName, _ *v1.PersistentVolumeClaim) { c.replan(c.desired.DeleteClaim(key)) },
		}),
		source(c, borrowed.PersistentVolumes, feed.PersistentVolumes, "", feed.Sink[*v1.PersistentVolume]{
			Trim: feed.WithoutManagedFields[*v1.PersistentVolume], Set: c.setVolume, Delete: c.deleteVolume,
		}),
		source(c, borrowed.Nodes, feed.Nodes, "", feed.Sink[*v1.Node]{Trim: feed.TrimNode, Set: c.setNode, Delete: c.deleteNode}),
		source(c, borrowed.CSINodes, feed.CSINodes, "", feed.Sink[*storagev1.CSINode]{
			Trim: feed.WithoutManagedFields[*storagev1.CSINode], Set: c.setCSINode, Delete: c.deleteCSINode,
		}),
		source(c, borrowed.CSIDrivers, feed.CSIDrivers, feed.Named(c.config.Driver), feed.Sink[*storagev1.CSIDriver]{
			Set:    func(driver *storagev1.CSIDriver) { c.replan(c.desired.SetCSIDriver(driver)) },
			Delete: func(key types.NamespacedName, _ *storagev1.CSIDriver) { c.replan(c.desired.DeleteCSIDriver(key.Name)) },
		}),
		source(c, nil, feed.VolumeAttachments, "", feed.Sink[*storagev1.VolumeAttachment]{
			Keep: c.actual.Concerns, Trim: feed.WithoutManagedFields[*storagev1.VolumeAttachment],
			Set: c.setRecord, Delete: c.deleteRecord, Advanced: c.advanceRecords,
		}),
	}
}

func source[T feed.Object](
	c *Controller, borrowed Informer, own func(kubernetes.Interface, string, feed.Sink[T]) feed.Feed, selector string, sink feed.Sink[T],
) feed.Feed {
	sink.Lock = &c.mu
	if borrowed != nil {
		return feed.Borrow(borrowed, sink)
	}
	return own(c.client, selector, sink)
}

func trimPod(pod *v1.Pod) *v1.Pod {
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
		CreationTimestamp: pod.CreationTimestamp, DeletionTimestamp: pod.DeletionTimestamp,
	}
	pod.Spec = v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}
	if pod.DeletionTimestamp == nil {
		pod.Status = v1.PodStatus{Phase: pod.Status.Phase}
	}
	return pod
}

func trimClaim(claim *v1.PersistentVolumeClaim) *v1.PersistentVolumeClaim {
	claim.ObjectMeta = metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, OwnerReferences: claim.OwnerReferences}
	claim.Spec = v1.PersistentVolumeClaimSpec{VolumeName: claim.Spec.VolumeName}
	claim.Status = v1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase}
	return claim
}
