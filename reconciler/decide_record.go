package reconciler

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/kinship"
)

// upkeep makes the durable record true and complete before anything else is done.
func (s *site) upkeep() (_ Step, due bool) {
	if s.holder == nil {
		return Step{}, false
	}
	if s.holder != s.main && s.main != nil && s.main.Deleting {
		return s.waitForFinalizers(), true
	}
	step := s.recordStep(Record, s.toSave())
	step.Timers = s.attachment.Timers
	if s.holder != s.main {
		return step, true
	}
	m := s.main
	// A Node that is gone tells no kubelet anything, and an unwanted volume is about to leave.
	step.Unconfirm = m.Attached && !m.Deleting && !s.sound() && s.kin != kinship.NoMachine && (s.wanted() || s.kin != kinship.SameMachine)
	step.saved.WasAttached = step.saved.WasAttached || step.Unconfirm
	// Left in place, an override would apply to some later detach that nobody vouched for.
	step.ClearOverride = m.Override != "" && s.wanted() && s.state == mooring.Live && s.kin <= kinship.Restarted
	return step, step.Unconfirm || step.ClearOverride || !stores(m, step.saved) ||
		slices.ContainsFunc(s.attachment.Others, func(other *actualstate.Record) bool { return spent(other, m) || lags(other, m) })
}

func stores(r *actualstate.Record, saved actualstate.Saved) bool {
	return r.Intact && r.Finalizer && r.Saved == saved && (saved.NodeID == "" || r.AnnotatedNodeID == saved.NodeID)
}

// spent reports whether main has taken over another record's job. A bridge outlasts
// a main that is being deleted, which another leader may be about to remove.
func spent(other, main *actualstate.Record) bool {
	return other.Kind == actualstate.Bridge && other.Claimed() && !main.Deleting || other.Kind == actualstate.Alias && other.Finalizer
}

// lags reports whether an alias has yet to show main's status.
func lags(alias, main *actualstate.Record) bool {
	return alias.Kind == actualstate.Alias && !alias.Deleting && alias.Attached != main.Attached
}

func (s *site) toSave() actualstate.Saved {
	saved := s.saved
	saved.Handle = s.Handle
	adopting := s.holder == nil || !s.holder.Intact
	if v := s.volume; v != nil && (adopting || s.pod != nil) {
		saved.ClaimNamespace, saved.ClaimName = v.Claim.Namespace, v.Claim.Name
		ref := cmp.Or(v.SecretRef, &v1.SecretReference{})
		saved.SecretNamespace, saved.SecretName = ref.Namespace, ref.Name
		saved.Fences, saved.MultiNode = s.fences(), s.multiNode(s.Placement)
	}
	// What a pod once wanted is ours to remove, and so is whatever we create.
	podWanted := s.pod != nil || adopting && s.holder != nil && (s.desired.Used(s.Placement) || s.node.InUse(s.Handle))
	saved.Owned = saved.Owned || podWanted || s.main == nil
	if s.attachment != nil {
		saved.WasAttached = saved.WasAttached || slices.ContainsFunc(s.attachment.Others, (*actualstate.Record).Mountable)
	}
	return saved
}

// recordStep describes the volume by its PV, or by what was saved if that is gone.
func (s *site) recordStep(action Action, saved actualstate.Saved) Step {
	volume := mooring.Volume{Driver: s.policy.Driver, Handle: s.Handle}
	if s.volume != nil {
		volume = s.volume.Volume
	} else if s.holder != nil {
		volume.PersistentVolume = s.holder.PersistentVolume
		if saved.SecretName != "" {
			volume.SecretRef = &v1.SecretReference{Namespace: saved.SecretNamespace, Name: saved.SecretName}
		}
	}
	return Step{Action: action, saved: saved, Attachment: mooring.Attachment{
		Volume:  volume,
		Machine: mooring.Machine{NodeName: s.Node, NodeID: saved.NodeID, ProviderID: saved.ProviderID},
	}}
}

func (s *site) waitForFinalizers() Step {
	return s.wait(ReasonOtherFinalizer,
		"VolumeAttachment "+s.main.Name+" must be replaced, and is held by finalizer "+strings.Join(s.main.OtherFinalizers, ", "))
}
