package reconciler

import (
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/keys"
)

// Mode says whether Kubernetes' own attach/detach controller runs beside Mooring.
// The wrong one is noisy, but never unsafe.
type Mode string

const (
	// Sidecar is for a cluster whose attach/detach controller runs, as in every managed one.
	// A VolumeAttachment that someone else creates is a request, and theirs to remove.
	Sidecar Mode = "sidecar"
	// Standalone is for a cluster that has turned that controller off. Only pods decide.
	Standalone Mode = "standalone"
)

// Policy is the configuration that [Decide] needs.
type Policy struct {
	Driver string
	// Mode is Sidecar if empty.
	Mode Mode
	// DetachFences is the backend's method of that name. If it is nil, or the PV is
	// gone, the answer saved on the VolumeAttachment is used.
	DetachFences func(mooring.Volume) bool
	// ForceDetachAfter is as in [Config].
	ForceDetachAfter time.Duration
}

// Action is the next thing to do for one volume on one node.
type Action string

const (
	// None means that the placement is as it should be, or waits.
	None Action = ""
	// Attach stores [Step.VolumeAttachment] if there is no claimed one, decides again
	// once the cache has seen it, calls the backend, and sets the status to attached.
	Attach Action = "Attach"
	// Detach deletes the VolumeAttachment, withdraws the volume from the Node, decides
	// again on a live read of that, calls the backend, and removes the finalizer, after
	// [actualstate.Cache.Release]. With Force, it first reads the node's pods, the Node and
	// its Lease from the API server, and calls [actualstate.Cache.AddDeadMount].
	Detach Action = "Detach"
	// Record brings the VolumeAttachment into line with [Step.VolumeAttachment], creating
	// it if need be, and sets its status to not attached if [Step.Unconfirm] is set.
	// It also removes the placement's bridges, and copies the status to its aliases.
	Record Action = "Record"
	// Replace removes a VolumeAttachment that is being deleted although it is wanted,
	// with no backend call, after storing a bridge from which it is recorded anew.
	Replace Action = "Replace"
	// Discard deletes a VolumeAttachment that nothing was ever attached for.
	Discard Action = "Discard"
	// Inspect reads the node's Lease and the outage brake into [actualstate.Cache.SetProbe].
	Inspect Action = "Inspect"
)

// Step is the decision for one volume on one node.
type Step struct {
	mooring.Placement
	Action Action
	// Attachment is the argument of the backend call, apart from its Secrets.
	Attachment mooring.Attachment
	// Proof is the ground for a Detach with Force.
	Proof mooring.Proof
	// SkipCall is a Detach that an operator has vouched for. The backend must not be
	// called, and Attachment may name no machine.
	SkipCall bool
	// AlsoFrom, if set, is a second node ID that may be the same machine. Detach from it too, without Force.
	AlsoFrom string
	// ClearOverride says to remove the operator's annotation, in a Record.
	ClearOverride bool
	// Unconfirm says that a VolumeAttachment's status can no longer be trusted.
	Unconfirm bool
	// Advertise says whether the Node's volumesAttached should list the volume now.
	Advertise bool
	// Wait has a Reason if the Action is None and the placement is not as it should be.
	Wait Wait
	// Recheck, if not zero, is when to decide again although nothing has changed.
	Recheck time.Time
	// Timers go to [actualstate.Cache.SetTimers]. If they do not, no timer ever runs out.
	Timers actualstate.Timers

	saved actualstate.Saved
	// askBackend is a wait that the backend may be able to end.
	askBackend bool
	// tentative is a wait that another node's probe is about to confirm or overturn.
	tentative bool
}

// VolumeAttachment returns the durable record for an Attach or a Record, without a status.
func (s Step) VolumeAttachment() *storagev1.VolumeAttachment {
	volume := s.Attachment.Volume
	va := &storagev1.VolumeAttachment{
		Name:        mooring.AttachmentName(volume.Driver, s.Handle, s.Node),
		Annotations: s.saved.Annotations(),
		Finalizers:  []string{keys.Finalizer(volume.Driver)},
		Spec:        storagev1.VolumeAttachmentSpec{Attacher: volume.Driver, NodeName: s.Node},
	}
	if volume.PersistentVolume != "" {
		va.Spec.Source.PersistentVolumeName = &volume.PersistentVolume
		return va
	}
	va.Spec.Source.InlineVolumeSpec = &v1.PersistentVolumeSpec{
		AccessModes: volume.AccessModes, MountOptions: volume.MountOptions,
		CSI: &v1.CSIPersistentVolumeSource{
			Driver: volume.Driver, VolumeHandle: volume.Handle, FSType: volume.FSType, ReadOnly: volume.ReadOnly,
			VolumeAttributes: volume.Attributes, ControllerPublishSecretRef: volume.SecretRef,
		},
	}
	return va
}

func (s *Step) recheckAt(t time.Time) { s.Recheck = sooner(s.Recheck, t) }

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
