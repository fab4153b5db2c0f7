package mooring

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/nodes"
)

// NodeState says how far a node's own reports can be trusted.
type NodeState string

// The states of a node, in the order in which [Judge] tries them.
const (
	// Down is a machine known to be off. It cannot write.
	Down NodeState = "Down"
	// Live is a node whose kubelet speaks for it, ready or not.
	Live NodeState = "Live"
	// Unreachable is a node whose kubelet is silent. The machine may still write.
	Unreachable NodeState = "Unreachable"
	// Vanished is a Node that was deleted while Live, or never seen. The machine may still write.
	Vanished NodeState = "Vanished"
)

// Proof is the ground on which a volume leaves a node that may have it mounted.
type Proof string

// [Judge] gives the first three. The rest concern one attachment.
const (
	ProofTaint      Proof = "Taint"
	ProofMarkDown   Proof = "MarkDown"
	ProofMachineOff Proof = "MachineOff"
	ProofOperator   Proof = "Operator"
	ProofNotListed  Proof = "NotListed"
	ProofFence      Proof = "Fence"
	// ProofTimeout is an assumption, not evidence: ForceDetachAfter has passed.
	ProofTimeout Proof = "Timeout"
)

const taintCloudShutdown = "node.cloudprovider.kubernetes.io/shutdown"

// NodeHealth is what a Node object says about its machine. It is comparable.
type NodeHealth struct {
	UID    types.UID
	BootID string
	Ready  v1.ConditionStatus
	// PowerTaint is true under the out-of-service taint or the cloud's shutdown taint.
	PowerTaint bool
	// MarkedDown is true while nothing on the Node voids its [MarkDown] annotation.
	MarkedDown bool
	// MarkedRenewal is the Lease's renewTime when the mark was made.
	MarkedRenewal time.Time
}

// HealthOf reads a Node's health.
func HealthOf(node *v1.Node) NodeHealth {
	ready := nodes.Ready(node)
	h := NodeHealth{UID: node.UID, BootID: node.Status.NodeInfo.BootID, Ready: ready.Status}
	for _, taint := range node.Spec.Taints {
		h.PowerTaint = h.PowerTaint || taint.Key == v1.TaintNodeOutOfService || taint.Key == taintCloudShutdown
	}
	if mark, ok := downMarkOf(node); ok && !ready.LastHeartbeatTime.After(mark.Heartbeat) {
		h.MarkedDown, h.MarkedRenewal = true, mark.Renewal.UTC()
	}
	return h
}

// Suspect reports whether judging the node needs its Lease. A Node that exists
// and is not suspect is Live.
func (h NodeHealth) Suspect() bool {
	return h.Ready == v1.ConditionUnknown || h.PowerTaint || h.MarkedDown
}

// Lease is a reading of a node's Lease. The zero value is a missing Lease.
type Lease struct {
	// Renewed is the renewTime, on the node's clock.
	Renewed  time.Time
	Duration time.Duration
	// FirstSeen is when this renewTime was first read, on the reader's clock, if known.
	// It lets the Lease of a node whose clock runs ahead run out.
	FirstSeen time.Time
}

// Expiry is when the Lease runs out unless it is renewed.
func (l Lease) Expiry() time.Time {
	if !l.FirstSeen.IsZero() && l.FirstSeen.Before(l.Renewed) {
		return l.FirstSeen.Add(l.Duration)
	}
	return l.Renewed.Add(l.Duration)
}

// Evidence is all that is known of one machine.
type Evidence struct {
	// Health is from the Node, or from its last state if Deleted. It is zero if that is unknown.
	Health  NodeHealth
	Deleted bool
	Lease   Lease
	// MachineOff is true if a [MachineChecker] found the machine stopped or gone.
	MachineOff bool
}

// Judge returns a node's state at the time its Lease was read, and for Down the proof.
func Judge(e Evidence, now time.Time) (NodeState, Proof) {
	missing := e.Lease.Renewed.IsZero()
	renewing := !missing && now.Before(e.Lease.Expiry())
	silent := e.Health.Ready == v1.ConditionUnknown && !renewing
	live := !e.Deleted && !silent
	switch {
	// Deleting a Node deletes its Lease, so a missing one counts only if the kubelet was silent anyway.
	case e.Health.PowerTaint && (silent || !renewing && !missing):
		return Down, ProofTaint
	case e.Health.MarkedDown && !e.Lease.Renewed.After(e.Health.MarkedRenewal):
		return Down, ProofMarkDown
	case e.MachineOff && !live:
		return Down, ProofMachineOff
	case live:
		return Live, ""
	case silent:
		return Unreachable, ""
	default:
		return Vanished, ""
	}
}
