package reconciler

import (
	"errors"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Every write to a VolumeAttachment holds only at the version that it was decided on,
// and returns once the watch has delivered it.

// codeResourceExhausted is the gRPC code by which a kubelet learns that its node is full.
const codeResourceExhausted = 8

func (c *Controller) attachments() storageclient.VolumeAttachmentInterface {
	return c.client.StorageV1().VolumeAttachments()
}

// written waits for the watch to deliver a write. If that was to the main record, it becomes w.record.
func (w *worker) written(verb, name string, stored *storagev1.VolumeAttachment, err error) error {
	if err != nil {
		return fmt.Errorf("%s VolumeAttachment %s: %w", verb, name, err)
	}
	var overtaken bool
	err = w.await(w.ctx, w.step.Placement, func() bool {
		if !reached(w.recordVersion, stored.ResourceVersion) {
			return false
		}
		r := w.actual.Record(name)
		overtaken = r == nil || r.ResourceVersion != stored.ResourceVersion
		if a := w.actual.Attachment(w.step.Placement); !overtaken && a != nil && a.Main == r {
			w.record = r
			delete(w.quietUntil, w.step.Placement) // the change was our own
		}
		return true
	})
	if err == nil && overtaken {
		return errStale
	}
	return err
}

func (w *worker) patchRecord(r *actualstate.Record, change patch.Metadata) error {
	change.ResourceVersion = r.ResourceVersion
	stored, err := w.attachments().Patch(w.ctx, r.Name, types.MergePatchType, patch.JSON(patch.Merge{Metadata: change}), metav1.PatchOptions{})
	return w.written("patch", r.Name, stored, err)
}

// storeRecord creates the main record, or claims and completes the one that exists.
func (w *worker) storeRecord() error {
	va := w.step.VolumeAttachment()
	if w.record == nil {
		stored, err := w.attachments().Create(w.ctx, va, metav1.CreateOptions{})
		return w.written("create", va.Name, stored, err)
	}
	change := patch.Metadata{Annotations: map[string]*string{}}
	for key, value := range va.Annotations {
		change.Annotations[key] = &value
	}
	if w.step.ClearOverride {
		change.Annotations[mooring.AnnotationOverride] = nil
	}
	if !w.record.Finalizer {
		change.Finalizers = new(append(va.Finalizers, w.record.OtherFinalizers...))
	}
	return w.patchRecord(w.record, change)
}

func (w *worker) storeStatus(r *actualstate.Record, attached bool, publishContext map[string]string) error {
	// The status subresource ignores the rest of the object, and an update costs the server less than a patch.
	stored, err := w.attachments().UpdateStatus(w.ctx, &storagev1.VolumeAttachment{
		Name: r.Name, UID: r.UID, ResourceVersion: r.ResourceVersion,
		Status: storagev1.VolumeAttachmentStatus{Attached: attached, AttachmentMetadata: publishContext},
	}, metav1.UpdateOptions{})
	return w.written("set the status of", r.Name, stored, err)
}

// volumeError always has errorCode, so that a merge patch clears an earlier one.
type volumeError struct {
	Time      metav1.Time `json:"time"`
	Message   string      `json:"message"`
	ErrorCode *int32      `json:"errorCode"`
}

// codedError is an error with a gRPC status code, such as package csi returns.
type codedError interface {
	error
	Code() int32
}

func (w *worker) storeError(cause error) error {
	failure := &volumeError{Time: metav1.NewTime(w.config.Clock.Now()), Message: text.Line(cause.Error())}
	if failure.Message == w.record.Error {
		return nil
	}
	var change struct {
		Metadata patch.Metadata `json:"metadata"`
		Status   struct {
			AttachError *volumeError `json:"attachError"`
			DetachError *volumeError `json:"detachError"`
		} `json:"status"`
	}
	change.Metadata.ResourceVersion = w.record.ResourceVersion
	if w.step.Action == Detach {
		change.Status.DetachError = failure
	} else {
		change.Status.AttachError = failure
		if errors.Is(cause, mooring.ErrNodeFull) {
			failure.ErrorCode = new(int32(codeResourceExhausted))
		} else if coded, ok := errors.AsType[codedError](cause); ok {
			failure.ErrorCode = new(coded.Code())
		}
	}
	stored, err := w.attachments().Patch(w.ctx, w.record.Name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}, "status")
	return w.written("set the status of", w.record.Name, stored, err)
}

func (w *worker) deleteRecord(r *actualstate.Record) error {
	err := w.attachments().Delete(w.ctx, r.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &r.UID, ResourceVersion: &r.ResourceVersion},
	})
	if err != nil {
		return fmt.Errorf("delete VolumeAttachment %s: %w", r.Name, err)
	}
	return w.awaitRecord(r, func(now *actualstate.Record) bool { return now.Deleting })
}

func (w *worker) removeFinalizer(r *actualstate.Record) error {
	change := patch.Merge{Metadata: patch.Metadata{ResourceVersion: r.ResourceVersion, Finalizers: &r.OtherFinalizers}}
	if _, err := w.attachments().Patch(w.ctx, r.Name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("remove the finalizer of VolumeAttachment %s: %w", r.Name, err)
	}
	return w.awaitRecord(r, func(now *actualstate.Record) bool { return now.ResourceVersion != r.ResourceVersion })
}

// awaitRecord waits until r is gone, or done is true of what it has become.
func (w *worker) awaitRecord(r *actualstate.Record, done func(*actualstate.Record) bool) error {
	return w.await(w.ctx, w.step.Placement, func() bool {
		now := w.actual.Record(r.Name)
		return now == nil || now.UID != r.UID || done(now)
	})
}
