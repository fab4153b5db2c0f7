// Package schedule says when each action starts, and when its call may be made.
//
// An action waits twice. First it waits in a queue (queue.go), while the API server is busy
// (server.go). Then, with its writes done, it waits for a place on its machine and a slot
// overall (gate.go), which it holds only for the call. pace.go learns how many places a
// machine has, and retry.go what follows a failure.
package schedule

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Annotate is the action that [Scheduler.Aside] starts. It writes a wait on the VolumeAttachment.
const Annotate plan.Action = "Annotate"

// Limits are reconciler.Config's fields of the same names.
type Limits struct {
	MaxCalls, MaxCallsPerNode int
	RetryInitial, RetryMax    time.Duration
}

// Task is the next action for a placement.
type Task struct {
	mooring.Placement
	// Action is None to withdraw the last one.
	Action plan.Action
	// MultiNode lets it run beside actions for the same volume on other nodes.
	MultiNode bool
	// Rescue is true of a Detach from a lost machine. That, and the volume's next Attach, go ahead of all other work.
	Rescue bool
	// NotBefore holds it back. RetryBy cuts a backoff short. Either may be zero.
	NotBefore, RetryBy time.Time
	Target             Target
	// Decided is when it was last found to be due.
	Decided time.Time
}

// Target is the machine as a task finds it. A failure says nothing about another Target, so a change ends the backoff.
type Target struct {
	State          mooring.NodeState
	NodeID, BootID string
	NodeUID        types.UID
}

func (t Task) calls() bool { return t.Action == plan.Attach || t.Action == plan.Detach }

// Status is how a Task stands.
type Status struct {
	// Busy is true if it is queued or running.
	Busy bool
	// Behind is true if it waits for its machine's other calls, and has not failed.
	Behind bool
	// Failure is the error that it is backing off from, or nil. Races counts the last failures that only mean that a cache was behind.
	Failure error
	Races   int
}

// Scheduler is safe for concurrent use. It runs no goroutine: it signals wake when [Scheduler.Due] or [Scheduler.Start] may have something.
type Scheduler struct {
	limits Limits
	clock  clock.PassiveClock
	wake   chan<- struct{}

	mu       sync.Mutex
	entries  map[mooring.Placement]*entry
	machines map[string]*machine
	// due has the placements to decide again now, and alarms those for later. A key with no handle stands for the machine.
	due    []mooring.Placement
	alarms alarm.Set[mooring.Placement]
	// running and blocked have the nodes on which a volume has an action, or has one waiting for that.
	running, blocked index.Index[string, string]

	lanes  [laneCount]lane
	slots  slots
	memory memory
	// taught is the number of places that a machine starts with.
	taught int
	// durations are those of the last calls that succeeded.
	durations []time.Duration
}

// entry is a placement that has a task, a job or a failure.
type entry struct {
	Task
	// ticket is that of its place in a queue, or zero if it has none.
	ticket *ticket
	job    *Job
	behind bool
	// target is that of the last task that Want was given.
	target Target
	retry
}

// machine is the work on one node. It is forgotten when there is none.
type machine struct {
	name    string
	entries int
	queues  [laneCount]queue
	// unmarked has the queued entries that have not been told that they are behind.
	unmarked []*entry
	// running counts its jobs, pending those that have a call to come or under way, and retrying the retries.
	running, pending, retrying int
	// waiting has the jobs that want a place, in order, and placed those that have one.
	waiting, placed []*Job
	pace
	full full
}

// New returns an idle Scheduler.
func New(limits Limits, clk clock.PassiveClock, wake chan<- struct{}) *Scheduler {
	return &Scheduler{
		limits: limits, clock: clk, wake: wake, taught: limits.MaxCallsPerNode,
		entries: map[mooring.Placement]*entry{}, machines: map[string]*machine{},
		slots:  slots{allowed: limits.MaxCalls},
		memory: memory{rescued: map[string]time.Time{}, discarded: map[mooring.Placement]discards{}},
	}
}

// Want sets a placement's next action. While one is running it changes nothing, since that one's end makes the placement due.
func (s *Scheduler) Want(t Task) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[t.Placement]
	switch {
	case e != nil && e.job != nil:
		return e.busy()
	case e == nil && t.Action == plan.None:
		return Status{}
	case t.Action == plan.None:
		s.drop(e)
		return Status{}
	}
	e, now := s.entry(t.Placement), s.clock.Now()
	before := e.Action
	if e.Task = t; e.target != t.Target {
		e.target, e.failures, e.races = t.Target, 0, 0
		e.forgive()
	}
	if at := alarm.Later(t.NotBefore, s.retryAt(e)); at.After(now) {
		e.ticket, e.behind = nil, false
		s.alarms.Put(t.Placement, at)
		return e.status()
	}
	if lane := s.laneFor(e, now); e.ticket == nil || e.ticket.lane != lane || before != t.Action {
		s.enqueue(e, lane)
	}
	return e.busy()
}

// Aside queues an [Annotate] for a placement that is not Busy. It leaves any backoff as it is.
func (s *Scheduler) Aside(p mooring.Placement, multiNode bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entry(p)
	e.Task = Task{Placement: p, Action: Annotate, MultiNode: multiNode}
	s.enqueue(e, firstLane)
}

func (s *Scheduler) entry(p mooring.Placement) *entry {
	e := s.entries[p]
	if e == nil {
		e = &entry{Placement: p}
		s.entries[p] = e
		if s.machines[p.Node] == nil {
			s.machines[p.Node] = &machine{name: p.Node, places: s.taught, patience: firstPatience}
		}
		s.machines[p.Node].entries++
	}
	return e
}

func (s *Scheduler) drop(e *entry) {
	m := s.machines[e.Node]
	s.passTurn(m, e)
	e.ticket = nil
	delete(s.entries, e.Placement)
	s.alarms.Put(e.Placement, time.Time{})
	if m.entries--; m.entries == 0 {
		delete(s.machines, m.name)
	}
}

// touch has a placement decided again.
func (s *Scheduler) touch(p mooring.Placement) {
	s.due = append(s.due, p)
	pause.Signal(s.wake)
}

func (s *Scheduler) setBehind(e *entry, behind bool) {
	if e.behind != behind {
		e.behind = behind
		s.touch(e.Placement)
	}
}

// Due returns the placements that should be decided again: their action has ended, or their backoff, or their Status has changed.
func (s *Scheduler) Due() (due []mooring.Placement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	for p := range s.alarms.Due(now) {
		if m := s.machines[p.Node]; p.Handle != "" {
			s.due = append(s.due, p)
		} else if m != nil {
			s.tick(m, now)
		}
	}
	due, s.due = s.due, nil
	return due
}

// tick does what a machine's alarm was set for, and sets the next.
func (s *Scheduler) tick(m *machine, now time.Time) {
	if at := m.full.retryAt; !at.IsZero() && !at.After(now) {
		m.full.retryAt = time.Time{}
		s.giveTurn(m, true)
	}
	s.place(m, now)
}

// Next is when Due or Start will have something although wake is not signalled, or zero.
func (s *Scheduler) Next() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.alarms.Next()
}

// Load returns how many of a node's jobs are at work, whether more are queued for a first
// try, whether those are next in line, and whether the API server is crowded.
func (s *Scheduler) Load(node string) (running int, queued, next, crowded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.machines[node]
	if m == nil {
		return 0, false, false, false
	}
	first, turns := m.queues[firstLane].size(), s.lanes[firstLane].turns
	return m.running - len(m.waiting), first+m.queues[rescueLane].size() > 0, first > 0 && len(turns) > 0 && turns[0] == m, s.crowded()
}

// Backlogged reports whether actions are waiting for the API server.
func (s *Scheduler) Backlogged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.crowded()
}

// Stats returns the number of calls that are due and not yet made, and of machines that get fewer at once than the limit.
func (s *Scheduler) Stats() (queued, narrowed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.calls() && (e.ticket != nil || e.job != nil && e.job.phase == atGate) {
			queued++
		}
	}
	for _, m := range s.machines {
		if m.window() < s.limits.MaxCallsPerNode {
			narrowed++
		}
	}
	return queued, narrowed
}
