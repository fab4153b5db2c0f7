// Package waits remembers what each volume waits for and since when, and tells people once that has lasted.
package waits

import (
	"errors"
	"iter"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/schedule"
)

// announceAfter keeps the waits of an ordinary move from costing writes.
const announceAfter = 5 * time.Second

// Board is not safe for concurrent use: the model's lock guards it.
type Board struct {
	mode   plan.Mode
	events *eventsink.Outbox
	logger klog.Logger
	waits  map[mooring.Placement]*posted
	// annotated has when a wait was last written on a record. Another leader may see it differently, so the next write waits.
	annotated map[mooring.Placement]time.Time
	// problems has the fencing settings that have had their Event, and verdicts the early verdicts that have.
	problems map[desiredstate.Fencing]bool
	verdicts map[string]mooring.NodeState
}

type posted struct {
	plan.Wait
	// told is the wait that the last Event described.
	told plan.Wait
}

// NewBoard returns an empty Board.
func NewBoard(mode plan.Mode, events *eventsink.Outbox, logger klog.Logger) *Board {
	return &Board{
		mode: mode, events: events, logger: logger, waits: map[mooring.Placement]*posted{}, annotated: map[mooring.Placement]time.Time{},
		problems: map[desiredstate.Fencing]bool{}, verdicts: map[string]mooring.NodeState{},
	}
}

// Post takes in a step, and how its action stands. It reports whether the placement's wait has changed.
func (b *Board) Post(v plan.View, step *plan.Step, status schedule.Status) (changed bool) {
	p, wait := step.Placement, step.Wait
	before := b.Own(p)
	_, called := errors.AsType[schedule.CallError](status.Failure)
	switch {
	case step.Background: // the volume is usable, whatever comes of the call
	case status.Behind && step.Action != plan.None:
		wait = plan.WaitFor(plan.ReasonQueued, p.Node, "queued behind this machine's other calls")
	// One lost race is no reason to wait.
	case status.Failure != nil && status.Races != 1:
		wait = forFailure(step, status.Failure, called)
	// The last wait stands while its action is tried again.
	case (status.Busy || step.Action != plan.None) && before.Reason != plan.ReasonQueued:
		return false
	}
	b.set(v, p, wait)
	return !wait.Says(before)
}

func forFailure(step *plan.Step, err error, called bool) plan.Wait {
	reason := plan.ReasonAttachFailed
	switch {
	case !called:
		reason = plan.ReasonAPIError
	case step.Action == plan.Detach:
		reason = plan.ReasonDetachFailed
	case errors.Is(err, mooring.ErrNodeFull):
		reason = plan.ReasonNodeFull
	}
	return plan.WaitFor(reason, step.Node, err.Error())
}

func (b *Board) set(v plan.View, p mooring.Placement, wait plan.Wait) {
	if wait.Reason == "" {
		delete(b.waits, p)
		return
	}
	w := b.waits[p]
	if w == nil {
		w = &posted{}
		b.waits[p] = w
	}
	if wait.Since = w.Since; wait.Reason != w.Reason {
		wait.Since = v.Now
		// A wait outlasts a restart.
		if stored := storedWait(v, p); stored.Reason == wait.Reason && !stored.Since.IsZero() && stored.Since.Before(v.Now) {
			wait.Since = stored.Since
		}
	}
	w.Wait = wait
}

func storedWait(v plan.View, p mooring.Placement) plan.Wait {
	if a := v.Actual.Attachment(p); a != nil && a.Main != nil {
		return plan.StoredWait(a.Main.Wait)
	}
	return plan.Wait{}
}

// Own returns a placement's wait, which has no Reason if there is none.
func (b *Board) Own(p mooring.Placement) plan.Wait {
	if w := b.waits[p]; w != nil {
		return w.Wait
	}
	return plan.Wait{}
}

// Cause is Own, but follows a wait for another node to what that node waits for.
func (b *Board) Cause(p mooring.Placement) plan.Wait {
	wait := b.Own(p)
	if other := b.Own(mooring.Placement{Handle: p.Handle, Node: wait.Node}); wait.Reason == plan.ReasonHeldElsewhere && other.Reason != "" {
		return other
	}
	return wait
}

// Causes yields each wait once, on the node that causes it.
func (b *Board) Causes() iter.Seq[plan.Wait] {
	return func(yield func(plan.Wait) bool) {
		for p, w := range b.waits {
			if b.Cause(p) == w.Wait && !yield(w.Wait) {
				return
			}
		}
	}
}

// AnnotationDue reports whether the record should be given its wait, or relieved of it. If not, later may be when to ask again.
// A request that was refused is never written to, so that nothing can loop with its creator.
func (b *Board) AnnotationDue(v plan.View, p mooring.Placement) (due bool, later time.Time) {
	a, wait := v.Actual.Attachment(p), b.Own(p)
	if at, recent := b.annotated[p]; recent && v.Now.Sub(at) < announceAfter {
		return false, at.Add(announceAfter)
	}
	delete(b.annotated, p)
	switch {
	case a == nil || !a.Main.Claimed():
		return false, later
	case wait.Reason == "":
		return a.Main.Wait != "", later
	default:
		return v.Now.Sub(wait.Since) >= announceAfter && !storedWait(v, p).Says(wait), later
	}
}

// Annotating says that such a write has begun.
func (b *Board) Annotating(p mooring.Placement, now time.Time) { b.annotated[p] = now }
