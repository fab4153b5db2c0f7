package reconciler

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
)

const (
	// apiBudget bounds all the API requests, and the waits for watches, of one action.
	apiBudget = time.Minute
	// headStart orders two overlapping leaders without a read before every call. Whoever
	// puts a record in motion may call the backend for this long, and anyone else keeps off
	// it for this long. After that, each reads the record just before a call.
	headStart = 250 * time.Millisecond
)

// worker carries out one action. Between its steps it decides again, and stops if the action is no longer due.
type worker struct {
	*Controller
	ctx  context.Context
	step Step
	// record and others are the placement's records as of the last decision.
	record *actualstate.Record
	others []*actualstate.Record
	// movedAt is when this worker sent the write that put the record in motion.
	movedAt time.Time
}

func (c *Controller) work(p mooring.Placement, action Action) error {
	ctx, cancel := context.WithTimeout(c.ctx, c.config.CallTimeout+apiBudget)
	defer cancel()
	w := &worker{Controller: c, ctx: ctx}

	c.mu.Lock()
	w.load(c.decide(p))
	quiet := w.yields()
	c.mu.Unlock()
	switch {
	case quiet:
		return errStale
	case action == annotate:
		return w.annotate()
	case action != w.step.Action:
		return nil
	}
	return map[Action]func(*worker) error{
		Attach: (*worker).attach, Detach: (*worker).detach, Record: (*worker).upkeep,
		Replace: (*worker).replace, Discard: (*worker).discard, Inspect: (*worker).probe,
	}[action](w)
}

func (w *worker) load(step Step) {
	w.step, w.record, w.others = step, nil, nil
	if a := w.actual.Attachment(step.Placement); a != nil {
		w.record, w.others = a.Main, a.Others
	}
}

// yields reports whether another leader has the head start on the record. The caller holds the lock.
func (w *worker) yields() bool {
	return w.movedAt.IsZero() && w.config.Clock.Now().Before(w.quietUntil[w.step.Placement])
}

// stillDue decides again, and reports whether the same call is due on the same record.
func (w *worker) stillDue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, uid := w.step, w.record.UID
	w.load(w.decide(was.Placement))
	return !w.yields() && w.step.Action == was.Action && w.record != nil && w.record.UID == uid && w.step.SkipCall == was.SkipCall &&
		w.step.Attachment.Force == was.Attachment.Force && w.step.Attachment.Machine == was.Attachment.Machine
}

// await returns once cond, which runs with the lock held, is true. Changes to p wake it.
func (c *Controller) await(ctx context.Context, p mooring.Placement, cond func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cond() {
		return ctx.Err()
	}
	wake := make(chan struct{}, 1)
	c.awaiting.Add(p, wake)
	defer c.awaiting.Remove(p, wake)
	for {
		c.mu.Unlock()
		select {
		case <-wake:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if ctx.Err() != nil {
			return fmt.Errorf("wait for the watch to catch up with the API server: %w", ctx.Err())
		}
		if cond() {
			return nil
		}
	}
}

func reached(version, target string) bool {
	order, err := resourceversion.CompareResourceVersion(version, target)
	return version == target || err == nil && order > 0
}

// call makes the backend call, if a last look finds it due.
func (w *worker) call(name string, do func(context.Context, mooring.Attachment) error) (made bool, _ error) {
	secrets, err := w.readSecret()
	if err != nil {
		return false, err
	}
	if w.config.Clock.Since(w.movedAt) >= headStart {
		live, err := w.attachments().Get(w.ctx, w.record.Name, metav1.GetOptions{})
		if err != nil {
			return false, fmt.Errorf("read VolumeAttachment %s: %w", w.record.Name, err)
		}
		if live.ResourceVersion != w.record.ResourceVersion {
			return false, errStale
		}
	}
	version := w.record.ResourceVersion
	if !w.stillDue() || w.record.ResourceVersion != version || w.ctx.Err() != nil {
		return false, w.ctx.Err()
	}

	attachment := w.step.Attachment
	attachment.Secrets = secrets
	err = w.timed(w.ctx, name, w.config.CallTimeout, func(ctx context.Context) error { return do(ctx, attachment) })
	if errors.Is(err, context.DeadlineExceeded) {
		w.listAfterTimeout()
	}
	if err != nil {
		return true, backendError{redact(err, secrets)}
	}
	return true, nil
}

// timed runs and measures a backend call.
func (c *Controller) timed(ctx context.Context, name string, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := c.config.Clock.Now()
	err := call(ctx)
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		c.config.Metrics.Operation(name, c.config.Clock.Since(began), err)
	}
	return err
}
