package plan

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// toSave is what the record should store as things stand.
func (s *subject) toSave() actualstate.Saved {
	saved := s.where.Saved
	saved.Handle = s.Handle
	adopting := s.holder == nil || !s.holder.Intact
	if v := s.volume; v != nil && (adopting || s.pod != nil) {
		saved.ClaimNamespace, saved.ClaimName = v.Claim.Namespace, v.Claim.Name
		ref := cmp.Or(v.SecretRef, &v1.SecretReference{})
		saved.SecretNamespace, saved.SecretName = ref.Namespace, ref.Name
		saved.Fences, saved.ByClass, saved.MultiNode = s.fencing.Fences, s.fencing.Kind == desiredstate.KindStorageClass, v.MultiNode()
	}
	// What a pod once wanted is ours to remove, and so is whatever we create.
	podWanted := s.pod != nil || adopting && s.holder != nil && (s.Desired.Used(s.Placement) || s.InUse)
	saved.Owned = saved.Owned || podWanted || s.main == nil
	if s.attachment != nil {
		saved.WasAttached = saved.WasAttached || slices.ContainsFunc(s.attachment.Others, (*actualstate.Record).Mountable)
	}
	// Once more than a reboot speaks against the attachment, or its publish context is gone, it cannot stand as it was.
	if s.holder != s.main || s.Missing && s.Hold != Confirmed {
		saved.HeldBack, saved.StandsFor = false, ""
	}
	return saved
}

// savedAfter is what the record should store once the choice has been carried out.
func (s *subject) savedAfter(choice Choice) actualstate.Saved {
	saved := s.saved
	switch {
	case choice.Status == Unconfirm:
		saved.WasAttached, saved.HeldBack, saved.StandsFor = true, s.Relation == machine.Rebooted && !s.Missing, ""
	case choice.Status == Reinstate:
		saved.StandsFor = s.present.BootID
	case choice.Action == Replace:
		saved.WasAttached = s.main.Mountable()
	case choice.Action == Record && s.holder == nil: // a lost record is restored
		saved = actualstate.SavedOn(saved, s.present)
		saved.WasAttached, saved.Owned = true, true
	case choice.Action == Attach:
		if s.holder == nil || s.Relation != machine.Same {
			saved.Rebooted = saved.NodeUID == s.present.NodeUID
			saved = actualstate.SavedOn(saved, s.present)
		}
		saved.HeldBack, saved.StandsFor = false, ""
	}
	return saved
}

func (s *subject) upkeep() Upkeep {
	switch {
	case s.main != nil && s.main.Kind == actualstate.Unidentified:
		return Unidentified
	case s.holder == nil:
		return UpToDate
	case s.holder != s.main:
		return Displaced
	case s.clearsOverride() || !Stores(s.main, s.saved),
		slices.ContainsFunc(s.attachment.Others, func(other *actualstate.Record) bool { return Spent(other, s.main) || Lags(other, s.main) }):
		return Outdated
	default:
		return UpToDate
	}
}

// clearsOverride is true of one that would otherwise apply to some later detach, which nobody vouched for.
func (s *subject) clearsOverride() bool {
	return s.main != nil && s.main.Override != "" && s.wanted() && s.State == mooring.Live && s.Relation.Continues()
}

// Stores reports whether a record, which may be nil, is claimed and has exactly this saved.
func Stores(r *actualstate.Record, saved actualstate.Saved) bool {
	return r != nil && r.Intact && r.Finalizer && r.Saved == saved && (saved.NodeID == "" || r.AnnotatedNodeID == saved.NodeID)
}

// Spent reports whether main has taken over another record's job. A bridge outlasts
// a main that is being deleted, which another leader may be about to remove.
func Spent(other, main *actualstate.Record) bool {
	return other.Kind == actualstate.Bridge && other.Claimed() && !main.Deleting || other.Kind == actualstate.Alias && other.Finalizer
}

// Lags reports whether an alias has yet to show main's status.
func Lags(alias, main *actualstate.Record) bool {
	return alias.Kind == actualstate.Alias && !alias.Deleting && alias.Attached != main.Attached
}
