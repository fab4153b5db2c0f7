package plan

import (
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
)

// Several PVs may name one disk. These functions say which of them speak for it.

// describe returns the volume as the record's own PV describes it, or else as the first by name does. It may be nil.
func (w *Planner) describe(handle string, r *actualstate.Record) (best *desiredstate.Volume) {
	for v := range w.Desired.Volumes(handle) {
		if r != nil && v.PersistentVolume == r.PersistentVolume {
			return v
		}
		if best == nil || v.PersistentVolume < best.PersistentVolume {
			best = v
		}
	}
	if r != nil && r.Inline != nil {
		return &desiredstate.Volume{Volume: *r.Inline}
	}
	return best
}

// sharing reports whether the volume may be on several nodes at once, which every PV that a pod or
// a record uses must allow. mixed is true if there are several PVs, so that any use can change the answer.
func (w *Planner) sharing(handle string) (multiNode, mixed bool) {
	var described, votes, against int
	vote := func(allows bool) {
		if votes++; !allows {
			against++
		}
	}
	for v, used := range w.Desired.Volumes(handle) {
		if described++; used {
			vote(v.MultiNode())
		}
	}
	for r := range w.Actual.Sources(handle) {
		if v := w.describe(handle, r); v != nil && v.PersistentVolume == r.PersistentVolume {
			vote(v.MultiNode())
		} else if r.Claimed() { // its PV is gone
			described++
			vote(r.Saved.MultiNode)
		}
	}
	return votes > 0 && against == 0, described > 1
}

// fencingOf says whether a detach of the volume, which may be nil, cuts a running machine off.
func (w *Planner) fencingOf(v *desiredstate.Volume, saved actualstate.Saved) desiredstate.Fencing {
	if v == nil {
		return desiredstate.Fencing{Fences: saved.Fences}
	}
	f := w.Desired.Fencing(v, saved.ByClass)
	switch {
	case w.policy.Passive:
		f.Fences = false
	case f.Kind != "":
	case w.policy.DetachFences == nil:
		f.Fences = saved.Fences
	default:
		f.Fences = w.policy.DetachFences(v.Volume)
	}
	return f
}

// Fences reports whether a detach cuts a running machine off from a volume. Either argument may be nil.
func (w *Planner) Fences(v *desiredstate.Volume, holder *actualstate.Record) bool {
	if holder == nil {
		return w.fencingOf(v, actualstate.Saved{}).Fences
	}
	if v == nil {
		v = w.describe(holder.Handle, holder)
	}
	return w.fencingOf(v, holder.Saved).Fences
}
