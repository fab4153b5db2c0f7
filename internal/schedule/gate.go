package schedule

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// phase is how far a Job has come.
type phase string

const (
	preparing phase = "preparing" // it writes what must precede its call
	atGate    phase = "atGate"    // it waits for a place on its machine, or then for a slot
	calling   phase = "calling"
	finishing phase = "finishing" // it writes what follows its call, or has none to make
	finished  phase = "finished"
)

// slots counts the jobs of all machines.
type slots struct {
	// writing are preparing or finishing, and rescuing are those of them in the rescue lane.
	writing, rescuing int
	// recentWriters has the others, oldest first, until they are found to be slow.
	recentWriters list.List
	// extraWriters may write beyond those that are enough.
	extraWriters int
	// ahead are preparing, or have a place. rescuedPast are the rescues that are not, and will not be again soon.
	ahead, rescuedPast int
	calling            int
	// waiting have a place and want a slot, in order.
	waiting []*Job
	freedBy laneID
	// allowed bounds writing. It shrinks, and nothing starts before pausedUntil, when the API server asks for that.
	allowed     int
	pausedUntil time.Time
}

// Job is one action under way.
type Job struct {
	Task
	scheduler *Scheduler
	entry     *entry
	machine   *machine
	lane      laneID
	phase     phase
	// since is when it entered that. writer is its place in recentWriters, if it has had one.
	since    time.Time
	writer   *list.Element
	hasPlace bool
	granted  chan struct{}
	attempt
	// freedBefore is how many slots the machine had freed when the job began.
	freedBefore int
}

// IsRescue reports whether the job goes ahead of other work.
func (j *Job) IsRescue() bool { return j.lane == rescueLane }

// reserve is how many slots beyond MaxCalls only a rescue may take. Slots kept within the limit would stand empty nearly always.
func (s *Scheduler) reserve() int { return s.limits.MaxCalls / 4 }

func (s *Scheduler) begin(e *entry, m *machine, lane laneID) *Job {
	j := &Job{Task: e.Task, scheduler: s, entry: e, machine: m, lane: lane, phase: finished, granted: make(chan struct{}, 1), freedBefore: m.full.freed}
	e.job, e.forgiven = j, false
	s.setBehind(e, false)
	s.running.Add(e.Handle, e.Node)
	if len(m.unmarked) > 2*m.entries { // most have long since started
		m.unmarked = slices.DeleteFunc(m.unmarked, func(e *entry) bool { return e.ticket == nil })
	}
	if j.calls() {
		j.enter(preparing, false)
	} else {
		j.enter(finishing, false)
	}
	return j
}

// enter is the one place where the counts change.
func (j *Job) enter(next phase, hasPlace bool) {
	j.count(-1)
	j.phase, j.hasPlace, j.since = next, hasPlace, j.scheduler.clock.Now()
	j.count(1)
	recent := &j.scheduler.slots.recentWriters
	if j.writer != nil {
		recent.Remove(j.writer)
	}
	if (next == preparing || next == finishing) && !j.IsRescue() {
		j.writer = recent.PushBack(j)
	}
}

func (j *Job) count(by int) {
	if j.phase == finished {
		return
	}
	slots, m := &j.scheduler.slots, j.machine
	writing, ahead := j.phase == preparing || j.phase == finishing, j.phase == preparing || j.hasPlace
	add := func(counter *int, counts bool) {
		if counts {
			*counter += by
		}
	}
	add(&j.scheduler.lanes[j.lane].running, true)
	add(&m.running, true)
	add(&m.pending, j.phase != finishing)
	add(&m.retrying, j.lane == retryLane)
	add(&slots.writing, writing)
	add(&slots.rescuing, writing && j.IsRescue())
	add(&slots.ahead, ahead)
	add(&slots.rescuedPast, !ahead && j.IsRescue())
	add(&slots.calling, j.phase == calling)
}

// Acquire waits until the job may make its call. Unless it fails, Release must follow.
func (j *Job) Acquire(ctx context.Context) error {
	s := j.scheduler
	s.mu.Lock()
	if j.phase == preparing {
		s.prepared(s.clock.Since(j.since))
	}
	j.enter(atGate, false)
	j.machine.waiting = inOrder(j.machine.waiting, j)
	if s.place(j.machine, s.clock.Now()); !j.hasPlace {
		s.setBehind(j.entry, true)
	}
	if j.phase == atGate {
		pause.Signal(s.wake)
	}
	s.mu.Unlock()
	select {
	case <-j.granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inOrder adds a job behind those that are as pressing: rescues, then detaches, then those that were refused for lack of a place.
func inOrder(jobs []*Job, j *Job) []*Job {
	rank := func(j *Job) (rank int) {
		for _, pressing := range []bool{j.IsRescue(), j.Action == plan.Detach, j.refused} {
			if rank *= 2; pressing {
				rank++
			}
		}
		return rank
	}
	i := len(jobs)
	for i > 0 && rank(jobs[i-1]) < rank(j) {
		i--
	}
	return slices.Insert(jobs, i, j)
}

// place gives a machine's free places to its waiting jobs, and then the free slots to jobs that have a place.
func (s *Scheduler) place(m *machine, now time.Time) {
	var recheck time.Time
	m.waiting = slices.DeleteFunc(m.waiting, func(j *Job) bool {
		free, at := s.hasPlaceFor(j, now)
		if recheck = alarm.Sooner(recheck, at); free {
			j.enter(atGate, true)
			m.placed, s.slots.waiting = append(m.placed, j), inOrder(s.slots.waiting, j)
			s.setBehind(j.entry, false)
		}
		return free
	})
	s.alarms.Put(mooring.Placement{Node: m.name}, alarm.Sooner(recheck, m.full.retryAt))
	for len(s.slots.waiting) > 0 {
		j := s.slots.waiting[0]
		if s.slots.calling >= s.limits.MaxCalls && (!j.IsRescue() || s.slots.calling >= s.limits.MaxCalls+s.reserve()) {
			return
		}
		s.slots.waiting = s.slots.waiting[1:]
		j.enter(calling, true)
		j.began, j.width, j.crowd, j.answeredBefore = now, j.machine.places, j.machine.inFlight()-1, j.machine.answered
		pause.Signal(j.granted)
	}
}

// Release gives up the slot. If made is true, err is the call's result. It returns true if the
// call was only refused for lack of a place: then the job should Acquire one and call again.
func (j *Job) Release(made bool, err error) (again bool) {
	s := j.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	j.leaveGate()
	if now := s.clock.Now(); made {
		again = s.learn(j, err, now)
	}
	if !again { // otherwise the place is given out once this job is in line for it
		s.moveOn(j.machine)
	}
	return again
}

func (j *Job) leaveGate() {
	if j.phase != atGate && j.phase != calling {
		return
	}
	m, slots, isThis := j.machine, &j.scheduler.slots, func(other *Job) bool { return other == j }
	if j.phase == atGate {
		m.waiting, slots.waiting = slices.DeleteFunc(m.waiting, isThis), slices.DeleteFunc(slots.waiting, isThis)
	}
	m.placed = slices.DeleteFunc(m.placed, isThis)
	j.enter(finishing, false)
}

func (s *Scheduler) moveOn(m *machine) {
	s.place(m, s.clock.Now())
	s.offerTurns(m)
	pause.Signal(s.wake)
}

// Finish ends the job with the action's result, which makes its placement due.
func (j *Job) Finish(err error) {
	s := j.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	j.leaveGate()
	j.enter(finished, false)
	j.machine.forget(j)
	j.entry.job, j.entry.behind, s.slots.freedBy = nil, false, j.lane
	s.running.Remove(j.Handle, j.Node)
	for node := range s.blocked.Values(j.Handle) {
		s.touch(mooring.Placement{Handle: j.Handle, Node: node})
	}
	s.blocked.Clear(j.Handle)
	if j.Action != Annotate {
		s.settle(j, err, s.clock.Now())
	}
	s.touch(j.Placement)
	s.moveOn(j.machine)
}
