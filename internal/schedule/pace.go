package schedule

import (
	"errors"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
)

// firstPatience is how many calls must succeed on a narrowed machine before it is tried wider.
// Each narrowing makes that eight times as many.
const firstPatience = 4

// pace is what has been learned of how many calls a machine takes at once.
// It starts wide, since some drivers batch what arrives together.
type pace struct {
	places int
	// refused has the jobs that were refused as busy and wait to try again. They narrow the machine once
	// there are two, since one may be a bad volume, and change places only once one of them has succeeded.
	refused  []*Job
	narrowed bool
	// answered counts the calls that have ended in any other way, and streak the successes while others waited.
	answered, streak, patience int
}

// attempt is a job's latest call.
type attempt struct {
	began time.Time
	// As it began, the machine had so many places, other calls in flight, and calls answered.
	width, crowd, answeredBefore int
	// refused is true once the job has been refused for lack of a place. The machine then had taken so many.
	refused bool
	taken   int
}

// window is how many calls the machine gets at once.
func (p *pace) window() int {
	if p.narrowed {
		return p.narrowest()
	}
	return p.places
}

func (p *pace) narrowest() int {
	most := p.places
	for _, j := range p.refused {
		most = min(most, j.taken)
	}
	return most
}

func (p *pace) forget(j *Job) {
	p.refused = slices.DeleteFunc(p.refused, func(other *Job) bool { return other == j })
	p.narrowed = p.narrowed && len(p.refused) > 1
}

func (m *machine) inFlight() (n int) {
	for _, j := range m.placed {
		if j.phase == calling {
			n++
		}
	}
	return n
}

// hasPlaceFor reports whether a job may have a place, and if not, when it may although no call ends.
// A call that takes far longer than the others may hang for its own reasons, so it keeps no first try out.
func (s *Scheduler) hasPlaceFor(j *Job, now time.Time) (free bool, recheck time.Time) {
	m := j.machine
	switch {
	case j.refused:
		return len(m.placed) < m.narrowest(), recheck
	case len(m.placed) >= s.limits.MaxCallsPerNode:
		return false, recheck
	case len(m.placed) < m.window():
		return true, recheck
	}
	taken, typical := 0, s.typical()
	for _, other := range m.placed {
		straggles := other.began.Add(max(time.Second, 2*typical))
		if other.phase != calling || typical < 0 {
			taken++
		} else if now.Before(straggles) {
			taken, recheck = taken+1, alarm.Sooner(recheck, straggles)
		}
	}
	return taken < m.window(), recheck
}

const durationsKept = 9

// typical is the median time of the last calls that succeeded, or negative if none has.
func (s *Scheduler) typical() time.Duration {
	if len(s.durations) == 0 {
		return -1
	}
	return slices.Sorted(slices.Values(s.durations))[(len(s.durations)-1)/2]
}

// learn takes in the result of a call. It returns true if the job should wait for a place and try again, with no backoff.
func (s *Scheduler) learn(j *Job, err error, now time.Time) (again bool) {
	m := j.machine
	if !errors.Is(err, mooring.ErrMachineBusy) {
		if m.answered++; err == nil {
			s.durations = append(s.durations[max(0, len(s.durations)-durationsKept+1):], now.Sub(j.began))
			s.succeeded(j)
		}
		m.forget(j)
		return false
	}
	taken := m.inFlight() + m.answered - j.answeredBefore
	_, delayAsked := errors.AsType[*mooring.RetryAfterError](err)
	switch {
	// The machine took none of our calls, so it is not those that it is busy with.
	case taken == 0:
		m.refused, m.narrowed = nil, false
		return false
	// It had a place and is refused again, or is known to be a bad volume.
	case j.refused && j.crowd < m.narrowest(), j.lane == retryLane, delayAsked:
		m.forget(j)
		return false
	}
	if !slices.Contains(m.refused, j) {
		m.refused = append(m.refused, j)
	}
	j.refused, j.taken, m.narrowed = true, taken, m.narrowed || len(m.refused) > 1
	return true
}

func (s *Scheduler) succeeded(j *Job) {
	m := j.machine
	switch {
	case j.refused && m.narrowed && m.narrowest() < m.places:
		m.places, m.streak, m.patience = m.narrowest(), 0, min(m.patience*8, 1024)
		s.taught = m.places
	// A call from before the last widening says nothing of the new width, whose refusals may still be on their way.
	case j.width == m.places && m.inFlight()+1 >= m.places && len(m.refused) == 0 && (len(m.waiting) > 0 || m.places > s.taught):
		if m.streak++; m.streak >= m.patience {
			// This width has been borne out, so new machines may start from it.
			s.taught = max(s.taught, m.places)
			m.places, m.streak = min(2*m.places, s.limits.MaxCallsPerNode), 0
		}
	}
}
