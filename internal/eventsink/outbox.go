package eventsink

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	// An Event waits at least lag, and up to patience while real work is queued. Then they go one at a time, a lag apart, until that is done.
	lag      = 50 * time.Millisecond
	patience = 10 * time.Second
	senders  = 8
	limit    = 10_000
)

// Outbox holds Events back so that they never compete with an attach for the API server.
// client-go's broadcaster cannot: it sends each at once, from a goroutine that nothing waits for.
type Outbox struct {
	sink  Sink
	clock clock.Clock
	busy  func() bool
	queue chan *Event
	// overdue is held by the one that is sent although real work is queued.
	overdue sync.Mutex
}

// NewOutbox returns an Outbox that holds its Events while busy is true.
func NewOutbox(sink Sink, clk clock.Clock, busy func() bool) *Outbox {
	return &Outbox{sink: sink, clock: clk, busy: busy, queue: make(chan *Event, limit)}
}

// Tell queues an Event, or drops it if too many are waiting. It never blocks.
func (o *Outbox) Tell(e Event) {
	e.At = o.clock.Now()
	select {
	case o.queue <- &e:
	default:
	}
}

// Run sends until ctx ends.
func (o *Outbox) Run(ctx context.Context) {
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for {
				select {
				case e := <-o.queue:
					o.send(ctx, *e)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	running.Wait()
}

func (o *Outbox) send(ctx context.Context, e Event) {
	for age := o.clock.Since(e.At); age < lag || o.busy(); age = o.clock.Since(e.At) {
		if age >= patience && o.overdue.TryLock() {
			o.sendOverdue(ctx, e)
			return
		}
		if pause.For(ctx, o.clock, lag) != nil {
			return
		}
	}
	if ctx.Err() == nil {
		o.sink.Send(ctx, e)
	}
}

func (o *Outbox) sendOverdue(ctx context.Context, e Event) {
	defer o.overdue.Unlock()
	if pause.For(ctx, o.clock, lag) == nil {
		o.sink.Send(ctx, e)
	}
}
