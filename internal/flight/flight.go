// Package flight lets concurrent callers share a read without getting an old answer.
package flight

import (
	"context"
	"sync"
	"time"
)

// Group runs one function at a time per key. Unlike singleflight, a caller only
// shares a run that starts late enough for it. The zero value is ready to use.
type Group[K comparable, V any] struct {
	mu    sync.Mutex
	lanes map[K]*lane[V]
}

type lane[V any] struct{ running, next *run[V] }

type run[V any] struct {
	began time.Time
	done  chan struct{}
	value V
	err   error
}

// Do returns the result of a run of f, the caller's or another's, that began after Do was called.
func (g *Group[K, V]) Do(ctx context.Context, key K, f func() (V, error)) (V, error) {
	return g.Since(ctx, key, time.Time{}, func() (never time.Time) { return never }, func(time.Time) (V, error) { return f() })
}

// Since is Do for a caller who can also use the run under way, if that began after since. Each
// run first waits for begin, which returns the time. Those who call meanwhile share it.
func (g *Group[K, V]) Since(ctx context.Context, key K, since time.Time, begin func() time.Time, f func(began time.Time) (V, error)) (V, error) {
	g.mu.Lock()
	if g.lanes == nil {
		g.lanes = map[K]*lane[V]{}
	}
	l := g.lanes[key]
	if l == nil {
		l = &lane[V]{}
		g.lanes[key] = l
	}
	shared := l.next
	if l.running != nil && l.running.began.After(since) {
		shared = l.running
	}
	if shared != nil {
		g.mu.Unlock()
		select {
		case <-shared.done:
			return shared.value, shared.err
		case <-ctx.Done():
			var zero V
			return zero, ctx.Err()
		}
	}
	own, earlier := &run[V]{done: make(chan struct{})}, l.running
	l.next = own
	g.mu.Unlock()
	if earlier != nil {
		<-earlier.done
	}
	own.began = begin()
	g.mu.Lock()
	l.running, l.next = own, nil
	g.mu.Unlock()

	own.value, own.err = f(own.began)

	g.mu.Lock()
	if l.running = nil; l.next == nil {
		delete(g.lanes, key)
	}
	g.mu.Unlock()
	close(own.done)
	return own.value, own.err
}
