// Package work runs a pool of workers over the names that changes to the model select. It is
// the usual controller: client-go's queue, which hands a name to one worker at a time, with retries.
package work

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	timeout               = time.Minute
	firstRetry, lastRetry = 200 * time.Millisecond, 30 * time.Second
)

// Queue describes the work.
type Queue struct {
	Reads cluster.Filter
	// Select returns the names that need work. It runs with the model's lock held.
	Select func(*cluster.State, cluster.Changes) []string
	// Do returns how soon to do it again although nothing changes, or zero.
	Do      func(ctx context.Context, name string) (again time.Duration, _ error)
	Workers int
	// Failure is what to log when Do fails.
	Failure string
}

// OnChanges works until ctx ends, and returns once its workers have.
func OnChanges(ctx context.Context, model *cluster.Model, q Queue) {
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry), workqueue.TypedRateLimitingQueueConfig[string]{Clock: model.Clock})
	var workers sync.WaitGroup
	defer workers.Wait()
	defer queue.ShutDown()
	for range q.Workers {
		workers.Go(func() {
			for name, done := queue.Get(); !done && ctx.Err() == nil; name, done = queue.Get() {
				q.do(ctx, queue, name)
				queue.Done(name)
			}
		})
	}
	sub := model.Subscribe(q.Reads)
	defer sub.Close()
	for pause.Till(ctx, model.Clock, time.Time{}, sub.Wake) == nil {
		sub.Take(func(s *cluster.State, c cluster.Changes) {
			for _, name := range q.Select(s, c) {
				queue.Add(name)
			}
		})
	}
}

func (q Queue) do(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], name string) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	again, err := q.Do(bounded, name)
	switch delay, throttled := apierr.Throttled(err); {
	case ctx.Err() != nil:
	case throttled:
		queue.AddAfter(name, delay)
	case err != nil:
		if !apierr.Stale(err) {
			klog.FromContext(ctx).Error(err, q.Failure, "name", name)
		}
		queue.AddRateLimited(name)
	default:
		if queue.Forget(name); again > 0 {
			queue.AddAfter(name, again)
		}
	}
}
