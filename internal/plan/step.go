package plan

import (
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/record"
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

// Policy is the configuration that a decision needs.
type Policy struct {
	Driver string
	// Mode is Sidecar if empty.
	Mode Mode
	// DetachFences is the backend's method of that name. A StorageClass or the CSIDriver may
	// overrule it. If it is nil, or the PV is gone, the answer saved on the VolumeAttachment is used.
	DetachFences func(mooring.Volume) bool
	// Passive is the answer of a [mooring.Passive] backend.
	Passive bool
	// ForceDetachAfter is as in reconciler.Config.
	ForceDetachAfter time.Duration
}

// Action is the next thing to do for one volume on one node.
type Action string

// The actions. reconciler/decide.go documents the steps of each.
const (
	None    Action = ""
	Attach  Action = "Attach"
	Detach  Action = "Detach"
	Record  Action = "Record"
	Replace Action = "Replace"
	Discard Action = "Discard"
)

// Waiver is why a Detach removes its record with no call to the backend.
type Waiver string

// The waivers.
const (
	// NoWaiver means that the backend is called.
	NoWaiver Waiver = ""
	// WaivedByOperator is the override that says so. The Attachment may then name no machine.
	WaivedByOperator Waiver = "an operator says that it is detached"
	// WaivedByListing follows a Detach that failed.
	WaivedByListing Waiver = "its Detach fails, and the backend no longer lists it there"
	// WaivedAsUnknown follows a Detach that failed too.
	WaivedAsUnknown Waiver = "it was never attached, and the backend does not know the machine"
)

// Step is the decision for one volume on one node.
type Step struct {
	mooring.Placement
	Action Action
	// Attachment is the argument of the backend call, apart from its Secrets.
	Attachment mooring.Attachment
	// Saved is what the VolumeAttachment should store. For an Attach, that is once the call has succeeded.
	Saved actualstate.Saved
	// Attached is what the VolumeAttachment's status should say after a Record.
	Attached bool
	// ClearOverride says to remove the operator's annotation, in a Record.
	ClearOverride bool
	// Background is an Attach of a volume that stays usable meanwhile, and if the call fails.
	Background bool
	// Waiver, if set, is why a Detach must not call the backend.
	Waiver Waiver
	// AlsoFrom, if set, is a second node ID that is, or may be, the same machine. Detach from it too.
	// Of the two, the earlier ID's error is ignored if it is [mooring.ErrMachineUnknown].
	AlsoFrom string
	// Request is the name of the VolumeAttachment to Discard.
	Request string
	// Advertise says whether the Node's volumesAttached should list the volume now.
	Advertise bool
	// MayBeInUse is true if the kubelet may have the volume mounted, or be waiting for that entry.
	MayBeInUse bool
	// Wait has a Reason if the placement is not as it should be, and no Action would help.
	Wait Wait
	// Recheck, if not zero, is when to decide again although nothing has changed.
	Recheck time.Time
	// RetryBy, if not zero, is the latest that a call which has failed should be repeated.
	RetryBy time.Time

	// State is that of the machine that the volume is on, or else of the node.
	State mooring.NodeState
	// Stranded is true if the volume is on a lost machine, and could leave it at any moment with nobody acting.
	Stranded bool
	// MultiNode is true if the volume may be on several nodes at once.
	MultiNode bool
	// AwaitsListing is true if the backend's listing could change the decision soon.
	AwaitsListing bool
	// Fencing says whether a detach fences, and who says so. It has no Kind if the backend does.
	Fencing desiredstate.Fencing
}

// VolumeAttachment returns the durable record for an Attach or a Record, without a status.
func (s Step) VolumeAttachment() *storagev1.VolumeAttachment {
	volume := s.Attachment.Volume
	va := &storagev1.VolumeAttachment{
		Name:        mooring.AttachmentName(volume.Driver, s.Handle, s.Node),
		Annotations: s.Saved.Annotations(),
		Finalizers:  []string{record.Finalizer(volume.Driver)},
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
