package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
)

const sweepInterval = time.Minute

var errEnded = errors.New("the watches have ended, with the context of an earlier Warmup or Start; make a new Controller")

// life is the life of the watches. They run for as long as anyone uses them, and only once.
type life struct {
	synced, stopped chan struct{}
	companions      []func(context.Context)

	mu    sync.Mutex
	users int
	stop  context.CancelFunc // nil until they have begun
	// failure is the first error of a watch. It is set before stopped closes.
	failure error
}

// Alongside adds a task that runs with the watches, from when the caches are full. Call it before anything else.
func (m *Model) Alongside(task func(context.Context)) {
	m.life.companions = append(m.life.companions, task)
}

// watch starts the watches, unless they run already. The last user to leave ends them, and waits for that.
func (m *Model) watch(ctx context.Context) (leave func(), _ error) {
	l := &m.life
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.stop == nil:
		ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
		go m.run(ctx)
	case l.users == 0:
		return nil, cmp.Or(l.failure, errEnded)
	}
	l.users++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		l.users--
		last := l.users == 0
		l.mu.Unlock()
		if last {
			l.stop()
			<-l.stopped
		}
	}), nil
}

// Warmup watches until ctx ends, and returns when the caches are full.
func (m *Model) Warmup(ctx context.Context) error {
	leave, err := m.watch(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, leave)
	return m.awaitSync(ctx)
}

// awaitSync returns nil when the caches are full or ctx has ended, and otherwise why the watches have.
func (m *Model) awaitSync(ctx context.Context) error {
	select {
	case <-m.life.synced:
	case <-ctx.Done():
	case <-m.life.stopped:
		if ctx.Err() == nil {
			return m.life.reason()
		}
	}
	return nil
}

// Synced reports whether the caches are full.
func (m *Model) Synced() bool {
	select {
	case <-m.life.synced:
		return true
	default:
		return false
	}
}

// Run watches, waits for the caches to fill, and then runs the tasks until ctx ends or the watches fail.
// It returns once all of them have.
func (m *Model) Run(ctx context.Context, tasks ...func(context.Context)) error {
	leave, err := m.watch(ctx)
	if err != nil && ctx.Err() != nil { // all are stopping together
		return nil
	} else if err != nil {
		return err
	}
	defer leave()
	if err := m.awaitSync(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}
	select {
	case <-ctx.Done():
		return nil
	case <-m.life.stopped:
		return m.life.reason()
	}
}

func (m *Model) fail(err error) {
	l := &m.life
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = cmp.Or(l.failure, fmt.Errorf("cannot watch the cluster: %w", err))
	l.stop()
}

func (l *life) reason() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.failure, errEnded)
}

func (m *Model) run(ctx context.Context) {
	var running sync.WaitGroup
	defer func() {
		running.Wait()
		close(m.life.stopped)
	}()
	feeds := m.feeds()
	for _, f := range feeds {
		running.Go(func() {
			if err := f.Run(ctx); err != nil {
				m.fail(err)
			}
		})
	}
	for _, f := range feeds {
		select {
		case <-f.Synced:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return
	}
	close(m.life.synced)
	for _, task := range m.life.companions {
		running.Go(func() { task(ctx) })
	}
	m.keepTime(ctx)
}

// keepTime makes the passing of time an observation like any other. Taking the lock is all that it needs.
func (m *Model) keepTime(ctx context.Context) {
	sweepAt := m.Clock.Now().Add(sweepInterval)
	for next := m.Clock.Now(); pause.Till(ctx, m.Clock, next, m.rearm) == nil; {
		m.Read(func(s *State) {
			if !s.Now.Before(sweepAt) {
				m.sweep(s)
				sweepAt = s.Now.Add(sweepInterval)
			}
			next = alarm.Sooner(sweepAt, s.Actual.Machines().Next())
			m.armed = next
		})
	}
}

func (m *Model) sweep(s *State) {
	s.Desired.Sweep(s.Now.Add(-max(plan.VanishedGrace, m.Policy.ForceDetachAfter)))
	maps.DeleteFunc(s.moved, func(p mooring.Placement, _ time.Time) bool { return s.QuietUntil(p).IsZero() })
	m.publish(Changes{Placements: s.Actual.Sweep(s.Now)})
}
