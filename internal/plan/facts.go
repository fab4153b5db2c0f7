package plan

import (
	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// Facts is all that is known of one volume on one node, as far as it bears on what to do.
// It is small and comparable, so that the tests can try every combination.
type Facts struct {
	Core
	Attaching Attaching
	Detaching Detaching
}

// Wish is what wants the volume on the node.
type Wish string

// The wishes. A pod's comes first if there are several.
const (
	Unwanted Wish = "Unwanted"
	ByPod    Wish = "ByPod"
	// ByRequest is someone else's VolumeAttachment under the name that the kubelet reads.
	ByRequest Wish = "ByRequest"
	// ByAlias is someone else's VolumeAttachment under any other name.
	ByAlias Wish = "ByAlias"
)

// Hold is how firmly the records put the volume on the node.
type Hold string

// The holds.
const (
	// Free means that no record is claimed, so the volume is not there.
	Free Hold = "Free"
	// Unconfirmed may be attached, but no kubelet has ever been told so.
	Unconfirmed Hold = "Unconfirmed"
	// OnceConfirmed may be mounted, although the status does not say attached.
	OnceConfirmed Hold = "OnceConfirmed"
	// Confirmed has the status attached.
	Confirmed Hold = "Confirmed"
)

// Main is the state of the VolumeAttachment that the kubelet reads.
type Main string

// The states of the main record.
const (
	NoMain   Main = "NoMain"
	Present  Main = "Present"
	Deleting Main = "Deleting"
)

// Rivalry is how the node stands in the contest for a single-node volume.
type Rivalry string

// The standings.
const (
	// Unopposed is true of every multi-node volume too.
	Unopposed Rivalry = "Unopposed"
	// Awaited comes first, and a pod on another node could use the volume if it let go.
	Awaited Rivalry = "Awaited"
	// Beaten comes after another node.
	Beaten Rivalry = "Beaten"
)

// Core is the facts that choose between attaching and detaching.
type Core struct {
	Wish    Wish
	Hold    Hold
	Main    Main
	Rivalry Rivalry
	// State is that of the node that has the name now.
	State mooring.NodeState
	// Relation is that node's to the machine that the volume may be on. It is Same if the Hold is Free.
	Relation machine.Relation
	// InUse is true if the node's volumesInUse lists the volume.
	InUse bool
	// Stands is true if the attachment has been left as it was for this boot, since the driver refused to repeat it.
	Stands bool
	// Upkeep is what the records need before anything else.
	Upkeep Upkeep
}

// Upkeep is a way in which the records are not as they should be.
type Upkeep string

// The kinds of upkeep.
const (
	UpToDate Upkeep = "UpToDate"
	// Outdated records store something that has changed, or have a bridge or an alias to see to.
	Outdated Upkeep = "Outdated"
	// Displaced means that a bridge, an alias or only our memory holds the volume, and the main record does not.
	Displaced Upkeep = "Displaced"
	// Unidentified is a main record that names a PV which is gone, and saved no handle.
	Unidentified Upkeep = "Unidentified"
)

// Attaching is the facts that matter only where the volume is wanted, or is not there.
type Attaching struct {
	// Named is true if any pod on the node names the volume, even one that no longer counts.
	Named bool
	// HeldElsewhere is true if another node has a claimed record of a single-node volume.
	HeldElsewhere bool
	HasNodeID     bool
	DeadMount     bool
	// Undescribed is true if no PV describes the volume, or it has an Unidentified record somewhere.
	Undescribed bool
	// VolumeDeleting is true if its PV is being deleted.
	VolumeDeleting  bool
	OtherFinalizers bool
	// Unlisted is true if the backend's listing does not show the attachment, and a retry is due.
	Unlisted bool
	// Missing is true if it credibly has the volume gone from the machine, though an Attach that failed may have brought it back.
	Missing bool
	// HeldBack is true if only a reboot made the attachment unconfirmed.
	HeldBack     bool
	AttachFailed bool
	// RecordLost is true if the listing shows the volume on the node's machine, and no pod there is waiting for it.
	RecordLost bool
}

// Override is an operator's annotation.
type Override string

// The overrides. Any other value is none.
const (
	NoOverride Override = "NoOverride"
	MachineOff Override = mooring.OverrideMachineOff
	Detached   Override = mooring.OverrideDetached
)

// Detaching is the facts that matter only where the volume may be and should not.
type Detaching struct {
	// Unresolved is true if a pod there names the volume's claim, which leads to no PV.
	Unresolved bool
	Override   Override
	// Addressed is true if a node ID was saved. To CSI, an empty one means every node.
	Addressed    bool
	MayBeMounted bool
	// Absent is true if the backend's listing proves that the volume is gone from the machine.
	Absent bool
	// Machine is the state of the machine that the volume is on, and Proof why that is Down.
	Machine mooring.NodeState
	Proof   mooring.Proof
	Braked  bool
	Fences  bool
	// Deserted is true a minute after its last pod has left a Node that is gone, or its name was taken.
	Deserted bool
	// TimedOut is true once it has been unwanted on a lost machine for ForceDetachAfter.
	TimedOut       bool
	DetachFailed   bool
	MachineUnknown bool
}

func (f Core) wanted() bool { return f.Wish != Unwanted }

// mountable reports whether a kubelet may ever have been told to mount the volume.
func (f Core) mountable() bool { return f.Hold == Confirmed || f.Hold == OnceConfirmed }

// trusted reports whether a status of attached still speaks of the node's present machine.
func (f Core) trusted() bool {
	return f.Relation == machine.Same || f.Relation == machine.Rebooted && f.Stands
}

// usable reports whether a kubelet may mount the volume, and rightly.
func (f Core) usable() bool { return f.Hold == Confirmed && f.Main == Present && f.trusted() }
