// Package drift asks the backend where its volumes are, and tells the model.
package drift

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/meter"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	// spacing is the least time between listings, however many waits ask for one.
	spacing = time.Second
	// firstGap is the time between the two listings that a new wait asks for. The gaps then double up to the interval.
	firstGap = 2 * time.Second
	// lateEffect is how long a call that timed out gets to take effect before the backend is listed.
	lateEffect = 5 * time.Second
)

// Checker lists the backend, one pass at a time. It is safe for concurrent use.
type Checker struct {
	model    *cluster.Model
	meter    meter.Meter
	events   *eventsink.Outbox
	interval time.Duration
	wake     chan struct{}

	mu sync.Mutex
	// awaiting has the placements that a listing could move on. While there are any, gap is the time to the next.
	awaiting map[mooring.Placement]struct{}
	gap      time.Duration
	// asked is when a wait has asked for a listing, and late when a call that timed out has. Either may be zero.
	asked, late time.Time
}

// New returns a Checker that lists at this interval, or never if that is negative.
func New(model *cluster.Model, m meter.Meter, events *eventsink.Outbox, interval time.Duration) *Checker {
	m.Timeout = max(m.Timeout, interval)
	return &Checker{model: model, meter: m, events: events, interval: interval, wake: make(chan struct{}, 1), awaiting: map[mooring.Placement]struct{}{}}
}

// Awaits says whether a listing could change the decision for a placement. When that begins, one is made at once.
func (c *Checker) Awaits(p mooring.Placement, awaits bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, did := c.awaiting[p]; !awaits {
		delete(c.awaiting, p)
	} else if !did {
		c.awaiting[p], c.gap = struct{}{}, firstGap
		c.asked = c.model.Clock.Now()
		pause.Signal(c.wake)
	}
}

// TimedOut has the backend listed soon, to find the effect of a call that was given up on.
func (c *Checker) TimedOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.late = c.model.Clock.Now().Add(lateEffect)
	pause.Signal(c.wake)
}

// Run lists until ctx ends, or the backend says that it cannot.
func (c *Checker) Run(ctx context.Context) {
	lister, able := c.model.Backend.(mooring.Lister)
	for clk := c.model.Clock; able && c.interval > 0 && ctx.Err() == nil; {
		began := c.begin()
		able = !errors.Is(c.list(ctx, lister), errors.ErrUnsupported)
		// A slow backend gets as long to rest as it took.
		earliest := clk.Now().Add(min(c.interval, max(spacing, clk.Since(began))))
		for next := c.next(began, earliest); able && next.After(clk.Now()) && pause.Till(ctx, clk, next, c.wake) == nil; {
			next = c.next(began, earliest)
		}
	}
}

func (c *Checker) begin() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.model.Clock.Now()
	if !c.asked.After(now) {
		c.asked = time.Time{}
	}
	if !c.late.After(now) {
		c.late = time.Time{}
	}
	if len(c.awaiting) > 0 && c.gap < c.interval {
		c.asked, c.gap = alarm.Sooner(c.asked, now.Add(c.gap)), 2*c.gap
	}
	return now
}

func (c *Checker) next(began, earliest time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return alarm.Later(earliest, alarm.Sooner(began.Add(c.interval), alarm.Sooner(c.asked, c.late)))
}

func (c *Checker) list(ctx context.Context, lister mooring.Lister) error {
	c.model.Read(func(s *cluster.State) { s.Actual.Reports().BeginListing(s.Now) })
	var listed map[string][]string
	err := c.meter.Call(ctx, "list", func(ctx context.Context) (err error) {
		listed, err = lister.ListAttachments(ctx)
		return err
	})
	if err != nil {
		if listed = nil; ctx.Err() == nil && !errors.Is(err, errors.ErrUnsupported) {
			klog.FromContext(ctx).Error(errors.New(text.Line(err.Error())), "Cannot list the backend's attachments")
		}
	} else if listed == nil {
		listed = map[string][]string{}
	}
	c.model.Observe(func(s *cluster.State) []mooring.Placement {
		changed, strayed := s.Actual.Reports().EndListing(listed, c.interval)
		for _, handle := range strayed {
			c.report(ctx, s, handle)
		}
		return changed
	})
	return err
}

// report only reports: an attachment with no record may be someone's manual work, or a replica that the driver lists.
func (c *Checker) report(ctx context.Context, s *cluster.State, handle string) {
	machines := text.Line(strings.Join(s.Actual.Reports().Strays(handle), ", "))
	klog.FromContext(ctx).Info("The backend lists an attachment that has no record; leaving it", "volume", handle, "machines", machines)
	for volume := range s.Desired.Volumes(handle) {
		if volume.PersistentVolume != "" {
			c.events.Tell(eventsink.Event{
				About:   v1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.PersistentVolume},
				Warning: true, Reason: "Unrecorded", Action: "DriftCheck",
				Note: "The backend lists this volume on machine " + machines + ", with no VolumeAttachment. Some drivers list their replicas. " +
					"If it is really attached there, find out who did that, and detach it at the backend.",
			})
		}
	}
}
