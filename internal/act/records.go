package act

import (
	"errors"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Every write to a VolumeAttachment holds only at the version that it was decided on,
// and returns once the watch has delivered it.

// codeResourceExhausted is the gRPC code by which a kubelet learns that its node is full.
const codeResourceExhausted = 8

func (w *worker) attachments() storageclient.VolumeAttachmentInterface {
	return w.Model.Client.StorageV1().VolumeAttachments()
}

// write is one request, which may return no record.
type write func() (*storagev1.VolumeAttachment, error)

// send makes a write when its turn comes.
func (w *worker) send(verb, name string, do write) (stored *storagev1.VolumeAttachment, _ error) {
	if err := w.Model.InTurn(w.ctx, func() (err error) {
		w.sentAt = w.now()
		stored, err = do()
		return err
	}); err != nil {
		return nil, fmt.Errorf("%s VolumeAttachment %s: %w", verb, name, err)
	}
	return stored, nil
}

func (w *worker) creating(va *storagev1.VolumeAttachment) write {
	return func() (*storagev1.VolumeAttachment, error) {
		return w.attachments().Create(w.ctx, va, metav1.CreateOptions{})
	}
}

func (w *worker) patching(name string, change []byte, subresources ...string) write {
	return func() (*storagev1.VolumeAttachment, error) {
		return w.attachments().Patch(w.ctx, name, types.MergePatchType, change, metav1.PatchOptions{}, subresources...)
	}
}

// store sends a write, and waits for the watch to deliver it. If that was to the main record, it becomes w.main.
func (w *worker) store(verb, name string, do write) error {
	stored, err := w.send(verb, name, do)
	if err != nil {
		return err
	}
	var overtaken bool
	err = w.Model.Await(w.ctx, w.step.Placement, func(s *cluster.State) bool {
		if !cluster.Reached(s.RecordVersion, stored.ResourceVersion) {
			return false
		}
		r := s.Actual.Record(name)
		overtaken = r == nil || r.ResourceVersion != stored.ResourceVersion
		if a := s.Actual.Attachment(w.step.Placement); !overtaken && a != nil && a.Main == r {
			w.main = r
			s.Own(w.step.Placement)
		}
		return true
	})
	if err == nil && overtaken {
		return apierr.ErrStale
	}
	return err
}

func (w *worker) patchRecord(r *actualstate.Record, change patch.Metadata) error {
	change.ResourceVersion = r.ResourceVersion
	return w.store("patch", r.Name, w.patching(r.Name, patch.JSON(patch.Merge{Metadata: change})))
}

// storeRecord creates the main record, or claims and completes the one that exists.
func (w *worker) storeRecord() error {
	va := w.step.VolumeAttachment()
	if w.main == nil {
		return w.store("create", va.Name, w.creating(va))
	}
	change := patch.Metadata{Annotations: map[string]*string{}}
	for key, value := range va.Annotations {
		change.Annotations[key] = &value
	}
	if w.step.ClearOverride {
		change.Annotations[mooring.AnnotationOverride] = nil
	}
	if !w.main.Finalizer {
		change.Finalizers = new(append(va.Finalizers, w.main.OtherFinalizers...))
	}
	return w.patchRecord(w.main, change)
}

func (w *worker) storeStatus(r *actualstate.Record, attached bool, publishContext map[string]string) error {
	// The status subresource ignores the rest of the object, and an update costs the server less than a patch.
	return w.store("set the status of", r.Name, func() (*storagev1.VolumeAttachment, error) {
		return w.attachments().UpdateStatus(w.ctx, &storagev1.VolumeAttachment{
			Name: r.Name, UID: r.UID, ResourceVersion: r.ResourceVersion,
			Status: storagev1.VolumeAttachmentStatus{Attached: attached, AttachmentMetadata: publishContext},
		}, metav1.UpdateOptions{})
	})
}

// storeAttached changes the status with no call, so it leaves the publish context as it is.
func (w *worker) storeAttached(attached bool) error {
	return w.patchStatus(statusPatch{Attached: &attached})
}

// statusPatch clears each error that it does not set.
type statusPatch struct {
	Attached    *bool        `json:"attached,omitempty"`
	AttachError *volumeError `json:"attachError"`
	DetachError *volumeError `json:"detachError"`
}

func (w *worker) patchStatus(status statusPatch) error {
	change := patch.JSON(struct {
		Metadata patch.Metadata `json:"metadata"`
		Status   statusPatch    `json:"status"`
	}{patch.Metadata{ResourceVersion: w.main.ResourceVersion}, status})
	return w.store("set the status of", w.main.Name, w.patching(w.main.Name, change, "status"))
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
	failure := &volumeError{Time: metav1.NewTime(w.now()), Message: text.Line(cause.Error())}
	if failure.Message == w.main.Error {
		return nil
	}
	if w.step.Action == plan.Detach {
		return w.patchStatus(statusPatch{DetachError: failure})
	}
	if errors.Is(cause, mooring.ErrNodeFull) {
		failure.ErrorCode = new(int32(codeResourceExhausted))
	} else if coded, ok := errors.AsType[codedError](cause); ok {
		failure.ErrorCode = new(coded.Code())
	}
	return w.patchStatus(statusPatch{AttachError: failure})
}

func (w *worker) deleteRecord(r *actualstate.Record) error {
	if _, err := w.send("delete", r.Name, func() (*storagev1.VolumeAttachment, error) {
		return nil, w.attachments().Delete(w.ctx, r.Name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &r.UID, ResourceVersion: &r.ResourceVersion},
		})
	}); err != nil {
		return err
	}
	return w.awaitRecord(r, func(now *actualstate.Record) bool { return now.Deleting })
}

func (w *worker) removeFinalizer(r *actualstate.Record) error {
	change := patch.Merge{Metadata: patch.Metadata{ResourceVersion: r.ResourceVersion, Finalizers: &r.OtherFinalizers}}
	if r.Deleting && len(r.OtherFinalizers) == 0 { // this ends the record, so the server need not work out who owns its fields
		change.Metadata.ManagedFields = []struct{}{{}}
	}
	if _, err := w.send("remove the finalizer of", r.Name, w.patching(r.Name, patch.JSON(change))); err != nil {
		return err
	}
	return w.awaitRecord(r, func(now *actualstate.Record) bool { return now.ResourceVersion != r.ResourceVersion })
}

// awaitRecord waits until r is gone, or done is true of what it has become.
func (w *worker) awaitRecord(r *actualstate.Record, done func(*actualstate.Record) bool) error {
	return w.Model.Await(w.ctx, w.step.Placement, func(s *cluster.State) bool {
		now := s.Actual.Record(r.Name)
		if now == nil {
			s.Own(w.step.Placement)
		}
		return now == nil || now.UID != r.UID || done(now)
	})
}
