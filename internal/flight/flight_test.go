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

func TestCallersShareARunThatIsStillWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Group[string, int32]
		var runs atomic.Int32
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				run, err := g.After(t.Context(), "key", func() { time.Sleep(time.Second) }, func() (int32, error) { return runs.Add(1), nil })
				if run != 1 || err != nil {
					t.Errorf("got run %d: %v", run, err)
				}
			})
			time.Sleep(100 * time.Millisecond)
		}
		callers.Wait()
	})
}
