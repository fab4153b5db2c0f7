package cluster

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
)

// HeadStart orders two overlapping leaders without a read before every call. Whoever puts a
// record in motion may call the backend for this long, and anyone else keeps off it for this
// long. After that, each reads the record just before a call. docs/safety.md has what it assumes.
const HeadStart = 250 * time.Millisecond

// noteMotion takes every change for another leader's, until [State.Own] says otherwise.
func (s *State) noteMotion(before, after *actualstate.Record) {
	phase := after.Phase()
	inMotion := phase == actualstate.Uncertain || phase == actualstate.Detaching
	switch {
	case inMotion && after.Kind == actualstate.Main && (phase != before.Phase() || before.UID != after.UID):
		s.moved[after.Placement] = s.Now
	// If the leader that removed it has another view than ours, the two must not take turns at full speed.
	case after == nil && before.Claimed():
		s.moved[before.Placement] = s.Now
	case !inMotion && before != nil && before.Kind == actualstate.Main:
		delete(s.moved, before.Placement)
	}
}

// Own says that the last change to a placement's records was ours.
func (s *State) Own(p mooring.Placement) { delete(s.moved, p) }

// QuietUntil is when another leader's head start on a placement ends, or zero if none has one.
func (s *State) QuietUntil(p mooring.Placement) time.Time {
	if at, moved := s.moved[p]; moved && s.Now.Sub(at) < HeadStart {
		return at.Add(HeadStart)
	}
	return time.Time{}
}
