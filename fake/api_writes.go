package fake

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/text"
)

const maxNameLength = 253

// stamp is the present, at the API's precision.
func stamp() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func clone[T runtime.Object](o T) T { return o.DeepCopyObject().(T) }

func part(o object, name string) reflect.Value { return reflect.ValueOf(o).Elem().FieldByName(name) }

// create takes ownership of o.
func (a *API) create(t *table, o object) (object, error) {
	if o.GetName() == "" && o.GetGenerateName() != "" {
		o.SetName(o.GetGenerateName() + rand.String(5))
	}
	if err := validate(t, nil, o); err != nil {
		return nil, err
	}
	if t.objects[feed.Key(o)] != nil {
		return nil, apierrors.NewAlreadyExists(t.resource, o.GetName())
	}
	o.SetUID(types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", a.version+1)))
	o.SetCreationTimestamp(stamp())
	o.SetDeletionTimestamp(nil)
	if _, isNode := o.(*v1.Node); !isNode && part(o, "Status").IsValid() {
		part(o, "Status").SetZero()
	}
	switch o := o.(type) {
	case *v1.Pod:
		o.Status.Phase = v1.PodPending
	case *v1.PersistentVolumeClaim:
		o.Status.Phase = v1.ClaimPending
	case *v1.PersistentVolume:
		o.Status.Phase = v1.VolumePending
	}
	a.commit(t, nil, o, false)
	return o, nil
}

// update takes ownership of next.
func (a *API) update(t *table, next object, subresource string) (object, error) {
	old, err := t.get(feed.Key(next))
	if err != nil {
		return nil, err
	}
	uid, version := next.GetUID(), next.GetResourceVersion()
	if err := check(t, old, &metav1.Preconditions{UID: nonZero(uid), ResourceVersion: nonZero(version)}); err != nil {
		return nil, err
	}
	keep := "Status"
	if subresource == "status" {
		keep = "Spec"
		if va, isAttachment := next.(*storagev1.VolumeAttachment); isAttachment {
			va.ObjectMeta = old.(*storagev1.VolumeAttachment).ObjectMeta
		}
	}
	if kept := part(next, keep); kept.IsValid() {
		kept.Set(part(old, keep))
	}
	next.SetUID(old.GetUID())
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetDeletionTimestamp(old.GetDeletionTimestamp())
	next.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	if err := validate(t, old, next); err != nil {
		return nil, err
	}
	if sameOnTheWire(old, next) {
		return old, nil
	}
	a.commit(t, old, next, isFinished(next))
	return next, nil
}

// sameOnTheWire is how a real server tells a write that changes nothing.
func sameOnTheWire(a, b object) bool {
	type message interface{ Marshal() ([]byte, error) }
	first, err := a.(message).Marshal()
	second, otherErr := b.(message).Marshal()
	return err == nil && otherErr == nil && bytes.Equal(first, second)
}

func nonZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func isFinished(o object) bool {
	return o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 && ptr.Deref(o.GetDeletionGracePeriodSeconds(), 0) == 0
}

func check(t *table, o object, want *metav1.Preconditions) error {
	if want != nil && want.UID != nil && *want.UID != o.GetUID() {
		return apierrors.NewConflict(t.resource, o.GetName(), fmt.Errorf("its UID is %s, not %s", o.GetUID(), *want.UID))
	}
	if want != nil && want.ResourceVersion != nil && *want.ResourceVersion != o.GetResourceVersion() {
		return apierrors.NewConflict(t.resource, o.GetName(), fmt.Errorf("it has changed since version %s", *want.ResourceVersion))
	}
	return nil
}

// validate has the rules that a storage controller can break.
func validate(t *table, old, next object) error {
	var problems field.ErrorList
	limit := func(path, value string, most int) {
		if len(value) > most {
			problems = append(problems, field.TooLong(field.NewPath(path), "", most))
		}
	}
	if limit("metadata.name", next.GetName(), maxNameLength); next.GetName() == "" {
		problems = append(problems, field.Required(field.NewPath("metadata.name"), ""))
	}
	if old != nil && old.GetDeletionTimestamp() != nil &&
		slices.ContainsFunc(next.GetFinalizers(), func(f string) bool { return !slices.Contains(old.GetFinalizers(), f) }) {
		problems = append(problems, field.Forbidden(field.NewPath("metadata.finalizers"), "none can be added during deletion"))
	}
	switch next := next.(type) {
	case *storagev1.VolumeAttachment:
		if old != nil && !equality.Semantic.DeepEqual(old.(*storagev1.VolumeAttachment).Spec, next.Spec) {
			problems = append(problems, field.Forbidden(field.NewPath("spec"), "it is immutable"))
		}
		if source := next.Spec.Source; (ptr.Deref(source.PersistentVolumeName, "") == "") == (source.InlineVolumeSpec == nil) {
			problems = append(problems, field.Required(field.NewPath("spec.source"), "exactly one is needed"))
		}
		limit("status.attachError.message", ptr.Deref(next.Status.AttachError, storagev1.VolumeError{}).Message, text.APILimit)
		limit("status.detachError.message", ptr.Deref(next.Status.DetachError, storagev1.VolumeError{}).Message, text.APILimit)
	case *eventsv1.Event:
		limit("note", next.Note, text.APILimit)
	}
	if problems != nil {
		return apierrors.NewInvalid(schema.GroupKind{Group: t.resource.Group, Kind: t.resource.Resource}, next.GetName(), problems)
	}
	return nil
}

func (a *API) delete(t *table, key types.NamespacedName, options metav1.DeleteOptions) error {
	old, err := t.get(key)
	if err != nil {
		return err
	}
	if err := check(t, old, options.Preconditions); err != nil {
		return err
	}
	grace, now := gracePeriod(old, options), stamp()
	deadline := now.Add(time.Duration(grace) * time.Second)
	if earlier := old.GetDeletionTimestamp(); earlier != nil {
		was := ptr.Deref(old.GetDeletionGracePeriodSeconds(), 0)
		if grace >= was {
			return nil
		}
		// A shorter grace counts from the first deletion, but never ends in the past.
		if deadline = earlier.Add(time.Duration(grace-was) * time.Second); deadline.Before(now.Time) {
			deadline, grace = now.Time, min(grace, 1)
		}
	}
	next := clone(old)
	next.SetDeletionTimestamp(new(metav1.NewTime(deadline)))
	next.SetDeletionGracePeriodSeconds(&grace)
	a.commit(t, old, next, isFinished(next))
	return nil
}

// patch has client-go's fake apply the patch, and then stores the result as an update.
func (a *API) patch(t *table, action clienttesting.PatchActionImpl) (object, error) {
	if action.PatchType == types.ApplyPatchType {
		return nil, apierrors.NewMethodNotSupported(t.resource, "apply")
	}
	old, err := t.get(types.NamespacedName{Namespace: action.Namespace, Name: action.Name})
	if err != nil {
		return nil, err
	}
	_, patched, err := clienttesting.ObjectReaction(&scratch{held: clone(old)})(action)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return a.update(t, patched.(object), action.Subresource)
}

// scratch is a tracker of one object, with the two methods that patching uses.
type scratch struct {
	clienttesting.ObjectTracker
	held runtime.Object
}

func (s *scratch) Get(schema.GroupVersionResource, string, string, ...metav1.GetOptions) (runtime.Object, error) {
	return s.held, nil
}

func (s *scratch) Patch(_ schema.GroupVersionResource, patched runtime.Object, _ string, _ ...metav1.PatchOptions) error {
	s.held = patched
	return nil
}
