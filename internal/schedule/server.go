package schedule

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/apierr"
)

const (
	// enoughWriters keep an API server busy. With more it works in batches, which is faster, but each write takes longer.
	enoughWriters = 32
	// So there are more only while most calls are prepared within this time, and so begin inside the head start.
	promptWrite = 150 * time.Millisecond
	// besideRescue leave it time for the reads and writes of one.
	besideRescue = 2
)

// serverHasRoom reports whether another job that is no rescue may begin to write. If not, it sets the alarm for when one may.
func (s *Scheduler) serverHasRoom(enough int) bool {
	recent, now := &s.slots.recentWriters, s.clock.Now()
	for recent.Len() >= enough {
		oldest := recent.Front()
		if slowAt := oldest.Value.(*Job).since.Add(apierr.SlowWrite); slowAt.After(now) {
			s.alarms.Put(mooring.Placement{}, slowAt)
			return false
		}
		recent.Remove(oldest)
	}
	return true
}

// prepared learns how many writers the API server can take, from how long one has needed. It settles where a fifth are late.
func (s *Scheduler) prepared(took time.Duration) {
	switch slots := &s.slots; {
	case took >= promptWrite:
		slots.extraWriters = max(0, slots.extraWriters-4)
	case s.crowded():
		slots.extraWriters = min(slots.extraWriters+1, max(0, s.limits.MaxCalls-enoughWriters))
	}
}

// crowded reports whether most of the room for writing is taken.
func (s *Scheduler) crowded() bool {
	return s.slots.writing >= min(s.slots.allowed, enoughWriters*3/4)
}

// slowDown blames no volume for an API server that is overloaded. Each success then doubles what is allowed.
func (s *Scheduler) slowDown(now time.Time, delay time.Duration) {
	if !now.Before(s.slots.pausedUntil) {
		s.slots.allowed = max(1, s.slots.allowed/4)
	}
	s.slots.pausedUntil = alarm.Later(s.slots.pausedUntil, now.Add(delay))
	s.alarms.Put(mooring.Placement{}, s.slots.pausedUntil)
}
