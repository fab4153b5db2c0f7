// Package backendtest checks a mooring.Backend against its contract, and finds the habits that cost it time.
// For a CSI controller server over its own cloud mock, the Backend is what csi.NewInProcess returns.
package backendtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
)

// Fixture is a Backend with things to try it on. They must exist, with the volume attached nowhere.
type Fixture struct {
	Backend mooring.Backend
	// Volume is ReadWriteOnce if it has no AccessModes.
	Volume mooring.Volume
	// MoreVolumes, if set, are attached to one machine at the same time as Volume, to see how it takes that.
	MoreVolumes []mooring.Volume
	Secrets     mooring.Secrets
	// Machines are two running machines that can both take the volume.
	Machines [2]mooring.Machine
	// Gone is a machine that does not exist. If its NodeID is empty, the checks that need it are left out.
	Gone mooring.Machine
	// AttachedTo, if set, returns the node IDs that really have the volume.
	AttachedTo func() []string
	// Unplug, if set, takes the volume off a machine behind the Backend's back.
	Unplug func(nodeID string)
	// Timeout bounds each call. It defaults to 15 s, like the Controller's.
	Timeout time.Duration
	// Settle is how long an abandoned call could take to land, or a listing to catch up. It defaults to 200 ms.
	Settle time.Duration
}

// Run fails the test for each breach of the contract, and logs each habit. It works under testing/synctest.
func Run(t testing.TB, f Fixture) {
	t.Helper()
	habits, err := Examine(t.Context(), f)
	for _, habit := range habits {
		t.Log(habit)
	}
	if err != nil {
		t.Error(err)
	}
}

// Check is [Examine] without the habits.
func Check(ctx context.Context, f Fixture) error {
	_, err := Examine(ctx, f)
	return err
}

// Examine returns the Backend's habits, and an error that names each breach of the contract.
// It really attaches the volumes, and leaves them detached.
//
// It sees where the volume really is only through Fixture.AttachedTo, or a mooring.Lister that proves
// truthful. With neither, it checks just what the calls return. It cannot check DetachFences.
func Examine(ctx context.Context, f Fixture) ([]Habit, error) {
	if f.Backend == nil || f.Volume.Handle == "" || f.Machines[0].NodeID == "" || f.Machines[1].NodeID == "" {
		return nil, errors.New("backendtest: the Fixture needs a Backend, a Volume.Handle and two Machines with a NodeID")
	}
	f.Timeout, f.Settle = cmp.Or(f.Timeout, 15*time.Second), cmp.Or(f.Settle, 200*time.Millisecond)
	c := checker{Fixture: f, ctx: ctx, found: map[Habit]bool{}}.on(f.Volume)
	c.trustsListing = c.examineListing()
	var breaches []error
	for _, rule := range []struct {
		text  string
		check func() error
	}{
		{"Detach of a volume that is not attached returns nil", c.detachesNothing},
		{"Attach and Detach can be repeated", c.repeats},
		{"a detached volume can go to another machine", c.moves},
		{"Detach takes the volume off the named machine only", c.detachesOneMachine},
		{"a machine that does not exist has no volumes", c.goneMachine},
		{"an abandoned call returns, and does not land after a later one", c.abandoned},
		{"a running machine is not reported off", c.runningMachine},
		{"several volumes can go to one machine", c.parallel},
	} {
		if err := errors.Join(rule.check(), c.clear()); err != nil {
			breaches = append(breaches, fmt.Errorf("%s: %w", rule.text, err))
		}
	}
	return slices.Sorted(maps.Keys(c.found)), errors.Join(breaches...)
}

type checker struct {
	Fixture
	ctx           context.Context
	found         map[Habit]bool
	trustsListing bool
}

// on returns a checker for a volume, with what a PV always has.
func (c checker) on(v mooring.Volume) checker {
	if named, ok := c.Backend.(interface{ Driver() string }); ok {
		v.Driver = cmp.Or(v.Driver, named.Driver())
	}
	if len(v.AccessModes) == 0 {
		v.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	}
	c.Volume = v
	return c
}

func (c checker) note(habit Habit, has bool) {
	if has {
		c.found[habit] = true
	}
}

// clear detaches the volume from both machines. An error is no news from a backend that is known to refuse that.
func (c checker) clear() error {
	if err := errors.Join(c.detach(c.Machines[0], true), c.detach(c.Machines[1], true)); !c.found[RefusesSecondDetach] {
		return err
	}
	return nil
}

func (c checker) detachesNothing() error {
	err := c.detach(c.Machines[0], false)
	c.note(RefusesSecondDetach, err != nil)
	return err
}

// within gives up on a call that outlasts its context, so that one hang does not hang the test.
func within[T any](c checker, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	var value T
	returned := make(chan error, 1)
	go func() {
		var err error
		value, err = call(ctx)
		returned <- err
	}()
	select {
	case err := <-returned:
		return value, err
	case <-time.After(limit + time.Second):
		var zero T
		return zero, errIgnoresContext
	}
}

var errIgnoresContext = errors.New("the call went on for a second after its context ended")

func (c checker) attachWithin(limit time.Duration, m mooring.Machine) (map[string]string, error) {
	publishContext, err := within(c, limit, func(ctx context.Context) (map[string]string, error) {
		return c.Backend.Attach(ctx, mooring.Attachment{Volume: c.Volume, Machine: m, Secrets: c.Secrets})
	})
	if err != nil {
		return nil, fmt.Errorf("attach to %s: %w", m.NodeID, err)
	}
	return publishContext, nil
}

func (c checker) attach(m mooring.Machine) error {
	_, err := c.attachWithin(c.Timeout, m)
	return err
}

// detachWithin passes only what a Detach can count on.
func (c checker) detachWithin(limit time.Duration, m mooring.Machine, force bool) error {
	_, err := within(c, limit, func(ctx context.Context) (struct{}, error) {
		volume := mooring.Volume{Driver: c.Volume.Driver, Handle: c.Volume.Handle}
		return struct{}{}, c.Backend.Detach(ctx, mooring.Attachment{Volume: volume, Machine: m, Secrets: c.Secrets, Force: force})
	})
	if err != nil {
		return fmt.Errorf("detach from %s, given only the driver and the handle: %w", m.NodeID, err)
	}
	return nil
}

func (c checker) detach(m mooring.Machine, force bool) error {
	return c.detachWithin(c.Timeout, m, force)
}

// listed checks where the volume is, by whichever means there are.
func (c checker) listed(ids ...string) error {
	time.Sleep(c.Settle)
	if c.AttachedTo != nil {
		if got := c.AttachedTo(); !slices.Equal(got, ids) {
			return fmt.Errorf("the volume is on %q, not on %q", got, ids)
		}
	}
	if !c.trustsListing || c.AttachedTo != nil {
		return nil
	}
	got, _, err := c.list()
	if err == nil && !slices.Equal(got, ids) {
		return fmt.Errorf("ListAttachments has the volume on %q, not on %q", got, ids)
	}
	return err
}

func (c checker) repeats() error {
	m := c.Machines[0]
	first, err := c.attachWithin(c.Timeout, m)
	if err != nil {
		return err
	}
	second, err := c.attachWithin(c.Timeout, m)
	if c.note(RefusesSecondAttach, err != nil); err != nil {
		return err
	}
	if !maps.Equal(first, second) {
		return errors.New("the publish context changed between two attaches")
	}
	for key, value := range first {
		if value != "" && slices.Contains(slices.Collect(maps.Values(c.Secrets)), value) {
			return fmt.Errorf("the publish context has a secret under %q", key)
		}
	}
	return errors.Join(c.listed(m.NodeID), c.detach(m, false), c.detach(m, false), c.listed())
}

func (c checker) moves() error {
	from, to := c.Machines[0], c.Machines[1]
	return errors.Join(c.attach(from), c.detach(from, true), c.attach(to), c.listed(to.NodeID))
}

func (c checker) detachesOneMachine() error {
	return errors.Join(c.attach(c.Machines[0]), c.detach(c.Machines[1], false), c.listed(c.Machines[0].NodeID))
}

func (c checker) goneMachine() error {
	if c.Gone.NodeID == "" {
		return nil
	}
	if c.attach(c.Gone) == nil {
		return errors.Join(errors.New("an attach to it returned nil"), c.detach(c.Gone, true))
	}
	err := c.detach(c.Gone, true)
	if errors.Is(err, mooring.ErrMachineUnknown) {
		c.found[RefusesUnknownMachine], err = true, nil
	}
	c.note(FailsOnUnknownMachine, err != nil)
	return errors.Join(err, c.isOff(c.Gone, true))
}

func (c checker) abandoned() error {
	const impatience = time.Millisecond
	m := c.Machines[0]
	if _, err := c.attachWithin(impatience, m); errors.Is(err, errIgnoresContext) {
		return err
	}
	if err := errors.Join(c.retry(func() error { return c.detach(m, false) }), c.listed(), c.attach(m)); err != nil {
		return err
	}
	if err := c.detachWithin(impatience, m, false); errors.Is(err, errIgnoresContext) {
		return err
	}
	return errors.Join(c.retry(func() error { return c.attach(m) }), c.listed(m.NodeID))
}

// retry allows a backend to refuse calls while an abandoned one is pending.
func (c checker) retry(call func() error) error {
	err := call()
	for deadline := time.Now().Add(c.Timeout); err != nil && time.Now().Before(deadline); err = call() {
		time.Sleep(c.Settle)
	}
	return err
}

func (c checker) runningMachine() error { return c.isOff(c.Machines[0], false) }

func (c checker) isOff(m mooring.Machine, off bool) error {
	checker, ok := c.Backend.(mooring.MachineChecker)
	if c.note(NoMachineState, !ok); !ok {
		return nil
	}
	state, err := within(c, c.Timeout, func(ctx context.Context) (mooring.MachineState, error) { return checker.MachineState(ctx, m) })
	if errors.Is(err, errors.ErrUnsupported) {
		c.found[NoMachineState] = true
		return nil
	}
	if err == nil && state.Off() != off {
		return fmt.Errorf("MachineState says that %s is %q", m.NodeID, state)
	}
	return err
}
