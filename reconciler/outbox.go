package reconciler

import (
	"time"

	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	// An Event waits at least eventLag, and up to eventPatience while real work is queued.
	eventLag      = 50 * time.Millisecond
	eventPatience = 10 * time.Second
	eventSenders  = 8
	outboxLimit   = 10_000
)

// outbox holds Events back so that they never compete with an attach for the API server.
type outbox struct {
	events  []eventsink.Event
	senders int
}

// tell is called with the lock held.
func (c *Controller) tell(e eventsink.Event) {
	if !c.acting() {
		return
	}
	if len(c.outbox.events) >= outboxLimit {
		c.logger.V(1).Info("Too many Events are waiting; dropping one", "reason", e.Reason)
		return
	}
	e.At = c.config.Clock.Now()
	c.outbox.events = append(c.outbox.events, e)
	if c.outbox.senders < eventSenders {
		c.outbox.senders++
		c.workers.Go(c.sendEvents)
	}
}

func (c *Controller) sendEvents() {
	sink := eventsink.Sink{Client: c.client, Recorder: c.config.Recorder}
	for c.ctx.Err() == nil {
		e, ready, more := c.nextEvent()
		switch {
		case !more:
			return
		case ready:
			sink.Send(c.ctx, e)
		default:
			_ = pause.For(c.ctx, c.config.Clock, eventLag)
		}
	}
}

func (c *Controller) nextEvent() (e eventsink.Event, ready, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.outbox
	if len(o.events) == 0 {
		o.events = nil
		o.senders--
		return e, false, false
	}
	e = o.events[0]
	age := c.config.Clock.Since(e.At)
	if age < eventLag || age < eventPatience && c.scheduler.backlogged() {
		return e, false, true
	}
	o.events = o.events[1:]
	return e, true, true
}
