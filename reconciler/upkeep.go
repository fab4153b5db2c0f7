package reconciler

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/keys"
)

// upkeep carries out a Record step.
func (w *worker) upkeep() error {
	if before := w.record; before == nil || !stores(before, w.step.saved) || w.step.ClearOverride {
		if err := w.storeRecord(); err != nil {
			return err
		}
		if w.step.ClearOverride {
			w.mu.Lock()
			w.tell(eventsink.Event{
				About: eventsink.VolumeAttachment(before.Name, before.UID), Warning: true, Reason: "OverrideRemoved", Action: string(Record),
				Note: "Removed " + mooring.AnnotationOverride + ": node " + w.step.Node + " is Live and the volume is wanted there",
			})
			w.mu.Unlock()
		}
	}
	if w.step.Unconfirm {
		w.logger.Info("The attachment is no longer certain", "volume", w.step.Handle, "node", w.step.Node)
		if err := w.storeStatus(w.record, false, nil); err != nil {
			return err
		}
	}
	for _, other := range w.others {
		var err error
		if spent(other, w.record) {
			err = w.dropOther(other)
		} else if lags(other, w.record) {
			err = w.mirror(other)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropOther ends a bridge, and lets go of an alias, which is its creator's.
func (w *worker) dropOther(other *actualstate.Record) error {
	if other.Kind == actualstate.Bridge && !other.Deleting {
		if err := w.deleteRecord(other); err != nil {
			return err
		}
		w.mu.Lock()
		other = w.actual.Record(other.Name)
		w.mu.Unlock()
	}
	if other == nil || !other.Finalizer || other.Kind == actualstate.Lost {
		return nil
	}
	return w.removeFinalizer(other)
}

func (w *worker) mirror(alias *actualstate.Record) error {
	main, err := w.attachments().Get(w.ctx, w.record.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read VolumeAttachment %s: %w", w.record.Name, err)
	}
	return w.storeStatus(alias, main.Status.Attached, main.Status.AttachmentMetadata)
}

// replace removes a record that the kubelet refuses. The bridge is a VolumeAttachment too,
// so whoever sees the record go has seen the bridge come, in the same watch.
func (w *worker) replace() error {
	bridge := w.step.VolumeAttachment()
	// Each replacement has a bridge of its own, which the end of an earlier one cannot remove.
	bridge.Name += "-" + string(w.record.UID)
	bridge.Labels = map[string]string{keys.Bridge: w.config.Driver}
	bridge.Spec.Attacher = keys.BridgeAttacher

	w.mu.Lock()
	existing := w.actual.Record(bridge.Name)
	w.mu.Unlock()
	if !existing.Claimed() {
		stored, err := w.attachments().Create(w.ctx, bridge, metav1.CreateOptions{})
		if err := w.written("create", bridge.Name, stored, err); err != nil {
			return err
		}
	}
	w.logger.Info("Replacing a VolumeAttachment that was deleted while wanted", "volume", w.step.Handle, "node", w.step.Node)
	return w.removeFinalizer(w.record)
}

func (w *worker) discard() error { return w.deleteRecord(w.record) }
