package reconciler

import (
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// Every function in this file runs with the lock held.

// API requests fail briefly and cost little, so they are retried sooner than backend calls.
const (
	firstStaleRetry = 10 * time.Millisecond
	firstAPIRetry   = 200 * time.Millisecond
	lastAPIRetry    = 30 * time.Second
)

// progress is what the Controller remembers of a placement that waits or fails.
type progress struct {
	wait Wait
	// told is the wait that the last Event described.
	told       Wait
	annotateAt time.Time
	// asked is true once the backend has been asked about this wait. machine is what to ask about.
	asked   bool
	machine mooring.Machine

	failed   Action
	failures int
	failure  Wait
	retryAt  time.Time
	// delayAsked is true if the backend chose retryAt, so nothing may shorten it.
	delayAsked bool
	// stale is true if the failure only means that a cache was behind.
	stale bool
	// forgiven is true if something that could help changed while the action ran.
	forgiven bool
}

func (c *Controller) world() *world {
	return &world{desired: c.desired, actual: c.actual, policy: c.policy, now: c.config.Clock.Now()}
}

func (c *Controller) decide(p mooring.Placement) Step {
	steps := c.world().around(p)
	return steps[slices.IndexFunc(steps, func(s Step) bool { return s.Placement == p })]
}

func (c *Controller) track(p mooring.Placement) *progress {
	t := c.tracked[p]
	if t == nil {
		t = &progress{}
		c.tracked[p] = t
	}
	return t
}

// replan decides anew after a change, and starts what can be started.
func (c *Controller) replan(placements []mooring.Placement) {
	if len(placements) == 0 || !c.acting() {
		return
	}
	w := c.world()
	for i, p := range placements {
		if i > 0 && p == placements[i-1] {
			continue
		}
		steps := w.around(p)
		for i := range steps {
			c.follow(&steps[i], w.now)
		}
		for i := range steps { // after all are followed, since one's wait may explain another's
			c.announce(steps[i].Placement, w.now)
		}
	}
	c.dispatch(w)
}

func (c *Controller) follow(step *Step, now time.Time) {
	p := step.Placement
	c.actual.SetTimers(p, step.Timers)
	if node := c.actual.Node(p.Node); node.Exists && node.Advertises(p.Handle) != step.Advertise {
		if err := c.syncNode(p.Node).err; err != nil && step.Action == None && step.Wait.Reason == "" {
			step.Wait = waitFor(ReasonAPIError, p.Node, err.Error())
		}
	}
	if c.scheduler.isRunning(p) {
		return // it is replanned when it ends
	}
	action, t := step.Action, c.tracked[p]
	switch {
	case action == None && step.tentative && t != nil && t.wait.Reason != "": // the last wait stands
	case action == None:
		c.rest(step, now)
	case t != nil && t.failed == action && now.Before(t.retryAt):
		// One lost race, such as a probe's with the sweep, is no reason to restart a wait.
		if !t.stale || t.failures > 1 || t.wait.Reason == "" {
			c.setWait(p, t.failure, now)
		}
		step.recheckAt(t.retryAt)
		action = None
	}
	if action == None && c.annotationDue(p, now) {
		action = annotate
	}
	if until := c.quietUntil[p]; action != None && now.Before(until) {
		step.recheckAt(until)
		action = None
	}
	c.scheduler.want(p, action, t != nil && t.failed == action && !t.stale)
	if !step.Recheck.IsZero() {
		c.timers.AddAfter(p, step.Recheck.Sub(now))
	}
}

// rest follows a step with no action.
func (c *Controller) rest(step *Step, now time.Time) {
	p := step.Placement
	c.full.Remove(p.Node, p)
	if step.Wait.Reason == "" {
		if t := c.tracked[p]; t != nil && now.Before(t.annotateAt) && c.actual.Attachment(p).Holder() != nil {
			*t = progress{annotateAt: t.annotateAt}
		} else {
			delete(c.tracked, p)
		}
		return
	}
	t := c.setWait(p, step.Wait, now)
	t.failed, t.failures, t.machine = None, 0, step.Attachment.Machine
	if step.askBackend && !t.asked {
		pause.Signal(c.listSoon)
		c.checkMachine(t.machine)
	}
	t.asked = step.askBackend
}

// backendError is the failure of a call, or of reading its secret.
type backendError struct{ error }

func (e backendError) Unwrap() error { return e.error }

var (
	errStale      = errors.New("the cache is behind the API server")
	errNoProgress = errors.New("the last write did not have its effect")
)

func isStale(err error) bool {
	return errors.Is(err, errStale) || errors.Is(err, errNoProgress) ||
		apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// finish takes in the outcome of an action.
func (c *Controller) finish(p mooring.Placement, action Action, err error) {
	c.scheduler.done(p)
	if !c.acting() {
		return
	}
	now := c.config.Clock.Now()
	// Without this, something that undoes our writes would make a hot loop.
	if err == nil && action != annotate && c.decide(p).Action == action {
		err = errNoProgress
	}
	switch t := c.tracked[p]; {
	case action == annotate: // also after a success, in case another leader sees the wait differently
		c.track(p).annotateAt = now.Add(announceAfter)
	case err != nil:
		c.fail(p, action, err, now)
	case t != nil && t.failed == action:
		t.failed, t.failures = None, 0
	}
	if t := c.tracked[p]; t != nil && t.forgiven {
		t.forgiven = false
		c.forgive(p)
	}
	c.replan([]mooring.Placement{p})
	if action == Detach && c.actual.Attachment(p).Holder() == nil {
		c.slotFreed(p.Node)
	}
	if action == Attach || action == Detach {
		delete(c.repairs, p.Node)
	}
	if writer := c.nodeSyncs[p.Node]; writer != nil {
		pause.Signal(writer.wake)
	}
}

func (c *Controller) fail(p mooring.Placement, action Action, err error, now time.Time) {
	t := c.track(p)
	if t.failed != action {
		t.failed, t.failures = action, 0
	}
	t.failures++
	reason, delay := ReasonAPIError, pause.Backoff(t.failures, firstAPIRetry, lastAPIRetry)
	if _, called := errors.AsType[backendError](err); called {
		reason, delay = ReasonAttachFailed, pause.Backoff(t.failures, c.config.RetryInitial, c.config.RetryMax)
		if action == Detach {
			reason = ReasonDetachFailed
		} else if errors.Is(err, mooring.ErrNodeFull) {
			reason = ReasonNodeFull
			c.full.Add(p.Node, p)
		}
	} else if isStale(err) {
		delay = pause.Backoff(t.failures, firstStaleRetry, lastAPIRetry)
	}
	var asked *mooring.RetryAfterError
	if asked, t.delayAsked = errors.AsType[*mooring.RetryAfterError](err); t.delayAsked {
		delay = max(delay, asked.Delay)
	}
	t.failure, t.retryAt = waitFor(reason, p.Node, err.Error()), now.Add(delay)
	if t.stale = reason == ReasonAPIError && isStale(err); t.stale {
		c.logger.V(4).Info("Decided on an old view, will retry", "action", action, "volume", p.Handle, "node", p.Node, "cause", t.failure.Message)
		return
	}
	c.logger.Error(errors.New(t.failure.Message), "Failed, will retry", "action", action, "volume", p.Handle, "node", p.Node, "after", delay)
	if reason != ReasonAPIError && action == Attach && c.config.Mode == Standalone {
		c.tellPods(p, true, "FailedAttachVolume", t.failure.Message)
	}
}

// slotFreed retries the attaches that found the node full, or are about to.
func (c *Controller) slotFreed(node string) {
	if c.acting() {
		c.retryNow(slices.AppendSeq(c.scheduler.attaching(node), c.full.Values(node)))
	}
}

func (c *Controller) dispatch(w *world) {
	for {
		p, action, ok := c.scheduler.next(w.multiNode)
		if !ok {
			return
		}
		c.workers.Go(func() {
			err := c.work(p, action)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.finish(p, action, err)
		})
	}
}
