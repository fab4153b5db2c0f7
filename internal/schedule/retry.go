package schedule

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// CallError is the failure of a backend call, or of reading its secret. Any other error is the API server's.
type CallError struct{ Err error }

func (e CallError) Error() string { return e.Err.Error() }
func (e CallError) Unwrap() error { return e.Err }

// retry is a placement's run of failures.
type retry struct {
	failed   plan.Action
	failures int
	failure  error
	failedAt time.Time
	backoff  time.Time
	// asked is the earliest retry that the backend has allowed. Nothing shortens it.
	asked time.Time
	// races counts the failures in a row that only mean that a cache was behind. They are not among failures.
	races int
	// forgiven is true if something that could help changed while the action ran.
	forgiven bool
	// awaitsTurn is true if it is among its machine's full, and has not been given the turn.
	awaitsTurn bool
}

// full is the attaches that a machine has refused as [mooring.ErrNodeFull]. What refuses one would refuse
// the rest, so they share one backoff and take turns, the least often refused first.
type full struct {
	waiters []*entry
	// rounds counts the backoffs in a row, and retryAt is the end of the present one.
	rounds  int
	retryAt time.Time
	// freed counts the slots that the machine has freed with no waiter to wake.
	freed int
}

// never stands for a retry that only a turn brings.
const never = 100 * 365 * 24 * time.Hour

// retryAt is the earliest that an entry's task may start.
func (s *Scheduler) retryAt(e *entry) time.Time {
	switch {
	case e.Action == plan.Discard && e.failed != e.Action:
		return s.memory.discarded[e.Placement].next
	case e.failed != e.Action:
		return time.Time{}
	case e.awaitsTurn:
		return e.failedAt.Add(never)
	case e.RetryBy.After(e.failedAt) && e.RetryBy.Before(e.backoff):
		return alarm.Later(e.asked, e.RetryBy)
	default:
		return alarm.Later(e.asked, e.backoff)
	}
}

func (e *entry) status() Status {
	if e.failed != e.Action {
		return Status{}
	}
	return Status{Failure: e.failure, Races: e.races}
}

// busy does not say that a retry is behind, since its failure says more.
func (e *entry) busy() Status {
	return Status{Busy: true, Behind: e.behind && (e.failed != e.Action || e.failures == 0)}
}

// settle takes in the result of an action.
func (s *Scheduler) settle(j *Job, err error, now time.Time) {
	e, m := j.entry, j.machine
	if delay, throttled := apierr.Throttled(err); throttled {
		s.slowDown(now, delay)
		return
	}
	s.slots.allowed = min(2*s.slots.allowed, s.limits.MaxCalls)
	if err == nil {
		s.memory.note(j.Task, now, s.limits)
		retried := e.failed == j.Action
		if retried {
			if errors.Is(e.failure, mooring.ErrNodeFull) { // the machine takes volumes again, so the shared backoff starts over
				m.full.rounds, m.full.retryAt = 0, now.Add(s.limits.RetryInitial)
			}
			m.full.leave(e)
			e.retry = retry{}
		}
		// Room for one more is likely after a detach, and possible after an attach that had been refused.
		if j.Action == plan.Detach || j.Action == plan.Attach && retried {
			s.slotFreed(m)
		}
		return
	}
	if e.failed != j.Action {
		e.failed, e.failures, e.races = j.Action, 0, 0
	}
	e.failure, e.failedAt, e.asked = err, now, time.Time{}
	switch _, called := errors.AsType[CallError](err); {
	case called:
		e.failures, e.races = e.failures+1, 0
		e.backoff = now.Add(pause.Backoff(e.failures, s.limits.RetryInitial, s.limits.RetryMax))
	case apierr.Stale(err):
		e.races++
		e.backoff = now.Add(apierr.Delay(err, e.races))
	default:
		e.failures, e.races = e.failures+1, 0
		e.backoff = now.Add(apierr.Delay(err, e.failures))
	}
	if asked, ok := errors.AsType[*mooring.RetryAfterError](err); ok {
		e.asked = now.Add(asked.Delay)
	}
	if j.Action == plan.Attach && errors.Is(err, mooring.ErrNodeFull) {
		s.joinFull(j, now)
	} else {
		s.passTurn(m, e)
	}
	if e.forgiven {
		e.forgive()
	}
}

func (s *Scheduler) joinFull(j *Job, now time.Time) {
	e, f := j.entry, &j.machine.full
	f.leave(e)
	e.awaitsTurn, e.backoff, f.waiters = true, time.Time{}, append(f.waiters, e)
	if f.retryAt.IsZero() {
		f.retryAt = now.Add(pause.Backoff(f.rounds+1, s.limits.RetryInitial, s.limits.RetryMax))
	}
	if f.freed != j.freedBefore { // the slot came too late for this call, and woke nobody
		s.giveTurn(j.machine, false)
	}
}

func (f *full) leave(e *entry) {
	f.waiters, e.awaitsTurn = slices.DeleteFunc(f.waiters, func(other *entry) bool { return other == e }), false
}

// passTurn takes an entry out of the waiters. A turn that it had has told nothing of the machine, so another gets that.
func (s *Scheduler) passTurn(m *machine, e *entry) {
	hadTurn := !e.awaitsTurn && slices.Contains(m.full.waiters, e)
	if m.full.leave(e); hadTurn {
		s.giveTurn(m, false)
	}
}

// giveTurn wakes one waiter. If it is for the end of a backoff, the next one begins.
func (s *Scheduler) giveTurn(m *machine, backoffEnded bool) {
	f := &m.full
	var next *entry
	for _, e := range f.waiters {
		if e.awaitsTurn && (next == nil || e.failures < next.failures) {
			next = e
		}
	}
	if backoffEnded && len(f.waiters) > 0 {
		f.rounds++
		f.retryAt = s.clock.Now().Add(pause.Backoff(f.rounds+1, s.limits.RetryInitial, s.limits.RetryMax))
	} else if backoffEnded {
		f.rounds = 0
	}
	if next != nil {
		next.awaitsTurn = false
		s.touch(next.Placement)
	}
}

func (s *Scheduler) slotFreed(m *machine) {
	if !slices.ContainsFunc(m.full.waiters, func(e *entry) bool { return e.awaitsTurn }) {
		m.full.freed++
	}
	s.giveTurn(m, false)
}

// SlotFreed says that a node may have room for another volume.
func (s *Scheduler) SlotFreed(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.machines[node]; m != nil {
		s.slotFreed(m)
	}
}

// Forgive ends the backoffs of placements for which something has changed that could make a call work.
func (s *Scheduler) Forgive(placements []mooring.Placement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range placements {
		if e := s.entries[p]; e != nil {
			e.forgiven = e.job != nil
			e.forgive()
		}
	}
}

func (r *retry) forgive() { r.backoff, r.awaitsTurn = time.Time{}, false }

// remembered is how long memory outlasts the work that it is about.
const remembered = 10 * time.Minute

// memory is what bears on a placement after it has gone quiet.
type memory struct {
	// rescued has when each volume left a lost machine.
	rescued map[string]time.Time
	// discarded paces the deletion of a request that its creator keeps making again.
	discarded map[mooring.Placement]discards
	sweptAt   time.Time
}

type discards struct {
	count int
	next  time.Time
}

func (m *memory) isRescue(t Task, now time.Time) bool {
	return t.Rescue || t.Action == plan.Attach && now.Sub(m.rescued[t.Handle]) < remembered
}

func (m *memory) note(t Task, now time.Time, limits Limits) {
	if now.Sub(m.sweptAt) > remembered {
		maps.DeleteFunc(m.rescued, func(_ string, at time.Time) bool { return now.Sub(at) > remembered })
		maps.DeleteFunc(m.discarded, func(_ mooring.Placement, d discards) bool { return now.Sub(d.next) > remembered })
		m.sweptAt = now
	}
	switch t.Action {
	case plan.Detach:
		if t.Rescue {
			m.rescued[t.Handle] = now
		}
	case plan.Attach:
		delete(m.rescued, t.Handle)
	case plan.Discard:
		count := m.discarded[t.Placement].count + 1
		m.discarded[t.Placement] = discards{count, now.Add(pause.Backoff(count, limits.RetryInitial, limits.RetryMax))}
	default:
	}
}
