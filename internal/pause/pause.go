// Package pause waits on an injected clock.
package pause

import (
	"context"
	"math/rand/v2"
	"time"

	"k8s.io/utils/clock"
)

// For waits for d, or until ctx ends, whose error it returns.
func For(ctx context.Context, clk clock.Clock, d time.Duration) error {
	return Until(ctx, clk, d, nil)
}

// Until is For, cut short by a signal on wake.
func Until(ctx context.Context, clk clock.Clock, d time.Duration, wake <-chan struct{}) error {
	timer := clk.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer.C():
	}
	return ctx.Err()
}

// Till is Until for a deadline, where the zero time means never.
func Till(ctx context.Context, clk clock.Clock, deadline time.Time, wake <-chan struct{}) error {
	if !deadline.IsZero() {
		return Until(ctx, clk, deadline.Sub(clk.Now()), wake)
	}
	select {
	case <-ctx.Done():
	case <-wake:
	}
	return ctx.Err()
}

// Signal wakes the reader of a channel with room for one, now or when it next waits.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Backoff is the delay after the given number of failures in a row: it doubles from
// first up to most, and up to a fifth is taken off so that retries spread out.
func Backoff(failures int, first, most time.Duration) time.Duration {
	delay := first
	for ; failures > 1 && delay < most; failures-- {
		delay += min(delay, most-delay)
	}
	return delay - rand.N(delay/5+1)
}
