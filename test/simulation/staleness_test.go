package simulation

import (
	"slices"
	"time"
)

// inFlight is how old a controller's knowledge can be when nothing is wrong with its link.
const inFlight = 500 * time.Millisecond

const anyone = ""

// stall is a time in which one process may be behind on one resource: by a delay, or else since a moment.
type stall struct {
	who, resource string
	by            time.Duration
	since         time.Time
	// until is zero for as long as nobody knows when it will end.
	until time.Time
}

func (s *stall) reaches(t time.Time) bool { return s.until.IsZero() || !s.until.Before(t) }

// stalls are all the excuses that a controller has for acting on old facts.
type stalls []*stall

func (all *stalls) add(s stall) *stall {
	*all = append(*all, &s)
	return &s
}

func (all *stalls) end(who string) {
	for _, s := range *all {
		if s.who == who && s.reaches(time.Now()) {
			s.until = time.Now()
		}
	}
}

// horizon is the oldest moment whose facts about these resources a process may still be acting on.
func (c *checker) horizon(who string, resources ...string) time.Time {
	decided := time.Now().Add(-inFlight)
	if c.slowUntil.Add(2 * maxLatency).After(decided) {
		decided = decided.Add(-2 * maxLatency)
	}
	oldest := decided
	for _, s := range c.stalls {
		seen := s.since
		if s.by > 0 {
			seen = decided.Add(-s.by)
		}
		if (who == anyone || s.who == who) && slices.Contains(resources, s.resource) && s.reaches(decided) && seen.Before(oldest) {
			oldest = seen
		}
	}
	return oldest
}

// calmSince reports whether every controller has been up to date since t.
func (c *checker) calmSince(t time.Time) bool {
	return c.slowUntil.Before(t) && !slices.ContainsFunc(c.stalls, func(s *stall) bool { return s.reaches(t) })
}
