package reconciler

import (
	"time"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Decide returns the next step for one volume on each node that wants it or may have
// it, in the order of their names. It changes nothing and reads no clock.
//
// Call it only once both caches have every object: to a cache that is still filling,
// a running pod looks absent. Call [actualstate.Cache.Advance] first. Carry out at most
// one Action of a single-node volume at a time, and decide again after each.
func Decide(desired *desiredstate.Cache, actual *actualstate.Cache, policy Policy, handle string, now time.Time) []Step {
	return policy.On(plan.View{Desired: desired, Actual: actual, Now: now}).Volume(handle)
}

// NodePatch returns the JSON merge patch for a Node's status that brings its volumesAttached and its dead
// mounts into line, or nil if they are. The patch holds only at the version of the Node that actual has.
func NodePatch(desired *desiredstate.Cache, actual *actualstate.Cache, policy Policy, node string, now time.Time) []byte {
	if change, differs := policy.On(plan.View{Desired: desired, Actual: actual, Now: now}).NodePatch(node); differs {
		return patch.JSON(change)
	}
	return nil
}

type (
	// Policy is the configuration that [Decide] needs: Driver, Mode, DetachFences and ForceDetachAfter.
	Policy = plan.Policy
	// Step is the decision for one volume on one node: an Action with its arguments, or a Wait.
	Step = plan.Step
	// Action is the next thing to do for one volume on one node.
	Action = plan.Action
	// Waiver is why a Detach removes its record with no call to the backend. The zero value is none.
	Waiver = plan.Waiver
	// Wait says why a volume is not where it should be, and what a person can do about it.
	Wait = plan.Wait
	// Reason is why a volume waits. docs/stuck-volumes.md explains each.
	Reason = plan.Reason
	// Mode says whether Kubernetes' own attach/detach controller runs beside Mooring.
	// The wrong one is noisy, but never unsafe.
	Mode = plan.Mode
)

const (
	// Sidecar is for a cluster whose attach/detach controller runs, as in every managed one.
	Sidecar = plan.Sidecar
	// Standalone is for a cluster that has turned that controller off.
	Standalone = plan.Standalone
)

const (
	// None means that the placement is as it should be, or waits.
	None = plan.None
	// Attach stores Step.VolumeAttachment if there is no claimed one, decides again once the
	// cache has seen that, calls the backend, and then stores it with the status attached.
	Attach = plan.Attach
	// Detach deletes the VolumeAttachment, withdraws the volume from the Node, decides
	// again on a live read of that, calls the backend, and removes the finalizer, after
	// [actualstate.Cache.Release]. With Force, it first reads the node's pods, the Node and
	// its Lease from the API server, and calls [actualstate.Cache.AddDeadMount].
	Detach = plan.Detach
	// Record stores Step.VolumeAttachment, and then sets its status to Step.Attached.
	// It also removes the placement's bridges, and copies the status to its aliases.
	Record = plan.Record
	// Replace removes a VolumeAttachment that is being deleted although it is wanted,
	// with no backend call, after storing a bridge from which it is recorded anew.
	Replace = plan.Replace
	// Discard deletes Step.Request, which nothing was ever attached for.
	Discard = plan.Discard
)

// The reasons to wait.
const (
	ReasonMounted         = plan.ReasonMounted
	ReasonCannotFence     = plan.ReasonCannotFence
	ReasonNodeVanished    = plan.ReasonNodeVanished
	ReasonNodeIDChanged   = plan.ReasonNodeIDChanged
	ReasonOutageBrake     = plan.ReasonOutageBrake
	ReasonClaimUnresolved = plan.ReasonClaimUnresolved
	ReasonStillWanted     = plan.ReasonStillWanted
	ReasonDetachFailed    = plan.ReasonDetachFailed
	ReasonHeldElsewhere   = plan.ReasonHeldElsewhere
	ReasonNodeNotLive     = plan.ReasonNodeNotLive
	ReasonDeadMount       = plan.ReasonDeadMount
	ReasonVolumeDeleting  = plan.ReasonVolumeDeleting
	ReasonOtherFinalizer  = plan.ReasonOtherFinalizer
	ReasonNodeFull        = plan.ReasonNodeFull
	ReasonAttachFailed    = plan.ReasonAttachFailed
	ReasonNoNodeID        = plan.ReasonNoNodeID
	ReasonUnknownVolume   = plan.ReasonUnknownVolume
	ReasonAPIError        = plan.ReasonAPIError
	ReasonQueued          = plan.ReasonQueued
)
