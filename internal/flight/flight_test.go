package flight

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareOnlyARunThatStartsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group[string, time.Time]
		var runs atomic.Int32
		var callers sync.WaitGroup
		read := func() (time.Time, error) {
			runs.Add(1)
			defer time.Sleep(time.Second)
			return time.Now(), nil
		}
		for range 5 {
			callers.Go(func() {
				asked := time.Now()
				if began, err := g.Do(t.Context(), "key", read); err != nil || began.Before(asked) {
					t.Errorf("asked at %s, and got a read of %s: %v", asked, began, err)
				}
			})
			time.Sleep(100 * time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := g.Do(ctx, "key", read); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an impatient caller got %v", err)
		}
		if callers.Wait(); runs.Load() != 2 || len(g.lanes) != 0 {
			t.Errorf("%d runs, %d lanes left", runs.Load(), len(g.lanes))
		}
	})
}

func TestCallersShareARunThatBeginsAfterTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group[string, int32]
		var runs atomic.Int32
		var callers sync.WaitGroup
		defer callers.Wait()
		// The first run waits for a second, and then takes another.
		start, begin := time.Now(), func() time.Time { time.Sleep(time.Second); return time.Now() }
		for _, c := range []struct {
			callsMs, sinceMs int
			want             int32
		}{{0, 0, 1}, {500, 500, 1}, {1500, 999, 1}, {1500, 1000, 2}, {1600, 999, 1}, {2500, 0, 2}} {
			callers.Go(func() {
				time.Sleep(time.Duration(c.callsMs) * time.Millisecond)
				run, err := g.Since(t.Context(), "key", start.Add(time.Duration(c.sinceMs)*time.Millisecond), begin, func(time.Time) (int32, error) {
					defer time.Sleep(time.Second)
					return runs.Add(1), nil
				})
				if run != c.want || err != nil {
					t.Errorf("%+v got run %d: %v", c, run, err)
				}
			})
		}
	})
}
