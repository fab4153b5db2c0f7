package schedule

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
)

const (
	// enoughWriters keep an API server busy. More would only queue there, ahead of a rescue and of everyone else.
	enoughWriters = 32
	// besideRescue leave it time for the reads and writes of one.
	besideRescue = 2
	// A job that has been writing for this long waits for something else, such as a webhook, and makes way.
	slowWrite = 250 * time.Millisecond
)

// serverHasRoom reports whether another job that is no rescue may begin to write. If not, it sets the alarm for when one may.
func (s *Scheduler) serverHasRoom(enough int) bool {
	var writers int
	var roomAt time.Time
	now := s.clock.Now()
	for j, since := range s.slots.writingSince {
		if slowAt := since.Add(slowWrite); slowAt.After(now) && !j.IsRescue() {
			writers, roomAt = writers+1, alarm.Sooner(roomAt, slowAt)
		}
	}
	if writers >= enough {
		s.alarms.Put(mooring.Placement{}, roomAt)
	}
	return writers < enough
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
