package actualstate

import (
	"strings"
	"time"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Kind is the part that a record plays.
type Kind uint8

// The kinds of record.
const (
	// Main has the name that the kubelet expects.
	Main Kind = iota
	// Bridge stands in for a Main record while that is replaced.
	Bridge
	// Alias is somebody's request, under a name of their own.
	Alias
	// Lost was a Main record, removed by force while a Live node had the volume in use.
	// It exists only in memory, until it is restored.
	Lost
	// Unidentified names a PV that does not exist, and saved no handle.
	// Its placement has a made-up one.
	Unidentified
)

// Phase is how far a VolumeAttachment has come.
type Phase string

// The phases of a VolumeAttachment.
const (
	// Requested has not been claimed. The volume is not there.
	Requested Phase = "requested"
	// Uncertain may or may not be attached.
	Uncertain Phase = "uncertain"
	// Attached is confirmed.
	Attached Phase = "attached"
	// Detaching is being deleted, and may still be attached.
	Detaching Phase = "detaching"
)

// Saved is what a VolumeAttachment keeps so that a detach works with the PV, the Node and the CSINode gone.
type Saved = record.Saved

// Record is the digest of one VolumeAttachment. It never changes.
type Record struct {
	mooring.Placement
	Name            string
	UID             types.UID
	ResourceVersion string
	Created         time.Time

	// PersistentVolume or Inline is the VolumeAttachment's source.
	PersistentVolume string
	Inline           *mooring.Volume

	// Saved is from the record annotation if Intact. Otherwise it has only the node ID, if that.
	Saved Saved
	// AnnotatedNodeID is external-attacher's annotation, which that program may have rewritten.
	AnnotatedNodeID string
	// Override is an operator's [mooring.AnnotationOverride].
	Override string
	// Wait is the annotation that says what the attachment waits for.
	Wait string
	// Error is the message of the status's detach error, or else of its attach error.
	Error           string
	OtherFinalizers []string

	Kind      Kind
	Intact    bool
	Finalizer bool
	Deleting  bool
	// Attached is the status's field of that name.
	Attached bool
}

// Claimed reports whether a backend call may have been made under this record.
// It is false for a nil record.
func (r *Record) Claimed() bool {
	return r != nil && (r.Finalizer || r.Kind == Lost || !r.Deleting && (r.Intact || r.Attached && r.Kind != Alias))
}

// Mountable reports whether a kubelet may ever have been told to mount the volume.
func (r *Record) Mountable() bool { return r.Claimed() && (r.Attached || r.Saved.WasAttached) }

// Phase returns the record's phase, which is Requested for a nil record.
func (r *Record) Phase() Phase {
	switch {
	case !r.Claimed():
		return Requested
	case r.Deleting:
		return Detaching
	case r.Attached:
		return Attached
	default:
		return Uncertain
	}
}

// Concerns reports whether a VolumeAttachment is the driver's. It reads no state,
// and may be called at any time.
func (c *Cache) Concerns(va *storagev1.VolumeAttachment) bool {
	return va.Spec.Attacher == c.driver || va.Spec.Attacher == record.BridgeAttacher && va.Labels[record.KeyBridge] == c.driver
}

func (c *Cache) digest(va *storagev1.VolumeAttachment) *Record {
	r := &Record{
		Node: va.Spec.NodeName,
		Name: va.Name, UID: va.UID, ResourceVersion: va.ResourceVersion, Created: va.CreationTimestamp.Time,
		PersistentVolume: ptr.Deref(va.Spec.Source.PersistentVolumeName, ""),
		AnnotatedNodeID:  va.Annotations[record.KeyNodeID],
		Override:         strings.ToLower(strings.TrimSpace(va.Annotations[mooring.AnnotationOverride])),
		Wait:             va.Annotations[record.KeyWait],
		Deleting:         va.DeletionTimestamp != nil,
		Attached:         va.Status.Attached,
	}
	if !utf8.ValidString(r.AnnotatedNodeID) { // it could be neither saved nor sent
		r.AnnotatedNodeID = ""
	}
	for _, finalizer := range va.Finalizers {
		if finalizer == c.finalizer {
			r.Finalizer = true
		} else {
			r.OtherFinalizers = append(r.OtherFinalizers, finalizer)
		}
	}
	for _, failure := range []*storagev1.VolumeError{va.Status.AttachError, va.Status.DetachError} {
		if failure != nil {
			r.Error = failure.Message
		}
	}
	if spec := va.Spec.Source.InlineVolumeSpec; spec != nil {
		if volume, ok := mooring.VolumeOf(&v1.PersistentVolume{Spec: *spec}, nil); ok {
			volume.Migrated = true
			r.Inline = &volume
		}
	}
	if text, annotated := va.Annotations[record.KeyRecord]; annotated {
		r.Saved, r.Intact = record.ParseSaved(text)
		// A record copied from another VolumeAttachment says nothing about this one.
		if r.Intact && !strings.HasPrefix(r.Name, mooring.AttachmentName(c.driver, r.Saved.Handle, r.Node)) {
			r.Saved, r.Intact = Saved{}, false
		}
		r.Saved.WasAttached = r.Saved.WasAttached || !r.Intact
	}
	if !r.Intact {
		r.Saved.NodeID = r.AnnotatedNodeID
	}
	return r
}

// identify finds the record's volume. A name of the kubelet's form is a hash, so it vouches for the handle.
func (c *Cache) identify(r, earlier *Record) {
	switch {
	case r.Intact:
		r.Handle = r.Saved.Handle
	case earlier != nil && earlier.UID == r.UID && earlier.Kind != Unidentified:
		r.Handle, r.Kind = earlier.Handle, earlier.Kind
		return
	case r.Inline != nil:
		r.Handle = r.Inline.Handle
	default:
		r.Handle = c.volumes[r.PersistentVolume].handle
	}
	expected := mooring.AttachmentName(c.driver, r.Handle, r.Node)
	switch {
	case r.Name == expected:
		r.Kind = Main
	case strings.HasPrefix(r.Name, expected+"-"):
		r.Kind = Bridge
	case r.Handle != "" && (len(r.Name) != len(expected) || !strings.HasPrefix(r.Name, "csi-")):
		r.Kind = Alias
	default:
		r.Handle, r.Kind = "unknown/"+r.Name, Unidentified
	}
}
