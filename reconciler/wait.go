package reconciler

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Reason is why a volume waits. docs/stuck-volumes.md explains each.
type Reason string

// Reasons that keep a volume on a node.
const (
	ReasonMounted         Reason = "Mounted"
	ReasonCannotFence     Reason = "CannotFence"
	ReasonNodeVanished    Reason = "NodeVanished"
	ReasonNodeIDChanged   Reason = "NodeIDChanged"
	ReasonOutageBrake     Reason = "OutageBrake"
	ReasonClaimUnresolved Reason = "ClaimUnresolved"
	ReasonStillWanted     Reason = "StillWanted"
	ReasonDetachFailed    Reason = "DetachFailed"
)

// Reasons that keep a volume off a node.
const (
	ReasonHeldElsewhere  Reason = "HeldElsewhere"
	ReasonUnrecorded     Reason = "Unrecorded"
	ReasonNodeNotLive    Reason = "NodeNotLive"
	ReasonDeadMount      Reason = "DeadMount"
	ReasonVolumeDeleting Reason = "VolumeDeleting"
	ReasonOtherFinalizer Reason = "OtherFinalizer"
	ReasonNodeFull       Reason = "NodeFull"
	ReasonAttachFailed   Reason = "AttachFailed"
)

// Reasons that do either.
const (
	ReasonNoNodeID      Reason = "NoNodeID"
	ReasonUnknownVolume Reason = "UnknownVolume"
	ReasonAPIError      Reason = "APIError"
)

const (
	sayOff      = "annotate the VolumeAttachment with " + mooring.AnnotationOverride + "=" + mooring.OverrideMachineOff
	sayDetached = "annotate the VolumeAttachment with " + mooring.AnnotationOverride + "=" + mooring.OverrideDetached
)

var remedies = map[Reason]string{
	ReasonMounted:         "Wait for the kubelet to unmount it. If it never does, read the logs of the kubelet and the node plugin.",
	ReasonCannotFence:     "Power the machine off. Then taint the Node node.kubernetes.io/out-of-service, or " + sayOff + ".",
	ReasonNodeVanished:    "Wait, or power the machine off and " + sayOff + ".",
	ReasonNodeIDChanged:   "Delete the node's pods that use the volume. Or, if the old ID is another machine's, power that off and " + sayOff + ".",
	ReasonOutageBrake:     "Repair the control plane or the network. If this machine is off, taint the Node node.kubernetes.io/out-of-service.",
	ReasonClaimUnresolved: "Restore the claim and its PersistentVolume, or delete the pod.",
	ReasonStillWanted:     "Delete what holds the volume, or run both pods on one node.",
	ReasonDetachFailed:    "Fix the cause; the call is retried. If the volume is in fact detached, " + sayDetached + ".",
	ReasonHeldElsewhere:   "Wait for the volume to leave the other node.",
	ReasonUnrecorded:      "Find out who attached it, and detach it at the storage backend.",
	ReasonNodeNotLive:     "Bring the node back, or delete the pod so that it runs elsewhere.",
	ReasonDeadMount:       "Delete the node's pods that use the volume, so that the kubelet unmounts it, or reboot the node.",
	ReasonVolumeDeleting:  "Delete the pod, and bind its claim to a PersistentVolume that is not being deleted.",
	ReasonOtherFinalizer:  "Have the finalizer's owner remove it from the VolumeAttachment.",
	ReasonNodeFull:        "Move a pod with volumes off the node, or correct the driver's volume limit.",
	ReasonAttachFailed:    "Fix the cause; the call is retried.",
	ReasonNoNodeID:        "Start the driver's node plugin on the node. If the node is gone for good, detach by hand and " + sayDetached + ".",
	ReasonUnknownVolume:   "Create the PersistentVolume again, or detach by hand and " + sayDetached + ".",
	ReasonAPIError:        "Check the API server, admission webhooks and Mooring's RBAC; the request is retried.",
}

// Wait says why a volume is not where it should be.
type Wait struct {
	Reason Reason `json:"reason"`
	// Node is where the cause lies. For a volume that is held elsewhere, that is the other node.
	Node    string `json:"node"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// Since is when the wait began, if known. [Decide] leaves it zero.
	Since time.Time `json:"since,omitzero"`
}

// String returns the wait as one line.
func (w Wait) String() string { return fmt.Sprintf("%s: %s. %s", w.Reason, w.Message, w.Remedy) }

// The message leaves room for the remedy in an Event.
const messageLimit = 700

func waitFor(reason Reason, node, message string) Wait {
	return Wait{Reason: reason, Node: node, Message: text.Clean(message, messageLimit), Remedy: remedies[reason]}
}

func (w Wait) says(other Wait) bool { return w.Reason == other.Reason && w.Message == other.Message }

func (w Wait) annotation() string {
	w.Since = w.Since.UTC().Truncate(time.Second)
	return string(patch.JSON(w))
}

// parseWait is for display alone: nothing is ever decided by a wait annotation.
func parseWait(annotation string) (Wait, bool) {
	var w Wait
	if annotation == "" || json.Unmarshal([]byte(annotation), &w) != nil || w.Reason == "" {
		return Wait{}, false
	}
	return w, true
}
