package mooring

// NodeState says how far a node's own reports can be trusted. docs/lost-nodes.md has the evidence for each.
type NodeState string

// The states of a node.
const (
	// Live is a node whose kubelet speaks for it, ready or not.
	Live NodeState = "Live"
	// Suspect is a node that is Ready=Unknown, and whose Lease has been neither renewed nor
	// run out in the short time that it has been watched. It gains no volume and loses none.
	Suspect NodeState = "Suspect"
	// Unreachable is a node whose kubelet is silent. The machine may still write.
	Unreachable NodeState = "Unreachable"
	// Vanished is a Node that was deleted while Live, or never seen. The machine may still write.
	Vanished NodeState = "Vanished"
	// Down is a machine known to be off. It cannot write.
	Down NodeState = "Down"
)

// Lost reports whether the node's kubelet is known to have fallen silent, so that it will never report a pod stopped.
func (s NodeState) Lost() bool { return s == Unreachable || s == Down }

// MayBeLive reports whether the node's kubelet may still speak for it, so that nothing can be forced.
func (s NodeState) MayBeLive() bool { return s != Unreachable && s != Vanished && s != Down }

// Proof is the ground on which a volume leaves a node that may have it mounted.
type Proof string

// The grounds for a forced detach.
const (
	// ProofTaint is the out-of-service taint on a node whose Lease has run out.
	ProofTaint Proof = "Taint"
	// ProofMarkDown is [MarkDown].
	ProofMarkDown Proof = "MarkDown"
	// ProofMachineOff is a [MachineChecker]'s answer.
	ProofMachineOff Proof = "MachineOff"
	// ProofOperator is [AnnotationOverride].
	ProofOperator Proof = "Operator"
	// ProofNotListed is a [Lister] that showed the volume on the machine, and no longer does.
	ProofNotListed Proof = "NotListed"
	// ProofFence is a detach that itself cuts the machine off.
	ProofFence Proof = "Fence"
	// ProofTimeout is an assumption, not evidence: ForceDetachAfter has passed.
	ProofTimeout Proof = "Timeout"
)

// MachineOff reports whether the proof is that the machine has no power.
func (p Proof) MachineOff() bool {
	return p == ProofTaint || p == ProofMarkDown || p == ProofMachineOff || p == ProofOperator
}
