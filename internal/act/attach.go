package act

import (
	"cmp"
	"context"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/plan"
)

func (w *worker) attach() error {
	if err := w.prepareAttach(); err != nil {
		return err
	}
	var publishContext map[string]string
	made, err := w.call(func(ctx context.Context, a mooring.Attachment) error {
		w.Model.Read(func(s *cluster.State) { s.Actual.Reports().BeginAttach(w.job.Placement) })
		err := w.Meter.Call(ctx, "attach", func(ctx context.Context) (err error) {
			publishContext, err = w.Model.Backend.Attach(ctx, a)
			return err
		})
		w.Model.Read(func(s *cluster.State) { s.Actual.Reports().EndAttach(w.job.Placement, err, s.Now) })
		return err
	})
	if err != nil || !made {
		return w.showFailure(err)
	}
	// A restarted machine is saved only now, in case its CSINode was still its predecessor's.
	if !plan.Stores(w.main, w.step.Saved) {
		if err := w.storeRecord(); err != nil {
			return err
		}
	}
	if err := w.storeStatus(w.main, true, publishContext); err != nil {
		return err
	}
	w.logger.V(2).Info("Attached", "volume", w.job.Handle, "node", w.job.Node, "again", w.step.Background)
	if !w.step.Background {
		w.tellPods(false, "SuccessfulAttachVolume", "Attached volume "+volumeName(w.step.Attachment.Volume)+" to node "+w.job.Node)
	}
	return nil
}

func (w *worker) prepareAttach() error {
	// A retry or a repair is most often due to a machine that is going away.
	if w.main.Claimed() {
		return w.Model.RefreshNode(w.ctx, w.job.Node)
	}
	// Having seen this record, the watch has also seen every rival record made before it.
	if err := w.storeRecord(); err != nil {
		return err
	}
	w.movedAt = w.sentAt
	w.Model.Read(func(s *cluster.State) { s.Actual.Reports().Claimed(w.job.Placement) })
	return nil
}

func volumeName(v mooring.Volume) string { return cmp.Or(v.PersistentVolume, v.Handle) }
