// Package apierr sorts the errors of the API server by what should follow them.
package apierr

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k8s-mooring/mooring/internal/pause"
)

// SlowWrite is when a write is taken to wait for something other than the API server, such as a webhook, and makes way for others.
const SlowWrite = 250 * time.Millisecond

var (
	// ErrStale ends work that was decided on an old view.
	ErrStale = errors.New("the cache is behind the API server")
	// ErrNoProgress ends work that is due again as soon as it is done, which would otherwise be a hot loop.
	ErrNoProgress = errors.New("the last write did not have its effect")
)

// Gone reports whether the API server itself said that an object does not exist.
// During an outage, a load balancer may answer 404 to everything.
func Gone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// Optional turns the result of a Get for an object that is [Gone] into nil.
func Optional[T any](object *T, err error) (*T, error) {
	if Gone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return object, nil
}

// Stale reports whether an error only means that someone else wrote first.
func Stale(err error) bool {
	return errors.Is(err, ErrStale) || errors.Is(err, ErrNoProgress) ||
		apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// Throttled reports whether the API server has asked its clients to slow down, and for how long.
func Throttled(err error) (time.Duration, bool) {
	if !apierrors.IsTooManyRequests(err) {
		return 0, false
	}
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(max(1, seconds)) * time.Second, true
}

// Delay is how long to wait after a request has failed so many times in a row. API
// requests fail briefly and cost little, so they are retried sooner than backend calls.
func Delay(err error, failures int) time.Duration {
	const afterStale, afterError, longest = 10 * time.Millisecond, 200 * time.Millisecond, 30 * time.Second
	if asked, throttled := Throttled(err); throttled {
		return asked
	}
	if Stale(err) {
		return pause.Backoff(failures, afterStale, longest)
	}
	return pause.Backoff(failures, afterError, longest)
}
