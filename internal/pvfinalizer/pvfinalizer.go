// Package pvfinalizer releases the finalizers that external-attacher left on PVs, as that
// program would. Mooring adds none, since a record has all that a detach needs.
package pvfinalizer

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/internal/work"
)

// Run releases them until ctx ends.
func Run(ctx context.Context, model *cluster.Model) {
	work.OnChanges(ctx, model, work.Queue{
		Workers: 1, Failure: "Cannot remove external-attacher's finalizer from a PersistentVolume, will retry",
		Reads:  cluster.Filter{Volumes: true},
		Select: func(_ *cluster.State, c cluster.Changes) []string { return c.Volumes },
		Do:     func(ctx context.Context, name string) (time.Duration, error) { return 0, release(ctx, model, name) },
	})
}

func release(ctx context.Context, model *cluster.Model, name string) error {
	if model.Get(func(s *cluster.State) bool { return s.Actual.Names(name) }) {
		return nil
	}
	volumes, driver := model.Client.CoreV1().PersistentVolumes(), model.Policy.Driver
	pv, err := apierr.Optional(volumes.Get(ctx, name, metav1.GetOptions{}))
	if pv == nil || !cluster.IsReleasable(pv, driver) {
		return err
	}
	rest := slices.DeleteFunc(pv.Finalizers, func(finalizer string) bool { return finalizer == record.Finalizer(driver) })
	change := patch.Merge{Metadata: patch.Metadata{ResourceVersion: pv.ResourceVersion, Finalizers: &rest}}
	_, err = volumes.Patch(ctx, name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{})
	return err
}
