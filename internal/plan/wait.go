package plan

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/record"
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
	ReasonQueued        Reason = "Queued"
)

const (
	sayOff      = "annotate the VolumeAttachment with " + mooring.AnnotationOverride + "=" + mooring.OverrideMachineOff
	sayDetached = "annotate the VolumeAttachment with " + mooring.AnnotationOverride + "=" + mooring.OverrideDetached
)

var remedies = map[Reason]string{
	ReasonMounted:         "Wait for the kubelet to unmount it. If it never does, read the logs of the kubelet and the node plugin.",
	ReasonCannotFence:     "Power the machine off. Then run mooring mark-down, taint the Node node.kubernetes.io/out-of-service, or " + sayOff + ".",
	ReasonNodeVanished:    "Wait, or power the machine off and " + sayOff + ".",
	ReasonNodeIDChanged:   "Delete the node's pods that use the volume. Or, if the old ID is another machine's, power that off and " + sayOff + ".",
	ReasonOutageBrake:     "Repair the control plane or the network. If this machine is off, taint the Node node.kubernetes.io/out-of-service.",
	ReasonClaimUnresolved: "Restore the claim and its PersistentVolume, or delete the pod.",
	ReasonStillWanted:     "Delete what holds the volume, or run both pods on one node.",
	ReasonDetachFailed:    "Fix the cause; the call is retried. If the volume is in fact detached, " + sayDetached + ".",
	ReasonHeldElsewhere:   "Wait for the volume to leave the other node.",
	ReasonNodeNotLive:     "Bring the node back, or delete the pod so that it runs elsewhere.",
	ReasonDeadMount:       "Delete the node's pods that use the volume, so that the kubelet unmounts it, or reboot the node.",
	ReasonVolumeDeleting:  "Delete the pod, and bind its claim to a PersistentVolume that is not being deleted.",
	ReasonOtherFinalizer:  "Have the finalizer's owner remove it from the VolumeAttachment.",
	ReasonNodeFull:        "If the driver says that the node is full, move a pod with volumes off it, or correct the driver's volume limit. If it names a quota, wait or raise that.",
	ReasonAttachFailed:    "Fix the cause; the call is retried.",
	ReasonNoNodeID:        "Start the driver's node plugin on the node. If the node is gone for good, detach by hand and " + sayDetached + ".",
	ReasonUnknownVolume:   "Create the PersistentVolume again, or detach by hand and " + sayDetached + ".",
	ReasonQueued:          "Wait: the machine takes only so many calls at once.",
	ReasonAPIError:        "Check the API server, admission webhooks and Mooring's RBAC; the request is retried.",
}

// needsOperator is true of the waits on a lost machine that can last for days.
func (r Reason) needsOperator() bool {
	return r == ReasonCannotFence || r == ReasonNodeIDChanged || r == ReasonClaimUnresolved ||
		r == ReasonNoNodeID || r == ReasonUnknownVolume || r == ReasonOtherFinalizer
}

// Reasons yields every reason.
func Reasons() iter.Seq[Reason] { return maps.Keys(remedies) }

// Wait says why a volume is not where it should be.
type Wait struct {
	Reason Reason `json:"reason"`
	// Node is where the cause lies. For a volume that is held elsewhere, that is the other node.
	Node    string `json:"node"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// Since is when the wait began, if known. A decision leaves it zero.
	Since time.Time `json:"since,omitzero"`
}

// String returns the wait as one line.
func (w Wait) String() string {
	if w.Reason == "" {
		return ""
	}
	return fmt.Sprintf("%s: %s. %s", w.Reason, w.Message, w.Remedy)
}

// The message leaves room for the remedy in an Event.
const messageLimit = 700

// WaitFor returns a wait with its remedy. The message may be outside text.
func WaitFor(reason Reason, node, message string) Wait {
	return Wait{Reason: reason, Node: node, Message: text.Clean(message, messageLimit), Remedy: remedies[reason]}
}

// Says reports whether two waits would read the same, whenever they began.
func (w Wait) Says(other Wait) bool { return w.Reason == other.Reason && w.Message == other.Message }

// Annotation returns the wait as it is stored on a VolumeAttachment, or "" if there is none.
func (w Wait) Annotation() string {
	if w.Reason == "" {
		return ""
	}
	return record.Format(record.Wait{Reason: string(w.Reason), Node: w.Node, Message: w.Message, Remedy: w.Remedy, Since: w.Since.UTC().Truncate(time.Second)})
}

// StoredWait reverses Annotation. It is for display alone: nothing is ever decided by it.
func StoredWait(annotation string) Wait {
	w := record.Parse[record.Wait](annotation)
	return Wait{Reason: Reason(w.Reason), Node: w.Node, Message: w.Message, Remedy: w.Remedy, Since: w.Since}
}

// wait puts a reason into words. The Controller has its own words for the reasons that follow a failure.
func (s *subject) wait(reason Reason, c contest) Wait {
	var message string
	node := s.Node
	switch reason {
	case ReasonMounted:
		message = "node " + node + " is " + string(s.Machine) + " and has not reported the volume unmounted"
	case ReasonCannotFence:
		message = "node " + node + " is " + string(s.Machine) + " and may still be writing, and a detach would not stop it"
	case ReasonNodeVanished:
		message = "the machine of node " + node + " may be running; the volume leaves a minute after its last pod there is gone, or its name is taken"
	case ReasonNodeIDChanged:
		message = "the volume was attached to " + s.where.Saved.NodeID + ", and node " + node + ", which reports it in use, is now " + s.present.NodeID
	case ReasonOutageBrake:
		message = "most nodes are silent or just were, so node " + node + " may be running"
	case ReasonClaimUnresolved:
		message = "a pod on node " + node + " names claim " + s.unresolved.String() + ", which leads to no PersistentVolume"
	case ReasonStillWanted:
		message = "the volume can be on one node only, and " + s.wisher() + " still wants it on node " + node
	case ReasonHeldElsewhere:
		if holder := c.holderBesides(s); holder != nil {
			node, message = holder.Node, "the volume is, or may be, attached to node "+holder.Node
		} else {
			node, message = c.winner.Node, "the volume goes first to node "+c.winner.Node
		}
	case ReasonNodeNotLive:
		if message = "node " + node + " is " + string(s.State); !s.node.Exists {
			message = "node " + node + " does not exist"
		}
	case ReasonDeadMount:
		message = "node " + node + " may still have a mount from before the volume was detached by force"
	case ReasonVolumeDeleting:
		message = "PersistentVolume " + s.volume.PersistentVolume + " is being deleted"
	case ReasonOtherFinalizer:
		message = "VolumeAttachment " + s.main.Name + " must be replaced, and is held by finalizer " + strings.Join(s.main.OtherFinalizers, ", ")
	case ReasonNoNodeID:
		if message = "the CSINode of " + node + " has no node ID for driver " + s.policy.Driver; s.holder != nil && s.where.Saved.NodeID == "" {
			message += ", and none was saved"
		}
	case ReasonUnknownVolume:
		r := cmp.Or(s.unidentified, s.request, s.main)
		node, message = r.Node, "VolumeAttachment "+r.Name+" names PersistentVolume "+r.PersistentVolume+", which does not exist or is another volume now"
	case "":
		return Wait{}
	default:
		message = "on node " + node
	}
	return WaitFor(reason, node, message)
}

// wisher names what wants the volume here. Pods that wait are told this, so a pod's name stays within its namespace.
func (s *subject) wisher() string {
	if s.pod == nil {
		return "VolumeAttachment " + s.request.Name
	}
	for v, used := range s.Desired.Volumes(s.Handle) {
		if used && v != s.volume && v.Claim.Namespace != s.pod.Namespace {
			return "a pod that may be in another namespace"
		}
	}
	return "pod " + s.pod.String()
}
