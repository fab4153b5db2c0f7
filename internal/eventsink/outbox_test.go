package eventsink

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
)

// slowRecorder takes a second for each Event.
type slowRecorder struct{ begun atomic.Int32 }

func (r *slowRecorder) Eventf(_, _ runtime.Object, _, _, _, _ string, _ ...any) {
	r.begun.Add(1)
	time.Sleep(time.Second)
}

func TestOverdueEventsGoOneAtATimeUntilTheWorkIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recorder slowRecorder
		var done atomic.Bool
		outbox := NewOutbox(Sink{Recorder: &recorder}, clock.RealClock{}, func() bool { return !done.Load() })
		go outbox.Run(t.Context())
		for range senders {
			outbox.Tell(Event{About: Pod("default", "web", "uid")})
		}
		expect := func(after time.Duration, want int32) {
			t.Helper()
			if time.Sleep(after); recorder.begun.Load() != want {
				t.Errorf("%d Events have been sent, want %d", recorder.begun.Load(), want)
			}
		}
		expect(patience-lag, 0)
		expect(time.Second+5*lag/2, 1)
		expect(500*time.Millisecond, 2)
		done.Store(true)
		expect(2*time.Second, senders)
	})
}
