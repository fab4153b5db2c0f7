package fake

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// CloudConfig describes a [Cloud]. The zero value has disks that fence, no latency and no limit.
type CloudConfig struct {
	// NonFencing makes the volumes behave like Ceph RBD or NFS: a machine that has one
	// mounted goes on writing after a detach, and a second attach is not refused.
	NonFencing bool
	// Latency is how long an attach or a detach takes.
	Latency time.Duration
	// AttachLimit is the most volumes on one machine, or zero for any number.
	AttachLimit int
	// Habits make it as awkward as real drivers are.
	Habits Habits
}

// Cloud is a mooring.Backend, Lister and MachineChecker. Any handle names a volume.
// It is safe for concurrent use, and runs no goroutine.
type Cloud struct {
	config CloudConfig

	mu         sync.Mutex
	machines   map[string]*machine
	volumes    map[string]*volume
	attached   index.Index[string, string] // handle to machine IDs
	mounted    index.Index[string, string]
	faults     []*Fault
	pending    map[route][]*effect
	callers    map[route]context.Context
	calls      []Call
	violations []Violation

	// These serve its Habits.
	moves         []move
	firstMachines []string
	refusals      map[route]refusal
	working       map[string]int // calls under way, by machine
	batches       map[string]batch
	quotaSince    time.Time
	quotaSpent    int
	unknown       map[string]bool
	// aliases maps a later node ID to a machine's first, and renamed the other way.
	aliases, renamed map[string]string
}

type volume struct{ fences, multiNode bool }

// route is a volume and a machine.
type route struct{ handle, machine string }

// NewCloud returns a Cloud with no machine.
func NewCloud(config CloudConfig) *Cloud {
	return &Cloud{
		config:   config,
		machines: map[string]*machine{}, volumes: map[string]*volume{},
		pending: map[route][]*effect{}, callers: map[route]context.Context{},
		refusals: map[route]refusal{}, working: map[string]int{}, batches: map[string]batch{},
		unknown: map[string]bool{}, aliases: map[string]string{}, renamed: map[string]string{},
	}
}

func (c *Cloud) volume(handle string) *volume {
	v := c.volumes[handle]
	if v == nil {
		v = &volume{fences: !c.config.NonFencing}
		c.volumes[handle] = v
	}
	return v
}

// SetFencing makes one volume differ from the Cloud's kind.
func (c *Cloud) SetFencing(handle string, fences bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volume(handle).fences = fences
}

// DetachFences implements mooring.Backend.
func (c *Cloud) DetachFences(v mooring.Volume) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.volume(v.Handle).fences
}

// Attach implements mooring.Backend. The publish context has a "device".
func (c *Cloud) Attach(ctx context.Context, a mooring.Attachment) (map[string]string, error) {
	if err := c.call(ctx, OpAttach, a); err != nil {
		return nil, err
	}
	return map[string]string{"device": "/dev/" + a.Volume.Handle}, nil
}

// Detach implements mooring.Backend.
func (c *Cloud) Detach(ctx context.Context, a mooring.Attachment) error {
	return c.call(ctx, OpDetach, a)
}

// ListAttachments implements mooring.Lister. It has every volume that the Cloud has heard of.
func (c *Cloud) ListAttachments(ctx context.Context) (map[string][]string, error) {
	if err := c.query(ctx, OpList, ""); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.config.Habits.Listing == ListsNothing {
		return nil, errors.ErrUnsupported
	}
	listed := make(map[string][]string, len(c.volumes))
	for handle := range c.volumes {
		if ids, shown := c.listed(handle); shown {
			listed[handle] = ids
		}
	}
	return listed, nil
}

// MachineState implements mooring.MachineChecker.
func (c *Cloud) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	if err := c.query(ctx, OpMachineState, m.NodeID); err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch found := c.machines[c.routeOf(mooring.Attachment{Machine: m}).machine]; {
	case c.unknown[m.NodeID]:
		return "", mooring.ErrMachineUnknown
	case found == nil:
		return mooring.MachineGone, nil
	case found.stopped:
		return mooring.MachineStopped, nil
	default:
		return mooring.MachineRunning, nil
	}
}

func (c *Cloud) attach(r route) error {
	m, v := c.machines[r.machine], c.volume(r.handle)
	if m == nil {
		return fmt.Errorf("machine %q does not exist: %w", r.machine, mooring.ErrMachineUnknown)
	}
	if m.disks[r.handle] && c.config.Habits.RefusesSecondAttach {
		return fmt.Errorf("volume %s is attached already: %w", r.handle, mooring.ErrMachineBusy)
	}
	if m.disks[r.handle] {
		return nil
	}
	if limit := c.config.AttachLimit; limit > 0 && len(m.disks) >= limit {
		return fmt.Errorf("machine %s has %d volumes: %w", r.machine, limit, mooring.ErrNodeFull)
	}
	if holders := slices.Sorted(c.attached.Values(r.handle)); !v.multiNode && len(holders) > 0 {
		c.violate(TwoWriters, r, "was attached while it is on "+holders[0])
		if c.config.Habits.StealsVolumes {
			c.detach(route{r.handle, holders[0]}, v.fences)
		} else if v.fences {
			return fmt.Errorf("volume %s is attached to machine %s", r.handle, holders[0])
		}
	} else if writer := c.otherWriter(r); writer != "" {
		c.violate(TwoWriters, r, "was attached while "+writer+" can still write to it")
	}
	m.disks[r.handle] = true
	c.attached.Add(r.handle, r.machine)
	c.noteMove(r, true)
	return nil
}

func (c *Cloud) otherWriter(r route) string {
	for id := range c.mounted.Values(r.handle) {
		if id != r.machine && !c.volume(r.handle).multiNode {
			return id
		}
	}
	return ""
}

func (c *Cloud) detach(r route, cutsOff bool) {
	if m := c.machines[r.machine]; m != nil && m.disks[r.handle] {
		delete(m.disks, r.handle)
		c.noteMove(r, false)
	}
	c.attached.Remove(r.handle, r.machine)
	if cutsOff {
		c.mounted.Remove(r.handle, r.machine)
	}
}

// AttachedTo returns the IDs of the machines that really have the volume.
func (c *Cloud) AttachedTo(handle string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(c.attached.Values(handle))
}

// MayHave reports whether a machine has the volume, or a call that the Cloud has accepted may yet put it there.
func (c *Cloud) MayHave(handle, machine string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[machine] != nil && c.machines[machine].disks[handle] ||
		slices.ContainsFunc(c.pending[route{handle, machine}], func(e *effect) bool { return e.op == OpAttach })
}

// Writers returns the IDs of the machines that have a working mount of the volume.
func (c *Cloud) Writers(handle string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(c.mounted.Values(handle))
}

// Disks returns the handles of the volumes that a machine really has.
func (c *Cloud) Disks(machine string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[machine]; m != nil {
		return slices.Sorted(maps.Keys(m.disks))
	}
	return nil
}

// Plug attaches a volume behind the controller's back, as a person at the console would.
func (c *Cloud) Plug(handle, machine string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.attach(route{handle, machine})
}

// Unplug detaches a volume behind the controller's back. Any mount of it stops working.
func (c *Cloud) Unplug(handle, machine string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.detach(route{handle, machine}, true)
}

// ViolationKind is a way to lose data.
type ViolationKind string

// The violations that a Cloud notices.
const (
	// TwoWriters is a single-node volume that is given to a second machine.
	TwoWriters ViolationKind = "two writers"
	// DetachUnderMount is a detach of a mounted volume, without Force or from a machine whose kubelet is in touch.
	DetachUnderMount ViolationKind = "detach under a live mount"
	// OverlappingCalls is a call while another caller waits for one on the same
	// single-node volume, or the same volume and machine.
	OverlappingCalls ViolationKind = "overlapping calls"
	// EmptyNodeID is a call that names no machine, which to CSI means all of them.
	EmptyNodeID ViolationKind = "empty node ID"
)

// Violation is an unsafe act.
type Violation struct {
	Kind            ViolationKind
	Handle, Machine string
	At              time.Time
	detail          string
}

// Error describes the act.
func (v Violation) Error() string {
	return fmt.Sprintf("%s: volume %s on machine %q %s", v.Kind, v.Handle, v.Machine, v.detail)
}

func (c *Cloud) violate(kind ViolationKind, r route, detail string) {
	c.violations = append(c.violations, Violation{Kind: kind, Handle: r.handle, Machine: r.machine, At: time.Now(), detail: detail})
}

// Violations returns every unsafe act so far.
func (c *Cloud) Violations() []Violation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.violations)
}
