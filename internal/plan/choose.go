package plan

import (
	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// Each function here is a table, whose first matching row decides. docs/lost-nodes.md has the same rows in words.

// Choice is what to do about one volume on one node.
type Choice struct {
	Action Action
	// Reason is why it waits, if it does.
	Reason Reason
	// Status is the change that a Record makes to the status.
	Status     StatusChange
	Background bool
	// Proof is set for a Detach with Force.
	Proof  mooring.Proof
	Waiver Waiver
}

// StatusChange is a change to whether a VolumeAttachment says attached, with no call to the backend.
type StatusChange string

// The changes. The zero value is none.
const (
	// Unconfirm holds new mounts back.
	Unconfirm StatusChange = "Unconfirm"
	// Reinstate undoes that, on a rebooted machine whose driver refuses to attach again.
	Reinstate StatusChange = "Reinstate"
)

func wait(reason Reason) Choice { return Choice{Reason: reason} }

// Choose is the decision.
func Choose(f Facts) Choice {
	// A Node that is gone tells no kubelet anything.
	doubted := f.Hold == Confirmed && f.Main == Present && f.Relation != machine.Gone &&
		(!f.trusted() || f.wanted() && f.Attaching.Missing && f.Attaching.AttachFailed)
	switch {
	case f.Upkeep == Unidentified:
		return chooseForUnidentified(f)
	case f.Hold == Free:
		return chooseForFree(f.Core, f.Attaching)
	case f.Upkeep == Displaced && f.Main == Deleting:
		return wait(ReasonOtherFinalizer)
	case f.Upkeep == Displaced:
		return Choice{Action: Record}
	case doubted:
		return Choice{Action: Record, Status: Unconfirm}
	case f.Upkeep == Outdated:
		return Choice{Action: Record}
	case !f.wanted(), f.Relation.Displaces(), f.Rivalry == Beaten && !f.usable():
		return release(f.Core, f.Detaching)
	default:
		return acquire(f.Core, f.Attaching)
	}
}

func chooseForUnidentified(f Facts) Choice {
	switch {
	case f.Hold != Free && f.Detaching.Override == Detached:
		return Choice{Action: Detach, Waiver: WaivedByOperator}
	case f.Hold == Free && f.Main == Deleting:
		return Choice{}
	case f.Hold == Free && !f.State.MayBeLive() && !f.Attaching.Named:
		return Choice{Action: Discard}
	default:
		return wait(ReasonUnknownVolume)
	}
}

// chooseForFree decides where no record puts the volume on the node.
func chooseForFree(f Core, a Attaching) Choice {
	requested := f.Wish == ByRequest || f.Wish == ByAlias
	switch {
	case a.RecordLost && f.State == mooring.Live && f.InUse && !a.DeadMount && !a.Undescribed && f.Main != Deleting:
		return Choice{Action: Record}
	// external-attacher would serve it after a rollback.
	case requested && !f.State.MayBeLive() && !a.Named:
		return Choice{Action: Discard}
	case f.wanted():
		return acquire(f, a)
	case f.Main == Present:
		return Choice{Action: Discard}
	default:
		return Choice{}
	}
}

// acquire decides for a node that wants the volume, and has not lost it to another.
func acquire(f Core, a Attaching) Choice {
	obstacle := obstacle(f, a)
	switch {
	case f.usable() && !a.DeadMount:
		var choice Choice
		if f.Rivalry == Awaited {
			choice.Reason = ReasonStillWanted
		}
		if obstacle == "" && (a.Unlisted || f.Stands) {
			choice.Action, choice.Background = Attach, true
		}
		return choice
	case obstacle != "":
		return wait(obstacle)
	case f.Main == Deleting && (a.OtherFinalizers || f.Hold == Free):
		return wait(ReasonOtherFinalizer)
	case f.Main == Deleting:
		return Choice{Action: Replace}
	case f.Hold == OnceConfirmed && f.Relation == machine.Rebooted && a.HeldBack && a.AttachFailed && !a.Missing:
		return Choice{Action: Record, Status: Reinstate}
	default:
		return Choice{Action: Attach}
	}
}

// obstacle is whatever forbids an Attach, or "".
func obstacle(f Core, a Attaching) Reason {
	switch {
	case f.State != mooring.Live:
		return ReasonNodeNotLive
	case !a.HasNodeID:
		return ReasonNoNodeID
	case a.DeadMount:
		return ReasonDeadMount
	case a.Undescribed:
		return ReasonUnknownVolume
	case a.VolumeDeleting && f.Hold == Free:
		return ReasonVolumeDeleting
	case a.HeldElsewhere, f.Rivalry == Beaten:
		return ReasonHeldElsewhere
	default:
		return ""
	}
}

// release decides for a machine that may have the volume and should not.
func release(f Core, d Detaching) Choice {
	detach := Choice{Action: Detach, Waiver: waiver(f, d)}
	switch {
	case d.Unresolved:
		return wait(ReasonClaimUnresolved)
	case f.Wish == ByRequest: // it is its creator's to delete
		return wait(ReasonStillWanted)
	case !d.Addressed && detach.Waiver != WaivedByOperator:
		return wait(ReasonNoNodeID)
	case !d.MayBeMounted:
		return detach
	case d.Machine.MayBeLive():
		return wait(ReasonMounted)
	}
	var reason Reason
	if detach.Proof, reason = force(f, d); reason != "" {
		return wait(reason)
	}
	return detach
}

// waiver is why the record can go with no further call, if it can.
func waiver(f Core, d Detaching) Waiver {
	switch {
	case d.Override == Detached:
		return WaivedByOperator
	case d.DetachFailed && d.Absent:
		return WaivedByListing
	case d.MachineUnknown && f.Hold == Unconfirmed:
		return WaivedAsUnknown
	default:
		return NoWaiver
	}
}

// force returns the ground for taking a volume from a lost machine that may have it mounted, or else the reason to wait.
func force(f Core, d Detaching) (mooring.Proof, Reason) {
	switch {
	case d.Override != NoOverride:
		return mooring.ProofOperator, ""
	// A driver that has renamed the machine may well say that the old ID is gone, so not even that is proof.
	case f.Relation == machine.Either && f.InUse:
		return "", ReasonNodeIDChanged
	case d.Machine == mooring.Down:
		return d.Proof, ""
	case d.Absent:
		return mooring.ProofNotListed, ""
	case !d.Fences && !d.TimedOut:
		return "", ReasonCannotFence
	case d.Fences && d.Machine == mooring.Vanished && !d.Deserted:
		return "", ReasonNodeVanished
	case d.Braked:
		return "", ReasonOutageBrake
	case d.Fences:
		return mooring.ProofFence, ""
	default:
		return mooring.ProofTimeout, ""
	}
}

// Entry is the facts about a volume's entry in volumesAttached.
type Entry struct {
	Listed bool
	// MayBeMounted is true if the node's present machine may have a mount from an attachment that we confirmed.
	MayBeMounted bool
	DeadMount    bool
	// Unidentified is true if a record on this node may be for the volume, and cannot say so.
	Unidentified bool
}

// Advertise says whether volumesAttached should list the volume.
//
// A kubelet that restarts without the entry stops reporting a volume that it still has mounted. So the
// entry stays under a mount whatever becomes of the attachment, and the status alone holds new mounts back.
func Advertise(f Core, e Entry) bool {
	offersMount := f.Hold == Confirmed && f.Main == Present
	switch {
	case e.Listed && f.InUse && (f.State.MayBeLive() || !e.DeadMount):
		return true
	case e.MayBeMounted && f.State.MayBeLive() && (!offersMount || f.usable()):
		return true
	case f.usable() && !e.DeadMount:
		return e.Listed || f.Wish == ByPod
	default:
		return e.Listed && e.Unidentified
	}
}
