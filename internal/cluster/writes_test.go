package cluster

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k8s-mooring/mooring/internal/apierr"
)

// writer sends writes that each take this long.
func writer(latency time.Duration, stranded bool) func(context.Context) error {
	m := &Model{writes: make(chan struct{}, maxWrites)}
	m.Stranded.Store(stranded)
	return func(ctx context.Context) error {
		return m.InTurn(ctx, func() error { time.Sleep(latency); return nil })
	}
}

func TestWritesTakeTurnsDuringARescueUnlessTheyAreSlow(t *testing.T) {
	for _, c := range []struct {
		stranded      bool
		latency, want time.Duration
	}{
		{false, 10 * time.Millisecond, 10 * time.Millisecond},
		{true, 10 * time.Millisecond, 30 * time.Millisecond},
		{true, time.Minute, time.Minute + 2*apierr.SlowWrite},
	} {
		synctest.Test(t, func(t *testing.T) {
			send, began := writer(c.latency, c.stranded), time.Now()
			var senders sync.WaitGroup
			for range 3 * maxWrites {
				senders.Go(func() {
					if err := send(t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			if senders.Wait(); time.Since(began) != c.want {
				t.Errorf("%+v: all took %s", c, time.Since(began))
			}
		})
	}
}

func TestAWriteThatIsGivenUpOnLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := writer(apierr.SlowWrite/2, true)
		var senders sync.WaitGroup
		defer senders.Wait()
		for range maxWrites {
			senders.Go(func() { _ = send(t.Context()) })
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := send(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
