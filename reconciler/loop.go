package reconciler

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/act"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/drift"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/nodestatus"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/schedule"
	"github.com/k8s-mooring/mooring/internal/waits"
)

// loop is the Controller while it acts. Each of its parts owns its state.
type loop struct {
	*Controller
	changes   *cluster.Subscription
	scheduler *schedule.Scheduler
	actor     *act.Actor
	nodes     *nodestatus.Writer
	drift     *drift.Checker
	board     *waits.Board
	// rechecks has when a decision changes by itself. A key with no handle stands for the Node.
	rechecks alarm.Set[mooring.Placement]
	// stranded has the placements whose Step says so.
	stranded map[mooring.Placement]struct{}
	running  sync.WaitGroup
}

// run is the whole flow: take what has been observed, decide on what that touches, and start what may start.
func (l *loop) run(ctx context.Context) {
	for next := (time.Time{}); pause.Till(ctx, l.config.Clock, next, l.changes.Wake) == nil; {
		l.changes.Take(func(s *cluster.State, changes cluster.Changes) {
			changes.Machines = cluster.Distinct(changes.Machines)
			decision := s.Plan()
			for _, v := range byHandle(l.touched(s, changes)) {
				l.decide(s, decision, v)
			}
			l.decideMachines(s, decision, changes.Machines)
			l.model.Stranded.Store(len(l.stranded) > 0)
			for _, job := range l.scheduler.Start(l.model.Rescuing()) {
				l.start(ctx, s, job)
			}
			l.pulse.Store(new(s.Now))
			next = alarm.Sooner(s.Now.Add(pulseInterval), alarm.Sooner(l.rechecks.Next(), l.scheduler.Next()))
		})
	}
}

// touched passes on what concerns whole nodes, and returns the single placements to decide.
func (l *loop) touched(s *cluster.State, c cluster.Changes) []mooring.Placement {
	for p := range l.rechecks.Due(s.Now) {
		if p.Handle == "" {
			c.Nodes = append(c.Nodes, p.Node)
		} else {
			c.Placements = append(c.Placements, p)
		}
	}
	for _, node := range c.Machines {
		if state := l.board.AnnounceVerdict(s.View, node); state != "" {
			l.metrics.earlyVerdict(state)
		}
	}
	for _, node := range cluster.Distinct(c.Nodes, c.Machines) {
		l.checkNode(s, node)
	}
	for _, node := range c.CSINodes {
		l.scheduler.SlotFreed(node)
	}
	l.scheduler.Forgive(c.Retries)
	return append(append(c.Placements, c.Retries...), l.scheduler.Due()...)
}

// checkNode looks only at annotations, since an entry changes only with its placement.
func (l *loop) checkNode(s *cluster.State, name string) {
	if s.Plan().NodeAnnotations(name) != nil {
		_ = l.nodes.Sync(name) // a failure is shown as its placements' wait
	}
	// A dead mount is kept on a new Node until that has had time to report it.
	if node := s.Actual.Node(name); node.DeadMounts != "" && s.Now.Before(node.Settled) {
		l.rechecks.Put(mooring.Placement{Node: name}, node.Settled)
	}
}

// follow hands each of one volume's steps to the parts that act on it. It reports whether a holder's wait has changed.
func (l *loop) follow(s *cluster.State, steps []Step) (causeChanged bool) {
	for i := range steps {
		step := &steps[i]
		p, quiet := step.Placement, s.QuietUntil(step.Placement)
		if err := l.syncEntry(s, step); err != nil && step.Action == None && step.Wait.Reason == "" {
			step.Wait = plan.WaitFor(ReasonAPIError, p.Node, err.Error())
		}
		if delete(l.stranded, p); step.Stranded {
			l.stranded[p] = struct{}{}
		}
		present := s.Actual.Machines().Present(p.Node)
		status := l.scheduler.Want(schedule.Task{
			Placement: p, Action: step.Action, MultiNode: step.MultiNode, NotBefore: quiet, RetryBy: step.RetryBy, Decided: s.Now,
			Rescue: step.Action == Detach && !step.State.MayBeLive(),
			Target: schedule.Target{State: step.State, NodeID: present.NodeID, BootID: present.BootID, NodeUID: present.NodeUID},
		})
		causeChanged = l.board.Post(s.View, step, status) && s.Actual.Attachment(p) != nil || causeChanged
		due, later := l.board.AnnotationDue(s.View, p)
		if due && !quiet.IsZero() {
			later = quiet
		} else if due && !status.Busy {
			l.scheduler.Aside(p, step.MultiNode)
		}
		step.Recheck = alarm.Sooner(step.Recheck, later)
		l.drift.Awaits(p, step.AwaitsListing)
		l.board.AnnounceFencing(step.Fencing)
	}
	for i := range steps { // after all are posted, since one's wait may explain another's
		l.rechecks.Put(steps[i].Placement, alarm.Sooner(steps[i].Recheck, l.board.Announce(s.View, steps[i].Placement)))
	}
	return causeChanged
}

// syncEntry has the volume's entry in volumesAttached written if it is wrong, and returns why the last such write failed.
func (l *loop) syncEntry(s *cluster.State, step *Step) error {
	switch node := s.Actual.Node(step.Node); {
	case !node.Exists || node.Advertises(step.Handle) == step.Advertise:
		return nil
	case step.Advertise && !step.MayBeInUse:
		return l.nodes.Offer(step.Node)
	default:
		return l.nodes.Sync(step.Node)
	}
}

func (l *loop) start(ctx context.Context, s *cluster.State, job *schedule.Job) {
	if job.Action == schedule.Annotate {
		l.board.Annotating(job.Placement, s.Now)
	}
	l.running.Go(func() {
		if job.IsRescue() {
			l.model.Rescues.Add(1)
			defer l.model.Rescues.Add(-1)
		}
		job.Finish(l.actor.Do(ctx, job))
		if job.IsRescue() && job.Action == Attach { // the loop may not have asked yet, and would let a burst hold the entry
			_ = l.nodes.Sync(job.Node)
		}
		l.nodes.ActionEnded(job.Node, job.Action == Attach || job.Action == Detach, job.IsRescue())
	})
}

// lead wires the parts together, and runs them until ctx ends.
func (c *Controller) lead(ctx context.Context) {
	config, logger := c.config, klog.FromContext(ctx)
	l := &loop{Controller: c, changes: c.model.Subscribe(cluster.Filter{Placements: true, Retries: true, Machines: true, Nodes: true, CSINodes: true})}
	l.stranded = map[mooring.Placement]struct{}{}
	l.scheduler = schedule.New(schedule.Limits{
		MaxCalls: config.MaxCalls, MaxCallsPerNode: config.MaxCallsPerNode, RetryInitial: config.RetryInitial, RetryMax: config.RetryMax,
	}, config.Clock, l.changes.Wake)
	events := eventsink.NewOutbox(eventsink.Sink{Client: c.model.Client, Recorder: config.Recorder}, config.Clock, func() bool {
		return l.scheduler.Backlogged() || c.model.Rescues.Load() > 0
	})
	l.nodes = nodestatus.New(ctx, c.model, l.scheduler.Load)
	l.drift = drift.New(c.model, c.meter, events, config.DriftInterval)
	l.board = waits.NewBoard(config.Mode, events, logger)
	l.actor = &act.Actor{
		Model: c.model, Meter: c.meter, Events: events, FlushNode: l.nodes.Flush, TimedOut: l.drift.TimedOut, Forced: c.metrics.forced,
		Annotation: func(p mooring.Placement) string {
			return c.model.Get(func(*cluster.State) string { return l.board.Own(p).Annotation() })
		},
	}
	logger.Info("Caches are full, starting", "mode", config.Mode)
	c.loop.Store(l)
	l.running.Go(func() { events.Run(ctx) })
	l.running.Go(func() { l.drift.Run(ctx) })
	l.run(ctx)

	logger.Info("Stopping")
	c.loop.Store(nil)
	c.pulse.Store(nil)
	l.changes.Close()
	l.running.Wait()
	l.nodes.Wait()
}
