package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
)

// Op is a kind of call.
type Op string

// The calls that a Cloud answers.
const (
	OpAttach       Op = "attach"
	OpDetach       Op = "detach"
	OpList         Op = "list"
	OpMachineState Op = "machine state"
)

// Call is an attach or a detach that the Cloud has received, whatever came of it.
type Call struct {
	Op              Op
	Handle, Machine string
	Force           bool
	At              time.Time
}

// Calls returns every attach and detach so far.
func (c *Cloud) Calls() []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

// FaultKind is a way for a call to go wrong.
type FaultKind int

// The kinds of fault.
const (
	// FailBefore returns an error and does nothing.
	FailBefore FaultKind = iota
	// FailAfter takes effect and returns an error.
	FailAfter
	// LoseReply takes effect, and returns only when the context ends.
	LoseReply
	// Hang does nothing, and returns only when the context ends.
	Hang
	// LateEffect returns an error, and takes effect after Delay. Later calls for the
	// same volume and machine queue behind it, as the Backend contract demands.
	LateEffect
	// StrayEffect is a LateEffect that later calls overtake, which breaks the contract.
	StrayEffect
)

// ErrInjected is the error of a [Fault] that names none.
var ErrInjected = errors.New("injected fault")

// Fault makes some calls go wrong. An empty Op means attach and detach. An empty
// Handle or Machine means any.
type Fault struct {
	Op              Op
	Handle, Machine string
	Kind            FaultKind
	Err             error
	Delay           time.Duration
	// Times is how many calls it affects, or zero for all until it is removed.
	Times int
}

// Inject adds a fault, and returns a function that removes it. The oldest fault that fits a call applies.
func (c *Cloud) Inject(fault Fault) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fault.Err = cmp.Or(fault.Err, ErrInjected)
	c.faults = append(c.faults, &fault)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.faults = slices.DeleteFunc(c.faults, func(f *Fault) bool { return f == &fault })
	}
}

func (c *Cloud) takeFault(op Op, r route) *Fault {
	for i, f := range c.faults {
		fitsOp := f.Op == op || f.Op == "" && (op == OpAttach || op == OpDetach)
		if fitsOp && cmp.Or(f.Handle, r.handle) == r.handle && cmp.Or(f.Machine, r.machine) == r.machine {
			if f.Times--; f.Times == 0 {
				c.faults = slices.Delete(c.faults, i, i+1)
			}
			return f
		}
	}
	return nil
}

// outcome turns a call's true result into what its caller hears.
func (f *Fault) outcome(ctx context.Context, err error) error {
	switch {
	case f == nil:
		return err
	case f.Kind == Hang || f.Kind == LoseReply:
		<-ctx.Done()
		return ctx.Err()
	default:
		return f.Err
	}
}

func (c *Cloud) query(ctx context.Context, op Op, machine string) error {
	c.mu.Lock()
	fault := c.takeFault(op, route{machine: machine})
	c.mu.Unlock()
	return fault.outcome(ctx, ctx.Err())
}

// effect is a change that the Cloud has accepted. It happens even if its caller gives up.
type effect struct {
	op   Op
	due  time.Time
	done chan struct{}
	err  error
	// occupies is true if it counts against Habits.CallsPerMachine until it is applied.
	occupies, applied bool
}

func (c *Cloud) call(ctx context.Context, op Op, a mooring.Attachment) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	c.mu.Lock()
	r := c.routeOf(a)
	defer c.receive(ctx, op, a)()
	if err := c.admit(a.Machine.NodeID, r); err != nil {
		c.mu.Unlock()
		return c.answer(r, err)
	}
	fault := c.takeFault(op, r)
	var e *effect
	switch {
	case fault == nil || fault.Kind == FailAfter || fault.Kind == LoseReply:
		e = c.schedule(op, r, c.latency(r.machine))
		e.occupies = true
		if !e.applied {
			c.working[r.machine]++
		}
	case fault.Kind == LateEffect:
		c.schedule(op, r, fault.Delay)
	case fault.Kind == StrayEffect:
		time.AfterFunc(fault.Delay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			_ = c.apply(op, r)
		})
	}
	c.mu.Unlock()
	if e == nil {
		return c.answer(r, fault.outcome(ctx, nil))
	}
	select {
	case <-e.done:
		return c.answer(r, fault.outcome(ctx, e.err))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// receive records and judges a call as it arrives. It returns what to do when the caller leaves.
func (c *Cloud) receive(ctx context.Context, op Op, a mooring.Attachment) (leave func()) {
	r := c.routeOf(a)
	c.calls = append(c.calls, Call{Op: op, Handle: r.handle, Machine: a.Machine.NodeID, Force: a.Force, At: time.Now()})
	v := c.volume(r.handle)
	if op == OpAttach {
		v.multiNode = a.Volume.MultiNode()
	} else {
		c.checkDetach(r, a.Force)
	}
	if r.machine == "" {
		c.violate(EmptyNodeID, r, "got a call to "+string(op))
	}
	line := r
	if !v.multiNode {
		line.machine = ""
	}
	if earlier := c.callers[line]; earlier != nil && earlier.Err() == nil {
		c.violate(OverlappingCalls, r, "got a call to "+string(op)+" during another")
	}
	c.callers[line] = ctx
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.callers[line] == ctx {
			delete(c.callers, line)
		}
	}
}

func (c *Cloud) schedule(op Op, r route, delay time.Duration) *effect {
	e := &effect{op: op, due: time.Now().Add(delay), done: make(chan struct{})}
	c.pending[r] = append(c.pending[r], e)
	if c.applyDue(r); delay > 0 {
		time.AfterFunc(delay, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.applyDue(r)
		})
	}
	return e
}

// applyDue keeps the effects on one volume and machine in the order of their calls.
func (c *Cloud) applyDue(r route) {
	queue := c.pending[r]
	for ; len(queue) > 0 && !time.Now().Before(queue[0].due); queue = queue[1:] {
		if queue[0].err, queue[0].applied = c.apply(queue[0].op, r), true; queue[0].occupies {
			c.working[r.machine]--
		}
		close(queue[0].done)
	}
	if c.pending[r] = queue; len(queue) == 0 {
		delete(c.pending, r)
	}
}

func (c *Cloud) apply(op Op, r route) error {
	if op == OpAttach {
		return c.attach(r)
	}
	habits := &c.config.Habits
	switch {
	case habits.FailsDetachFromGone && c.machines[r.machine] == nil:
		return fmt.Errorf("machine %q does not exist: %w", r.machine, mooring.ErrMachineUnknown)
	case habits.KeepsBusyDisks && slices.Contains(slices.Collect(c.mounted.Values(r.handle)), r.machine):
		return fmt.Errorf("volume %s is busy", r.handle)
	}
	if c.detach(r, c.volume(r.handle).fences); habits.FailsIdleDetach {
		return fmt.Errorf("volume %s is not attached to machine %s", r.handle, r.machine)
	}
	return nil
}
