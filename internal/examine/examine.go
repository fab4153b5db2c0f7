// Package examine looks at machines: it asks the backend about them and probes their kubelets'
// ports, when package machine says that a look is called for. It writes nothing, so standbys run it too.
package examine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/flight"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/meter"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/text"
)

// The slack, by default and at the least. A probe gets a quarter of it to be answered.
const (
	DefaultSlack = 2 * time.Second
	MinSlack     = 200 * time.Millisecond
)

// Config is the fields of the same meaning in reconciler.Config and failover.Config.
type Config struct {
	EarlyDetection bool
	Slack          time.Duration
	Dial           mooring.DialFunc
}

// Check returns an error, without the field's name, if the slack is out of range.
func (c Config) Check() error {
	if c.Slack != 0 && c.Slack < MinSlack {
		return fmt.Errorf("must be at least %s, and is %s", MinSlack, c.Slack)
	}
	return nil
}

// Examiner looks at the machines that hold the driver's volumes.
type Examiner struct {
	model *cluster.Model
	meter meter.Meter
	slack time.Duration
	dial  mooring.DialFunc
	ways  []machine.Way
	// cannotAsk is set once the backend has said that it cannot tell.
	cannotAsk atomic.Bool
	rates     *rates
	witnesses flight.Group[string, machine.Finding]
	// uncovered is signalled when a first look has not found its machine alive.
	uncovered chan struct{}

	queue   workqueue.TypedDelayingInterface[task]
	running sync.WaitGroup
}

type task struct {
	machine mooring.Machine
	way     machine.Way
}

// Add has an Examiner run alongside the model's watches.
func Add(model *cluster.Model, m meter.Meter, config Config) *Examiner {
	e := &Examiner{
		model: model, meter: m, slack: cmp.Or(config.Slack, DefaultSlack), dial: dialer(model, config.Dial), uncovered: make(chan struct{}, 1),
		rates: newRates(),
	}
	if _, able := model.Backend.(mooring.MachineChecker); able {
		e.ways = append(e.ways, machine.Ask)
	}
	if config.EarlyDetection {
		e.ways = append(e.ways, machine.Probe)
	}
	if len(e.ways) > 0 {
		model.Alongside(e.run)
	}
	return e
}

func (e *Examiner) uses(way machine.Way) bool {
	return slices.Contains(e.ways, way) && (way != machine.Ask || !e.cannotAsk.Load())
}

func (e *Examiner) run(ctx context.Context) {
	e.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[task]{Clock: e.model.Clock})
	defer e.running.Wait()
	defer e.queue.ShutDown()
	e.running.Go(func() { e.reportUncovered(ctx) })
	e.running.Go(func() {
		for t, done := e.queue.Get(); !done; t, done = e.queue.Get() {
			e.running.Go(func() {
				defer e.queue.Done(t)
				e.examine(ctx, t)
			})
		}
	})
	sub := e.model.Subscribe(cluster.Filter{Machines: true, Placements: true})
	defer sub.Close()
	for pause.Till(ctx, e.model.Clock, time.Time{}, sub.Wake) == nil {
		sub.Take(func(s *cluster.State, changes cluster.Changes) {
			for _, node := range cluster.Distinct(changes.Machines) {
				e.consider(s, machinesOf(s, s.Placements(node)))
			}
			e.consider(s, machinesOf(s, slices.Values(changes.Placements)))
		})
	}
}

func (e *Examiner) consider(s *cluster.State, machines []mooring.Machine) {
	for _, m := range machines {
		for _, way := range e.ways {
			if _, due := s.Actual.Machines().NextLook(m, way, e.slack); due && e.uses(way) {
				e.queue.Add(task{m, way})
			}
		}
	}
}

// machinesOf returns the machines that have these volumes or pods that use them.
func machinesOf(s *cluster.State, placements iter.Seq[mooring.Placement]) (machines []mooring.Machine) {
	for p := range placements {
		machines = appendMachines(machines, s, p)
	}
	return machines
}

// appendMachines adds the one that has the node's name, unless it is already last, and any earlier one that has the volume.
func appendMachines(machines []mooring.Machine, s *cluster.State, p mooring.Placement) []mooring.Machine {
	holder, last := s.Actual.Attachment(p).Holder(), s.Actual.Machines().Last(p.Node)
	if (len(machines) == 0 || machines[len(machines)-1] != last) && (holder != nil || s.Desired.Used(p)) {
		machines = append(machines, last)
	}
	if holder != nil && holder.Saved.NodeID != last.NodeID && !s.Actual.Whereabouts(holder, s.Now).Relation.Continues() {
		machines = append(machines, mooring.Machine{NodeName: p.Node, NodeID: holder.Saved.NodeID, ProviderID: holder.Saved.ProviderID})
	}
	return machines
}

// isInUse stops at the first volume that leads to the machine, which is nearly always the first of all.
func isInUse(s *cluster.State, m mooring.Machine) bool {
	for p := range s.Placements(m.NodeName) {
		if slices.Contains(appendMachines(nil, s, p), m) {
			return true
		}
	}
	return false
}

func (e *Examiner) nextLook(t task) (look machine.Look, due bool) {
	e.model.Read(func(s *cluster.State) {
		if e.uses(t.way) && isInUse(s, t.machine) {
			look, due = s.Actual.Machines().NextLook(t.machine, t.way, e.slack)
		}
	})
	return look, due
}

// examine takes one look if it is due, and queues the next.
func (e *Examiner) examine(ctx context.Context, t task) {
	clk := e.model.Clock
	look, due := e.nextLook(t)
	if !due || ctx.Err() != nil {
		e.rates.forget(t)
		return
	}
	now := clk.Now()
	at := look.At
	if !at.After(now) {
		at = e.rates.turn(t, look.Overdue, now)
	}
	if at.After(now) {
		e.queue.AddAfter(t, at.Sub(now))
		return
	}
	found := e.look(ctx, look)
	if ctx.Err() != nil {
		return
	}
	if e.model.Get(func(s *cluster.State) bool { return s.Actual.Machines().SetFinding(look, found, now, s.Now, e.slack) }) {
		e.corroborate(ctx, look)
	}
	if !look.Overdue && found != machine.Alive {
		pause.Signal(e.uncovered)
	}
	e.queue.Add(t)
}

func (e *Examiner) look(ctx context.Context, look machine.Look) machine.Finding {
	if look.Way == machine.Probe && look.Overdue {
		return e.probe(ctx, look.Address, e.slack/machine.ProbesPerSlack)
	} else if look.Way == machine.Probe {
		return e.probe(ctx, look.Address, firstProbeTimeout)
	}
	var state mooring.MachineState
	err := e.meter.Call(ctx, "machine_state", func(ctx context.Context) (err error) {
		state, err = e.model.Backend.(mooring.MachineChecker).MachineState(ctx, look.Machine)
		return err
	})
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		e.cannotAsk.Store(true)
	case err != nil && ctx.Err() == nil:
		klog.FromContext(ctx).Error(errors.New(text.Line(err.Error())), "Cannot learn the machine's state", "node", look.NodeName)
	case err == nil && state.Off():
		return machine.Missed
	case err == nil:
		return machine.Alive
	}
	return machine.Failed
}
