package examine

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/k8s-mooring/mooring/internal/machine"
)

// rates bounds the looks. Those at overdue machines have a rate of their own, so that
// the first looks at a large cluster hold none of them up.
type rates struct {
	mu       sync.Mutex
	limiters map[kind]*rate.Limiter
	turns    map[task]turn
}

type kind struct {
	way     machine.Way
	overdue bool
}

type turn struct {
	overdue bool
	at      time.Time
}

func newRates() *rates {
	return &rates{turns: map[task]turn{}, limiters: map[kind]*rate.Limiter{
		{machine.Ask, false}: rate.NewLimiter(10, 20), {machine.Ask, true}: rate.NewLimiter(20, 100),
		{machine.Probe, false}: rate.NewLimiter(100, 100), {machine.Probe, true}: rate.NewLimiter(500, 500),
	}}
}

// turn returns when a look may begin. It keeps its turn until then, however often it asks.
func (r *rates) turn(t task, overdue bool, now time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	held, has := r.turns[t]
	if !has || held.overdue != overdue {
		held = turn{overdue, now.Add(r.limiters[kind{t.way, overdue}].ReserveN(now, 1).DelayFrom(now))}
	}
	if r.turns[t] = held; !held.at.After(now) {
		delete(r.turns, t)
	}
	return held.at
}

func (r *rates) forget(t task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.turns, t)
}
