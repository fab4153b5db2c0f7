// Package meter bounds and times the calls to a backend.
package meter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"
)

// Meter makes calls.
type Meter struct {
	Clock   clock.PassiveClock
	Timeout time.Duration
	// Observe, if set, follows each call that the backend supports.
	Observe func(operation string, took time.Duration, err error)
}

// Call runs one call. If that timed out, its error is [context.DeadlineExceeded] whatever the backend says.
func (m Meter) Call(ctx context.Context, operation string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	began := m.Clock.Now()
	err := call(ctx)
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	if m.Observe != nil && !errors.Is(err, errors.ErrUnsupported) {
		m.Observe(operation, m.Clock.Since(began), err)
	}
	return err
}
