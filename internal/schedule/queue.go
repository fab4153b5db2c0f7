package schedule

import (
	"time"

	"github.com/k8s-mooring/mooring/internal/plan"
)

type laneID int

const (
	// rescueLane has the volumes that are leaving a lost machine, or arriving from one.
	rescueLane laneID = iota
	firstLane
	// retryLane gets at most half of the slots, so that volumes which hang do not crowd out the others.
	retryLane
	laneCount
)

// lane serves its machines in turn, and each one's actions together, so that they share writes to the Node.
type lane struct {
	turns   []*machine
	running int
}

// queue is one machine's part of a lane. Detaches go first, to free its slots. A ticket that its entry has given up is skipped.
type queue struct {
	detaches, others []*ticket
	served           int
	inTurn           bool
}

type ticket struct {
	entry *entry
	lane  laneID
}

func (q *queue) size() int { return len(q.detaches) + len(q.others) }

func (q *queue) pop() (t *ticket) {
	if len(q.detaches) > 0 {
		t, q.detaches = q.detaches[0], q.detaches[1:]
	} else {
		t, q.others = q.others[0], q.others[1:]
	}
	return t
}

func (s *Scheduler) laneFor(e *entry, now time.Time) laneID {
	// One that keeps failing may hang, and would then use up the reserve.
	const rescueTries = 3
	switch retries := e.failed == e.Action && e.races == 0; {
	case s.memory.isRescue(e.Task, now) && (!retries || e.failures < rescueTries):
		return rescueLane
	case retries:
		return retryLane
	default:
		return firstLane
	}
}

func (s *Scheduler) enqueue(e *entry, lane laneID) {
	m := s.machines[e.Node]
	e.ticket, e.behind = &ticket{entry: e, lane: lane}, false
	if q := &m.queues[lane]; e.Action == plan.Detach {
		q.detaches = append(q.detaches, e.ticket)
	} else {
		q.others = append(q.others, e.ticket)
	}
	m.unmarked = append(m.unmarked, e)
	s.offerTurns(m)
}

// offerTurns lines a machine up in each lane where it has work.
func (s *Scheduler) offerTurns(m *machine) {
	for id := range m.queues {
		if q := &m.queues[id]; !q.inTurn && q.size() > 0 {
			q.inTurn, q.served, s.lanes[id].turns = true, 0, append(s.lanes[id].turns, m)
		}
	}
}

// Start returns the jobs that may begin now. Each must be finished. While rescuing is true, a burst is kept narrow.
func (s *Scheduler) Start(rescuing bool) (jobs []*Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rescuing {
		s.slots.extraWriters = 0
	}
	if s.clock.Now().Before(s.slots.pausedUntil) {
		return nil
	}
	// Room that one lane has made is offered to the other first, so that neither can starve.
	order := [...]laneID{rescueLane, firstLane, retryLane}
	if s.slots.freedBy == firstLane {
		order[1], order[2] = retryLane, firstLane
	}
	for _, id := range order {
		for len(s.lanes[id].turns) > 0 && s.hasRoom(id) {
			if job := s.serve(id); job != nil {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// hasRoom lets as many jobs prepare their calls as are making them, so that a slot is taken the moment that it is free.
func (s *Scheduler) hasRoom(id laneID) bool {
	most, slots := s.limits.MaxCalls, &s.slots
	switch {
	case id == rescueLane:
		return s.lanes[id].running-slots.rescuedPast < most+s.reserve() && slots.rescuing < slots.allowed
	case id == retryLane && s.lanes[id].running >= max(1, most/2):
		return false
	case slots.rescuing > 0: // the API server is what a rescue waits for, so the rest make way
		return slots.writing-slots.rescuing < max(1, slots.allowed/10) && slots.ahead < 2*most && s.serverHasRoom(besideRescue)
	default:
		return slots.writing < slots.allowed && slots.ahead < 2*most && s.serverHasRoom(enoughWriters+slots.extraWriters)
	}
}

// serve takes one step with the machine whose turn it is. It returns a job if that starts one.
func (s *Scheduler) serve(id laneID) *Job {
	l := &s.lanes[id]
	m := l.turns[0]
	q, perNode := &m.queues[id], s.limits.MaxCallsPerNode
	full := id != rescueLane && m.pending >= 2*m.window() || id == retryLane && m.retrying >= max(1, perNode/2)
	if full || q.size() == 0 || q.served >= perNode {
		q.inTurn, l.turns = false, l.turns[1:]
		if !full {
			s.offerTurns(m)
		} else { // it gets its next turn when one of its jobs moves on
			s.markBehind(m)
		}
		return nil
	}
	t := q.pop()
	e := t.entry
	if e.ticket != t {
		return nil
	}
	e.ticket = nil
	// One action at a time for a single-node volume.
	if !e.MultiNode && s.running.Len(e.Handle) > 0 {
		s.blocked.Add(e.Handle, e.Node)
		return nil
	}
	q.served++
	return s.begin(e, m, id)
}

func (s *Scheduler) markBehind(m *machine) {
	for _, e := range m.unmarked {
		if e.ticket != nil && e.calls() {
			s.setBehind(e, true)
		}
	}
	m.unmarked = nil
}
