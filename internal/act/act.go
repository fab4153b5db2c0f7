// Package act carries out one step: its writes to the API server and its call to the backend,
// in the order that keeps the promises. Between any two it decides again, and stops if
// the step is no longer due. What it learns goes back to the model as an observation.
package act

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/meter"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/schedule"
	"github.com/k8s-mooring/mooring/internal/text"
)

// apiBudget bounds the API requests, and the waits for watches, on either side of a call.
const apiBudget = time.Minute

// Actor holds what every action needs. It has no state of its own.
type Actor struct {
	Model  *cluster.Model
	Meter  meter.Meter
	Events *eventsink.Outbox
	// FlushNode returns once the Node's status is in line, and the model has seen a read of it that began after the call.
	FlushNode func(ctx context.Context, node string, rescue bool) error
	// TimedOut follows a call that was given up on, and may yet take effect.
	TimedOut func()
	// Forced follows a forced detach, with the time since the node's last renewal if that is known.
	Forced func(proof mooring.Proof, silent time.Duration)
	// Annotation is the wait that a placement's record should show.
	Annotation func(mooring.Placement) string
}

// worker carries out one job.
type worker struct {
	*Actor
	job    *schedule.Job
	logger klog.Logger
	// parent lasts as long as the Controller. ctx is the budget of the present side of the call.
	parent, ctx context.Context
	cancel      context.CancelFunc

	step plan.Step
	// main and others are the placement's records as of the last decision.
	main   *actualstate.Record
	others []*actualstate.Record
	// sentAt is when this worker sent its last write, and movedAt the one that put the record in motion.
	sentAt, movedAt time.Time
	// provedAt is when it began the live reads behind a forced detach.
	provedAt time.Time
}

// Do carries out a job.
func (a *Actor) Do(ctx context.Context, job *schedule.Job) error {
	w := &worker{Actor: a, job: job, parent: ctx, cancel: func() {}, logger: klog.FromContext(ctx)}
	w.renewBudget()
	defer func() { w.cancel() }()
	err := w.run()
	if err == nil && job.Action != schedule.Annotate && a.Model.Get(w.isDueAgain) {
		err = apierr.ErrNoProgress
	}
	if err != nil && ctx.Err() == nil {
		w.report(err)
	}
	return err
}

func (w *worker) run() error {
	switch yields := w.Model.Get(w.decide); {
	case yields:
		return apierr.ErrStale
	case w.job.Action == schedule.Annotate:
		return w.annotate()
	case w.job.Action != w.step.Action:
		return nil
	}
	switch w.step.Action {
	case plan.Attach:
		return w.attach()
	case plan.Detach:
		return w.detach()
	case plan.Record:
		return w.record()
	case plan.Replace:
		return w.replace()
	default:
		return w.discard()
	}
}

func (w *worker) renewBudget() {
	w.cancel()
	w.ctx, w.cancel = context.WithTimeout(w.parent, apiBudget)
}

func (w *worker) now() time.Time { return w.Model.Clock.Now() }

// decide loads the present step. It returns true if another leader has the head start on the record.
func (w *worker) decide(s *cluster.State) (yields bool) {
	w.step, w.main, w.others = s.Plan().Placement(w.job.Placement), nil, nil
	if a := s.Actual.Attachment(w.job.Placement); a != nil {
		w.main, w.others = a.Main, a.Others
	}
	return w.movedAt.IsZero() && !s.QuietUntil(w.job.Placement).IsZero()
}

func (w *worker) isDueAgain(s *cluster.State) bool {
	w.decide(s)
	return w.step.Action == w.job.Action
}

// stillDue decides again, and reports whether the same call is due on the same record.
func (w *worker) stillDue() bool {
	was, uid := w.step, w.main.UID
	yields, is := w.Model.Get(w.decide), &w.step
	return !yields && is.Action == was.Action && w.main != nil && w.main.UID == uid && is.Waiver == was.Waiver &&
		is.Background == was.Background && is.Attachment.Force == was.Attachment.Force && is.Attachment.Machine == was.Attachment.Machine
}

// interrupted stops a job between two calls, and is no failure of the backend.
type interrupted struct{ error }

// call makes the backend call when its turn comes, if a last look finds it due.
func (w *worker) call(do func(context.Context, mooring.Attachment) error) (made bool, _ error) {
	secrets, err := w.readSecret()
	if err != nil {
		return false, err
	}
	for again := true; again; {
		if err := w.job.Acquire(w.parent); err != nil {
			return false, err
		}
		w.renewBudget()
		if made, err = w.lastLook(); made {
			attachment := w.step.Attachment
			attachment.Secrets = secrets
			err = do(w.parent, attachment)
			if stop, stopped := errors.AsType[interrupted](err); stopped {
				made, err = false, stop.error
			} else if err != nil {
				err = schedule.CallError{Err: redact(err, secrets)}
			}
		}
		if again = w.job.Release(made, err); again {
			w.Model.Read(func(s *cluster.State) { s.Actual.Reports().Postponed(w.job.Placement) })
		}
	}
	if w.renewBudget(); made && errors.Is(err, context.DeadlineExceeded) {
		w.TimedOut()
	}
	return made, err
}

// lastLook reads again whatever has grown old since it was read.
func (w *worker) lastLook() (due bool, _ error) {
	if w.step.Attachment.Force && w.now().Sub(w.provedAt) > proofLife {
		if err := w.prove(); err != nil {
			return false, err
		}
	}
	version := w.main.ResourceVersion
	if err := w.checkUnchanged(); err != nil {
		return false, err
	}
	return w.stillDue() && w.main.ResourceVersion == version && w.ctx.Err() == nil, w.ctx.Err()
}

// checkUnchanged reads the main record, unless the head start still keeps other leaders off it.
func (w *worker) checkUnchanged() error {
	if w.now().Sub(w.movedAt) < cluster.HeadStart {
		return nil
	}
	live, err := w.attachments().Get(w.ctx, w.main.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read VolumeAttachment %s: %w", w.main.Name, err)
	}
	if live.ResourceVersion != w.main.ResourceVersion {
		return apierr.ErrStale
	}
	return nil
}

// showFailure puts a backend's error on the VolumeAttachment, and returns it.
func (w *worker) showFailure(err error) error {
	_, throttled := apierr.Throttled(err)
	if _, called := errors.AsType[schedule.CallError](err); called && !throttled && !w.step.Background && w.ctx.Err() == nil {
		if failed := w.storeError(err); failed != nil && !apierr.Stale(failed) {
			w.logger.Error(failed, "Cannot save the backend's error", "volume", w.job.Handle, "node", w.job.Node)
		}
		if w.job.Action == plan.Attach {
			w.tellPods(true, "FailedAttachVolume", err.Error())
		}
	}
	return err
}

func (w *worker) report(err error) {
	logger, cause := w.logger.WithValues("action", w.job.Action, "volume", w.job.Handle, "node", w.job.Node), text.Line(err.Error())
	_, called := errors.AsType[schedule.CallError](err)
	if _, throttled := apierr.Throttled(err); throttled {
		logger.V(1).Info("The API server is overloaded, slowing down", "cause", cause)
	} else if !called && apierr.Stale(err) {
		logger.V(4).Info("Decided on an old view, will retry", "cause", cause)
	} else {
		logger.Error(errors.New(cause), "Failed, will retry")
	}
}

// tellPods records the Events that in sidecar mode come from the stock controller.
func (w *worker) tellPods(warning bool, reason, note string) {
	if w.Model.Policy.Mode != plan.Standalone {
		return
	}
	w.Model.Read(func(s *cluster.State) {
		for pod := range s.Desired.Wants(w.job.Placement) {
			w.Events.Tell(eventsink.Event{
				About: eventsink.Pod(pod.Namespace, pod.Name, pod.UID), Warning: warning, Reason: reason, Action: string(plan.Attach), Note: note,
			})
		}
	})
}
