package harness

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
)

// Draining is a drain that runs beside the test.
type Draining struct {
	h *H

	mu     sync.Mutex
	steps  []Step
	ended  bool
	result drain.Result
	err    error
}

// Step is one report of progress.
type Step struct {
	drain.Result
	Err error
	At  time.Time
}

// Drain starts draining a node.
func (h *H) Drain(node string, config drain.Config) *Draining {
	return h.DrainWith(h.Connect(), node, config, nil)
}

// DrainWith is Drain with a client and a heartbeat of the test's own.
func (h *H) DrainWith(client kubernetes.Interface, node string, config drain.Config, heartbeat func(context.Context) error) *Draining {
	h.T.Helper()
	config.Logger = Silent()
	drainer, err := drain.New(client, config)
	h.Must(err)
	d := &Draining{h: h}
	h.Run(func(ctx context.Context) error {
		result, err := drainer.Run(ctx, drain.Node{Name: node}, drain.Hooks{Heartbeat: heartbeat, Progress: func(r drain.Result, err error) {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.steps = append(d.steps, Step{r, err, time.Now()})
		}})
		d.mu.Lock()
		defer d.mu.Unlock()
		d.ended, d.result, d.err = true, result, err
		return nil
	})
	return d
}

// Steps returns the progress so far.
func (d *Draining) Steps() []Step {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.steps[:len(d.steps):len(d.steps)]
}

// Going reports whether the drain has yet to return.
func (d *Draining) Going() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.ended
}

// AwaitStep waits until the latest step meets cond.
func (d *Draining) AwaitStep(what string, cond func(Step) bool) (last Step) {
	d.h.T.Helper()
	d.h.Await(what, func() bool {
		steps := d.Steps()
		if len(steps) > 0 {
			last = steps[len(steps)-1]
		}
		return len(steps) > 0 && cond(last)
	})
	return last
}

// AwaitPod waits until one pod blocks, for this reason.
func (d *Draining) AwaitPod(reason drain.PodReason) Step {
	d.h.T.Helper()
	return d.AwaitStep("a pod blocks as "+string(reason), func(s Step) bool { return len(s.Pods) == 1 && s.Pods[0].Reason == reason })
}

// Ends waits for the drain to return with this outcome.
func (d *Draining) Ends(outcome drain.Outcome) (drain.Result, error) {
	d.h.T.Helper()
	d.h.Await("the drain ends", func() bool { return !d.Going() })
	d.h.Expect(d.result.Outcome == outcome && (d.err == nil) == d.result.Done(), "%s, got %s: %s (%v)", outcome, d.result.Outcome, d.result, d.err)
	return d.result, d.err
}

// Succeeds is Ends for an outcome that has no error.
func (d *Draining) Succeeds(outcome drain.Outcome) drain.Result {
	d.h.T.Helper()
	result, err := d.Ends(outcome)
	d.h.Must(err)
	return result
}

// StartFailover runs failover with the cluster's backend, or a bare one.
func (h *H) StartFailover(config failover.Config, bare bool) (stop func()) {
	h.T.Helper()
	backend := h.Backend()
	if bare {
		backend = Bare(backend)
	}
	config.Driver, config.Logger = fake.Driver, Silent()
	controller, err := failover.New(h.Connect(), backend, config)
	h.Must(err)
	return h.Run(controller.Start)
}
