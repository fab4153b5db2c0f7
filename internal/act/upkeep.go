package act

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/record"
)

// The actions in this file change only records, and make no call.

func (w *worker) record() error {
	if before := w.main; !plan.Stores(before, w.step.Saved) || w.step.ClearOverride {
		if err := w.storeRecord(); err != nil {
			return err
		}
		if w.step.ClearOverride {
			w.Events.Tell(eventsink.Event{
				About: eventsink.VolumeAttachment(before.Name, before.UID), Warning: true, Reason: "OverrideRemoved", Action: string(plan.Record),
				Note: "Removed " + mooring.AnnotationOverride + ": node " + w.step.Node + " is Live and the volume is wanted there",
			})
		}
	}
	if w.step.Attached != w.main.Attached {
		w.logger.Info("Changing whether new mounts may begin", "volume", w.step.Handle, "node", w.step.Node, "attached", w.step.Attached)
		if err := w.storeAttached(w.step.Attached); err != nil {
			return err
		}
	}
	for _, other := range w.others {
		var err error
		if plan.Spent(other, w.main) {
			err = w.dropOther(other)
		} else if plan.Lags(other, w.main) {
			err = w.mirror(other)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) lookUp(name string) *actualstate.Record {
	return w.Model.Get(func(s *cluster.State) *actualstate.Record { return s.Actual.Record(name) })
}

// dropOther ends a bridge, and lets go of an alias, which is its creator's.
func (w *worker) dropOther(other *actualstate.Record) error {
	if other.Kind == actualstate.Bridge && !other.Deleting {
		if err := w.deleteRecord(other); err != nil {
			return err
		}
		other = w.lookUp(other.Name)
	}
	if other == nil || !other.Finalizer || other.Kind == actualstate.Lost {
		return nil
	}
	return w.removeFinalizer(other)
}

func (w *worker) mirror(alias *actualstate.Record) error {
	main, err := w.attachments().Get(w.ctx, w.main.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read VolumeAttachment %s: %w", w.main.Name, err)
	}
	return w.storeStatus(alias, main.Status.Attached, main.Status.AttachmentMetadata)
}

// replace removes a record that the kubelet refuses. The bridge is a VolumeAttachment too,
// so whoever sees the record go has seen the bridge come, in the same watch.
func (w *worker) replace() error {
	bridge := w.step.VolumeAttachment()
	// Each replacement has a bridge of its own, which the end of an earlier one cannot remove.
	bridge.Name += "-" + string(w.main.UID)
	bridge.Labels = map[string]string{record.KeyBridge: w.Model.Policy.Driver}
	bridge.Spec.Attacher = record.BridgeAttacher
	if !w.lookUp(bridge.Name).Claimed() {
		if err := w.store("create", bridge.Name, w.creating(bridge)); err != nil {
			return err
		}
	}
	w.logger.Info("Replacing a VolumeAttachment that was deleted while wanted", "volume", w.step.Handle, "node", w.step.Node)
	return w.removeFinalizer(w.main)
}

func (w *worker) discard() error {
	request := w.lookUp(w.step.Request)
	// Our watch of Nodes or pods may be behind the one that the request came from.
	if !w.step.State.MayBeLive() {
		if err := w.prove(); err != nil {
			return err
		}
		w.Model.Get(w.decide)
	}
	if request == nil || w.step.Request != request.Name {
		return nil
	}
	return w.deleteRecord(request)
}

func (w *worker) annotate() error {
	if !w.main.Claimed() {
		return nil
	}
	value := w.Annotation(w.job.Placement)
	if err := w.patchRecord(w.main, patch.Metadata{Annotations: map[string]*string{record.KeyWait: patch.OrNil(value)}}); err != nil {
		return err
	}
	if w.main.Wait != value {
		return apierr.ErrNoProgress
	}
	return nil
}
