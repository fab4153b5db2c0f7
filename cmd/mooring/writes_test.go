package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// queued sends requests through queueWrites to a server that takes this long for each.
func queued(latency time.Duration, rescuing bool) func(ctx context.Context, method string) error {
	transport := queueWrites(roundTripper(func(*http.Request) (*http.Response, error) {
		time.Sleep(latency)
		return &http.Response{Body: http.NoBody}, nil
	}), func() bool { return rescuing })
	return func(ctx context.Context, method string) error {
		reply, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, method, "/", nil))
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}
}

func TestWritesTakeTurnsDuringARescueUnlessTheyAreSlow(t *testing.T) {
	for _, c := range []struct {
		method        string
		rescuing      bool
		latency, want time.Duration
	}{
		{http.MethodPatch, false, 10 * time.Millisecond, 10 * time.Millisecond},
		{http.MethodPatch, true, 10 * time.Millisecond, 30 * time.Millisecond},
		{http.MethodGet, true, 10 * time.Millisecond, 10 * time.Millisecond},
		{http.MethodPost, true, time.Minute, time.Minute + 2*slowWrite},
	} {
		synctest.Test(t, func(t *testing.T) {
			send, began := queued(c.latency, c.rescuing), time.Now()
			var senders sync.WaitGroup
			for range 3 * maxWrites {
				senders.Go(func() {
					if err := send(t.Context(), c.method); err != nil {
						t.Error(err)
					}
				})
			}
			if senders.Wait(); time.Since(began) != c.want {
				t.Errorf("%s at %s each: all took %s, want %s", c.method, c.latency, time.Since(began), c.want)
			}
		})
	}
}

func TestAWriteThatIsGivenUpOnLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := queued(slowWrite/2, true)
		var senders sync.WaitGroup
		defer senders.Wait()
		for range maxWrites {
			senders.Go(func() { _ = send(t.Context(), http.MethodPut) })
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := send(ctx, http.MethodPut); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
