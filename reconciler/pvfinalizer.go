package reconciler

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/patch"
)

// Mooring adds no finalizer to a PV, since a record has all that a detach needs.
// But it releases those that external-attacher left, as that program would.

const annotationMigratedTo = "pv.kubernetes.io/migrated-to"

func (c *Controller) isReleasable(pv *v1.PersistentVolume) bool {
	rolledBack := pv.Spec.CSI == nil && pv.Annotations[annotationMigratedTo] != c.config.Driver
	return slices.Contains(pv.Finalizers, c.finalizer) && (pv.DeletionTimestamp != nil || rolledBack)
}

// noteReleasable is called with the lock held.
func (c *Controller) noteReleasable(pv *v1.PersistentVolume) {
	delete(c.releasable, pv.Name)
	if c.isReleasable(pv) {
		c.releasable[pv.Name] = struct{}{}
		c.releaseSoon(pv.Name)
	}
}

// releaseSoon is called with the lock held.
func (c *Controller) releaseSoon(name string) {
	if _, releasable := c.releasable[name]; releasable && c.acting() {
		c.volumes.Add(name)
	}
}

func (c *Controller) runVolumeReleases() {
	for name, done := c.volumes.Get(); !done && c.ctx.Err() == nil; name, done = c.volumes.Get() {
		if err := c.releaseVolume(name); err != nil && !apierrors.IsNotFound(err) && c.ctx.Err() == nil {
			c.logger.Error(err, "Cannot remove external-attacher's finalizer, will retry", "persistentVolume", name)
			c.volumes.AddRateLimited(name)
		} else {
			c.volumes.Forget(name)
		}
		c.volumes.Done(name)
	}
}

func (c *Controller) releaseVolume(name string) error {
	c.mu.Lock()
	named := c.actual.Names(name)
	c.mu.Unlock()
	if named {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, apiBudget)
	defer cancel()
	pv, err := c.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if err != nil || !c.isReleasable(pv) {
		return err
	}
	rest := slices.DeleteFunc(pv.Finalizers, func(finalizer string) bool { return finalizer == c.finalizer })
	change := patch.Merge{Metadata: patch.Metadata{ResourceVersion: pv.ResourceVersion, Finalizers: &rest}}
	_, err = c.client.CoreV1().PersistentVolumes().Patch(ctx, name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{})
	return err
}
