package reconciler

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/kinship"
)

const (
	// vanishedGrace lets the kubelet of a deleted Node, if it lives, unmount what its pods left.
	vanishedGrace = time.Minute
	// lookAgain paces a wait whose end no change to the placement announces. It costs no request.
	lookAgain = time.Second
)

// release decides for a node that may have the volume and should not.
func (s *site) release() Step {
	if claim, held := s.unresolvedClaim(); s.doubtsPod {
		return s.inspect()
	} else if held {
		s.recheckAt(s.now.Add(lookAgain))
		return s.wait(ReasonClaimUnresolved, "a pod on node "+s.Node+" names claim "+claim.String()+", which leads to no PersistentVolume")
	}
	if s.request == s.main && s.pod == nil {
		return s.wait(ReasonStillWanted, "VolumeAttachment "+s.main.Name+" must go, and is its creator's to delete")
	}
	step := s.recordStep(Detach, s.saved)
	step.SkipCall = s.main.Override == mooring.OverrideDetached
	// To CSI, an empty node ID means every node.
	if s.saved.NodeID == "" && !step.SkipCall {
		return s.wait(ReasonNoNodeID, "no node ID was saved for node "+s.Node+", and it has none for driver "+s.policy.Driver)
	}
	if !s.mayBeMounted() {
		return step
	}
	if s.renamed() && !s.node.InUse(s.Handle) {
		step.AlsoFrom = s.node.ID()
	}
	evidence, probe := s.evidence(), s.probe()
	if evidence.Deleted || evidence.Health.Suspect() {
		if probe == nil {
			return s.inspect()
		}
		s.recheckAt(probe.Expiry())
		if s.kin != kinship.OtherMachine && s.kin != kinship.Undecided { // a namesake's Lease says nothing of this machine
			evidence.Lease = probe.Lease
		}
		if state, proof := mooring.Judge(evidence, probe.At); state != mooring.Live {
			return s.force(step, state, proof, !probe.BrakeUntil.IsZero())
		}
	}
	return s.wait(ReasonMounted, "node "+s.Node+" is Live and has not reported the volume unmounted")
}

func (s *site) unresolvedClaim() (_ types.NamespacedName, held bool) {
	claims := []types.NamespacedName{s.saved.Claim()}
	if s.volume != nil && s.volume.Claim != claims[0] {
		claims = append(claims, s.volume.Claim)
	}
	for _, claim := range claims {
		for pod := range s.desired.Unresolved(s.Node, claim) {
			if s.counts(pod) {
				return claim, true
			}
		}
	}
	return types.NamespacedName{}, false
}

// former is the deleted Node that the record was made for, if its last state is known.
func (s *site) former() *actualstate.Former {
	f := s.node.Former
	if f != nil && (f.Health.UID == s.saved.NodeUID || s.saved.BootID != "" && f.Health.BootID == s.saved.BootID) {
		return f
	}
	return nil
}

func (s *site) mayBeMounted() bool {
	if !s.holder.Mountable() {
		return false
	}
	switch s.kin {
	case kinship.Undecided, kinship.OtherMachine:
		return true
	case kinship.NoMachine:
		return s.former().MayUse(s.Handle) || s.former().Health.UID != s.saved.NodeUID
	case kinship.SameMachine, kinship.Restarted:
	}
	// A machine that has registered anew may not have reported its mounts yet.
	rebooted := s.saved.BootID != "" && s.node.Health.BootID != "" && s.saved.BootID != s.node.Health.BootID
	if s.saved.NodeUID != s.node.Health.UID && !rebooted && s.now.Before(s.node.Settled) {
		s.recheckAt(s.node.Settled)
		if f := s.former(); f.MayUse(s.Handle) || f.Health.UID != s.saved.NodeUID {
			return true
		}
	}
	return s.node.InUse(s.Handle)
}

// evidence is about the machine that the record was made for, without its Lease.
func (s *site) evidence() mooring.Evidence {
	evidence := mooring.Evidence{MachineOff: s.node.MachineOff(s.saved.NodeID), Deleted: s.kin > kinship.Restarted}
	if !evidence.Deleted {
		evidence.Health = s.node.Health
	} else if f := s.former(); f != nil {
		evidence.Health = f.Health
	}
	return evidence
}

// force decides for a volume that may be mounted on a node that is not Live.
func (s *site) force(detach Step, state mooring.NodeState, proof mooring.Proof, braked bool) Step {
	timers := actualstate.Timers{Stranded: cmp.Or(s.attachment.Timers.Stranded, s.now)}
	if state == mooring.Vanished && (s.kin != kinship.NoMachine || !s.desired.Used(s.Placement)) {
		timers.Deserted = cmp.Or(s.attachment.Timers.Deserted, s.now)
	}
	var wait Step
	switch {
	case state == mooring.Down:
	case detach.SkipCall || s.main.Override == mooring.OverrideMachineOff:
		proof = mooring.ProofOperator
	case s.renamed() && s.node.InUse(s.Handle):
		timers, wait = actualstate.Timers{}, s.wait(ReasonNodeIDChanged,
			"the volume was attached to "+s.saved.NodeID+", and node "+s.Node+", which reports it in use, is now "+s.node.ID())
	case s.attachment.Listing == actualstate.Missing:
		proof = mooring.ProofNotListed
	default:
		if proof, wait = s.withoutProofOfPowerOff(state, timers); proof != "" && braked {
			proof, wait = "", s.wait(ReasonOutageBrake, "most nodes are silent or just were, so node "+s.Node+" may be running")
		}
	}
	if proof == "" {
		wait.Attachment, wait.Timers, wait.askBackend = detach.Attachment, timers, true
		return wait
	}
	detach.Attachment.Force, detach.Proof, detach.Timers = true, proof, timers
	return detach
}

// withoutProofOfPowerOff returns the ground for cutting off a machine that may be running, or a wait.
func (s *site) withoutProofOfPowerOff(state mooring.NodeState, timers actualstate.Timers) (mooring.Proof, Step) {
	if !s.fences() {
		if after := s.policy.ForceDetachAfter; after > 0 && s.passed(timers.Stranded.Add(after)) {
			return mooring.ProofTimeout, Step{}
		}
		return "", s.wait(ReasonCannotFence, "node "+s.Node+" is "+string(state)+" and may still be writing, and a detach would not stop it")
	}
	if state == mooring.Unreachable || !timers.Deserted.IsZero() && s.passed(timers.Deserted.Add(vanishedGrace)) {
		return mooring.ProofFence, Step{}
	}
	return "", s.wait(ReasonNodeVanished,
		"the machine of node "+s.Node+" may be running; the volume leaves a minute after its last pod there is gone, or its name is taken")
}

// passed reports whether t has come, and otherwise asks to be called again when it does.
func (s *site) passed(t time.Time) bool {
	if s.now.Before(t) {
		s.recheckAt(t)
		return false
	}
	return true
}
