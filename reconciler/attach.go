package reconciler

import (
	"context"
	"errors"

	"github.com/k8s-mooring/mooring"
)

func (w *worker) attach() error {
	if w.record.Claimed() {
		// A retry or a repair is most often due to a machine that is going away.
		if err := w.refreshNode(w.ctx, w.step.Node); err != nil {
			return err
		}
	} else {
		sent := w.config.Clock.Now()
		// Having seen this record, the watch has also seen every rival record made before it.
		if err := w.storeRecord(); err != nil {
			return err
		}
		w.movedAt = sent
	}

	var publishContext map[string]string
	made, err := w.call("attach", func(ctx context.Context, a mooring.Attachment) (err error) {
		w.outdateListing()
		defer w.outdateListing()
		publishContext, err = w.backend.Attach(ctx, a)
		return err
	})
	if err != nil || !made {
		return w.recordFailure(err)
	}
	// A restarted machine is saved only now, in case its CSINode was still its predecessor's.
	if !stores(w.record, w.step.saved) {
		if err := w.storeRecord(); err != nil {
			return err
		}
	}
	if err := w.storeStatus(w.record, true, publishContext); err != nil {
		return err
	}
	w.logger.V(2).Info("Attached", "volume", w.step.Handle, "node", w.step.Node)
	if w.config.Mode == Standalone {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tellPods(w.step.Placement, false, "SuccessfulAttachVolume", "Attached volume "+volumeName(w.step.Attachment.Volume)+" to node "+w.step.Node)
	}
	return nil
}

func (w *worker) outdateListing() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.actual.Touch(w.step.Placement)
}

// recordFailure shows a backend's error on the VolumeAttachment, and returns it.
func (w *worker) recordFailure(err error) error {
	if _, called := errors.AsType[backendError](err); called && w.ctx.Err() == nil {
		if failed := w.storeError(err); failed != nil && !isStale(failed) {
			w.logger.Error(failed, "Cannot save the backend's error", "volume", w.step.Handle, "node", w.step.Node)
		}
	}
	return err
}

func volumeName(v mooring.Volume) string {
	if v.PersistentVolume != "" {
		return v.PersistentVolume
	}
	return v.Handle
}
