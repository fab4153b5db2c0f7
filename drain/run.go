package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// ErrBlocked is in Run's error whenever it gives up.
var ErrBlocked = errors.New("the node is not drained")

// stepSpacing gathers a burst of changes into one step.
const stepSpacing = 25 * time.Millisecond

// Hooks are called during one Run. Both are optional.
type Hooks struct {
	// Heartbeat keeps the caller's own deadline alive, such as a cloud's lifecycle hook.
	// It is called at once and then on a ticker of its own. An error is retried, and never ends the drain.
	Heartbeat func(context.Context) error
	// Progress gets the result of each step, and its error.
	Progress func(Result, error)
}

type run struct {
	*Drainer
	node  Node
	hooks Hooks
	wake  chan struct{}
	watch *attachmentWatch

	mu   sync.Mutex
	seen *v1.Node
	pods map[types.NamespacedName]*v1.Pod

	// result and err are from the last step that got an answer, and the last step.
	result Result
	err    error
}

// Run drains the node, woken by watches, and returns a nil error only if Result.Done.
//
// An attempt lasts until its timeout, through errors and API outages. Run gives up when
// the attempts are used or ctx ends, and at once if only pods that it may not evict are
// left. The Result then names what blocks. The node stays cordoned.
func (d *Drainer) Run(ctx context.Context, node Node, hooks Hooks) (Result, error) {
	r := &run{Drainer: d, node: node, hooks: hooks, wake: make(chan struct{}, 1), pods: map[types.NamespacedName]*v1.Pod{}, result: Result{Outcome: Blocked, Node: node}}
	if node.Name == "" {
		return r.result, errors.New("drain: Run needs the node's Name")
	}
	ctx, stop := context.WithCancel(d.withLogger(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	if hooks.Heartbeat != nil {
		helpers.Go(func() { r.beat(ctx) })
	}
	for _, f := range r.feeds() {
		helpers.Go(func() { keepRunning(ctx, f, r.wake) })
	}
	var leave func()
	r.watch, leave = d.watch.join(ctx, d.client, node.Name, r.wake)
	defer leave()

	for attempt := 1; ; attempt++ {
		final := r.attempt(ctx, attempt)
		if r.result.Done() {
			return r.result, nil
		}
		if final || attempt == d.config.Attempts || ctx.Err() != nil {
			break
		}
		klog.FromContext(ctx).Info("The drain attempt timed out, will retry", "node", node.Name, "attempt", attempt, "after", d.config.Interval, "status", r.result.String())
		if pause.For(ctx, d.config.Clock, d.config.Interval) != nil {
			break
		}
	}
	return r.result, errors.Join(fmt.Errorf("%w: %s", ErrBlocked, r.result), r.err, context.Cause(ctx))
}

func (r *run) feeds() []feed.Feed {
	return []feed.Feed{
		feed.Nodes(r.client, feed.Named(r.node.Name), feed.Sink[*v1.Node]{
			Lock:   &r.mu,
			Set:    func(node *v1.Node) { r.seen = node; pause.Signal(r.wake) },
			Delete: func(types.NamespacedName, *v1.Node) { r.seen = nil; pause.Signal(r.wake) },
		}),
		feed.Pods(r.client, pods.Selector(r.node.Name), feed.Sink[*v1.Pod]{
			Lock:   &r.mu,
			Set:    func(pod *v1.Pod) { r.pods[feed.Key(pod)] = pod; pause.Signal(r.wake) },
			Delete: func(key types.NamespacedName, _ *v1.Pod) { delete(r.pods, key); pause.Signal(r.wake) },
		}),
	}
}

func (r *run) watched() (_ *v1.Node, present []v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range r.pods {
		present = append(present, *pod)
	}
	return r.seen, present
}

// attempt returns true if another would not help.
func (r *run) attempt(ctx context.Context, number int) (final bool) {
	clk := r.config.Clock
	ctx, cancel := context.WithCancel(ctx)
	var deadline sync.WaitGroup
	defer deadline.Wait()
	defer cancel()
	deadline.Go(func() {
		_ = pause.For(ctx, clk, r.config.AttemptTimeout)
		cancel()
	})
	for r.result.Attempt = number; ; {
		result, err := r.stepOnce(ctx)
		if ctx.Err() != nil && !result.Done() {
			return false // a step that was cut short says nothing
		}
		result.Attempt = number
		if r.err = err; err == nil {
			r.result = result
		}
		if r.hooks.Progress != nil {
			r.hooks.Progress(result, err)
		}
		if result.Done() || err == nil && isRefused(result) {
			return true
		}
		spacing := min(stepSpacing, result.RetryAfter)
		if pause.For(ctx, clk, spacing) != nil || pause.Until(ctx, clk, result.RetryAfter-spacing, r.wake) != nil {
			return false
		}
	}
}

func (r *run) stepOnce(ctx context.Context) (Result, error) {
	if r.node.UID == "" {
		readCtx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		node, err := r.readNode(readCtx, r.node.Name)
		if err != nil {
			return Result{Outcome: Blocked, Node: r.node, RetryAfter: errorRetry}, fmt.Errorf("drain node %s: %w", r.node.Name, err)
		}
		if node == nil {
			return Result{Outcome: NodeGone, Node: r.node}, nil
		}
		r.node.UID = node.UID
	}
	return r.step(ctx, r.node, sources{attachments: r.watch.attachments, watched: r.watched})
}

// isRefused reports whether only a change of Config could finish the drain.
func isRefused(r Result) bool {
	return len(r.Pods) > 0 && len(r.Volumes) == 0 &&
		!slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.Reason != NoController && p.Reason != EmptyDir && p.Reason != Queued })
}

func (r *run) beat(ctx context.Context) {
	interval, clk := r.config.HeartbeatInterval, r.config.Clock
	for failures := 0; ; {
		began, next := clk.Now(), interval
		beatCtx, cancel := context.WithTimeout(ctx, interval)
		err := r.hooks.Heartbeat(beatCtx)
		cancel()
		if failures++; err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			next = pause.Backoff(failures, min(errorRetry, interval), interval)
			klog.FromContext(ctx).Error(err, "The heartbeat failed, will retry", "node", r.node.Name, "after", next)
		}
		if pause.For(ctx, clk, next-clk.Since(began)) != nil {
			return
		}
	}
}
