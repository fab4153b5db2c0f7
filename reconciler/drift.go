package reconciler

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	// listSpacing is the least time between listings, however many waits ask for one.
	listSpacing = time.Second
	// lateEffect is how long a call that timed out gets to take effect before the backend is listed.
	lateEffect    = 5 * time.Second
	machineChecks = 8
)

// runDriftCheck lists the backend, one pass at a time: each interval, and when asked.
func (c *Controller) runDriftCheck() {
	clk, interval := c.config.Clock, c.config.DriftInterval
	for lister, able := c.backend.(mooring.Lister); able; {
		began := clk.Now()
		able = !errors.Is(c.list(lister), errors.ErrUnsupported) &&
			pause.For(c.ctx, clk, min(interval, max(listSpacing, clk.Since(began)))) == nil &&
			pause.Until(c.ctx, clk, interval-clk.Since(began), c.listSoon) == nil
	}
}

// listAfterTimeout looks for the effect of a call that was given up on.
func (c *Controller) listAfterTimeout() {
	c.workers.Go(func() {
		if pause.For(c.ctx, c.config.Clock, lateEffect) == nil {
			pause.Signal(c.listSoon)
		}
	})
}

func (c *Controller) list(lister mooring.Lister) error {
	c.mu.Lock()
	c.actual.BeginListing()
	c.mu.Unlock()
	var listed map[string][]string
	err := c.timed(c.ctx, "list", max(c.config.CallTimeout, c.config.DriftInterval), func(ctx context.Context) (err error) {
		listed, err = lister.ListAttachments(ctx)
		return err
	})
	if err != nil {
		if listed = nil; c.ctx.Err() == nil && !errors.Is(err, errors.ErrUnsupported) {
			c.logger.Error(errors.New(text.Line(err.Error())), "Cannot list the backend's attachments")
		}
	} else if listed == nil {
		listed = map[string][]string{}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	changed, strayed := c.actual.EndListing(listed)
	for _, handle := range strayed {
		c.reportStrays(handle)
		for _, node := range c.world().nodesOf(handle) {
			changed = append(changed, mooring.Placement{Handle: handle, Node: node})
		}
	}
	c.replan(changed)
	return err
}

// reportStrays only reports: an attachment with no record may be someone's manual work.
func (c *Controller) reportStrays(handle string) {
	machines := text.Line(strings.Join(c.actual.Strays(handle), ", "))
	if machines == "" {
		return
	}
	c.logger.Info("The backend has an attachment with no record; leaving it", "volume", handle, "machines", machines)
	if volume := c.desired.Volume(handle); volume != nil && volume.PersistentVolume != "" {
		c.tell(eventsink.Event{
			About:   v1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.PersistentVolume},
			Warning: true, Reason: string(ReasonUnrecorded), Action: "DriftCheck",
			Note: "The backend has this volume on machine " + machines + ", with no VolumeAttachment. " + remedies[ReasonUnrecorded],
		})
	}
}

// sweep looks again at the nodes that hold volumes up. On a standby it only tidies the cache.
func (c *Controller) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, node := range c.actual.Sweep(c.config.Clock.Now()) {
		c.replanNode(node)
	}
	maps.DeleteFunc(c.quietUntil, func(_ mooring.Placement, until time.Time) bool { return until.Before(c.config.Clock.Now()) })
	if !c.acting() {
		return
	}
	maps.DeleteFunc(c.repairs, func(_ string, r repairs) bool { return r.isOver(c.config.Clock.Now()) })
	for _, t := range c.tracked {
		if t.asked {
			c.checkMachine(t.machine)
		}
	}
}

func (c *Controller) checkMachine(m mooring.Machine) {
	if _, able := c.backend.(mooring.MachineChecker); able && m.NodeID != "" {
		c.machines.Add(m)
	}
}

func (c *Controller) startMachineChecks() {
	checker, able := c.backend.(mooring.MachineChecker)
	for i := 0; able && i < machineChecks; i++ {
		c.workers.Go(func() {
			for m, done := c.machines.Get(); !done && c.ctx.Err() == nil; m, done = c.machines.Get() {
				c.askAbout(checker, m)
				c.machines.Done(m)
			}
		})
	}
}

func (c *Controller) askAbout(checker mooring.MachineChecker, m mooring.Machine) {
	c.mu.Lock()
	asked := c.actual.Revision()
	c.mu.Unlock()
	var state mooring.MachineState
	err := c.timed(c.ctx, "machine_state", c.config.CallTimeout, func(ctx context.Context) (err error) {
		state, err = checker.MachineState(ctx, m)
		return err
	})
	if err != nil {
		if c.ctx.Err() == nil && !errors.Is(err, errors.ErrUnsupported) {
			c.logger.Error(errors.New(text.Line(err.Error())), "Cannot learn the machine's state", "node", m.NodeName)
		}
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.actual.SetMachineOff(m, asked, state.Off()) {
		c.replan(c.actual.On(m.NodeName))
	}
}
