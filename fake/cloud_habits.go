package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
)

// Listing is a way in which a real driver lists its attachments.
type Listing string

// The ways to list. The zero value tells the truth.
const (
	// ListsNothing has no listing, like AWS EBS.
	ListsNothing Listing = "ListsNothing"
	// ListsNowhere has every volume, on no machine.
	ListsNowhere Listing = "ListsNowhere"
	// ListsEmptyIDs adds an empty ID for each real one, like GCE PD.
	ListsEmptyIDs Listing = "ListsEmptyIDs"
	// ListsReplicas has each volume on the first two machines, attached or not, like LINSTOR up to 1.10.5.
	ListsReplicas Listing = "ListsReplicas"
	// ListsOtherSpelling gives node IDs in another form than the CSINodes do.
	ListsOtherSpelling Listing = "ListsOtherSpelling"
	// ListsFirstOnly leaves out the volumes that are attached nowhere, and all but one machine of the others, like vSphere.
	ListsFirstOnly Listing = "ListsFirstOnly"
)

// Habits are what real drivers do that an ideal one would not. The zero value has none.
type Habits struct {
	Listing Listing
	// ListingLag makes the listing show the attachments as they were this long ago.
	ListingLag time.Duration

	// RefusesSecondAttach answers mooring.ErrMachineBusy if the volume is on the machine already.
	RefusesSecondAttach bool
	// StealsVolumes takes a single-node volume off the machine that has it, to attach it to another. That is still a violation.
	StealsVolumes bool
	// FailsIdleDetach fails a Detach once the volume is off the machine, even if that very call took it off.
	FailsIdleDetach bool
	// FailsDetachFromGone answers mooring.ErrMachineUnknown to a Detach from a machine that does not exist.
	FailsDetachFromGone bool
	// KeepsBusyDisks fails a Detach for as long as the machine has the volume mounted.
	KeepsBusyDisks bool
	// RepeatsErrorsFor refuses a volume and machine for this long after any error, with that same error.
	RepeatsErrorsFor time.Duration
	// HidesErrorKinds gives every error as plain text, so that none is any of package mooring's.
	HidesErrorKinds bool

	// CallsPerMachine is how many calls a machine takes at once, or zero for any number. The rest get mooring.ErrMachineBusy.
	CallsPerMachine int
	// Quota is how many attaches and detaches the Cloud takes in each QuotaPeriod, which defaults to
	// a second, or zero for any number. The rest get mooring.ErrNodeFull, as RESOURCE_EXHAUSTED would give.
	Quota       int
	QuotaPeriod time.Duration
	// BatchWindow makes a machine gather calls for this long, and then carry them all out in one Latency, one batch at a time.
	BatchWindow time.Duration
}

// SetHabits replaces the Cloud's habits.
func (c *Cloud) SetHabits(habits Habits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config.Habits = habits
}

// move is a volume's arrival on a machine, or its departure. They are kept for as long as a listing may lag.
type move struct {
	route
	arrived bool
	at      time.Time
}

func (c *Cloud) noteMove(r route, arrived bool) {
	if lag := c.config.Habits.ListingLag; lag > 0 {
		c.moves = append(slices.DeleteFunc(c.moves, func(m move) bool { return time.Since(m.at) >= lag }), move{r, arrived, time.Now()})
	}
}

// listed returns the IDs that the listing gives for a volume, and whether it has the volume at all.
func (c *Cloud) listed(handle string) (ids []string, shown bool) {
	machines := slices.Collect(c.attached.Values(handle))
	for _, m := range slices.Backward(c.moves) {
		if m.handle == handle && time.Since(m.at) < c.config.Habits.ListingLag {
			if machines = slices.DeleteFunc(machines, func(id string) bool { return id == m.machine }); !m.arrived {
				machines = append(machines, m.machine)
			}
		}
	}
	if c.config.Habits.Listing == ListsReplicas {
		machines = slices.Clone(c.firstMachines)
	}
	slices.Sort(machines)
	for _, machine := range machines {
		switch id := c.nodeIDOf(machine); c.config.Habits.Listing {
		case ListsNowhere:
		case ListsEmptyIDs:
			ids = append(ids, "", id)
		case ListsOtherSpelling:
			ids = append(ids, "zones/a/instances/"+id)
		case ListsFirstOnly:
			return []string{id}, true
		default:
			ids = append(ids, id)
		}
	}
	return ids, c.config.Habits.Listing != ListsFirstOnly
}

// refusal is a recent error, for Habits.RepeatsErrorsFor.
type refusal struct {
	err error
	at  time.Time
}

// admit returns the error with which a call is refused before it has any effect, or nil.
func (c *Cloud) admit(nodeID string, r route) error {
	habits := &c.config.Habits
	if last := c.refusals[r]; last.err != nil && time.Since(last.at) < habits.RepeatsErrorsFor {
		return last.err
	}
	if c.unknown[nodeID] {
		return fmt.Errorf("no such host %s: %w", nodeID, mooring.ErrMachineUnknown)
	}
	if habits.Quota > 0 {
		period := habits.QuotaPeriod
		if period <= 0 {
			period = time.Second
		}
		if time.Since(c.quotaSince) >= period {
			c.quotaSince, c.quotaSpent = time.Now(), 0
		}
		if c.quotaSpent++; c.quotaSpent > habits.Quota {
			return fmt.Errorf("the quota of %d requests in %s is spent: %w", habits.Quota, period, mooring.ErrNodeFull)
		}
	}
	if most := habits.CallsPerMachine; most > 0 && c.working[r.machine] >= most {
		return fmt.Errorf("machine %s takes %d calls at once: %w", nodeID, most, mooring.ErrMachineBusy)
	}
	return nil
}

// answer gives an error the Cloud's habits.
func (c *Cloud) answer(r route, err error) error {
	if err == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := c.refusals[r]; c.config.Habits.RepeatsErrorsFor > 0 && time.Since(last.at) >= c.config.Habits.RepeatsErrorsFor {
		c.refusals[r] = refusal{err, time.Now()}
	}
	if c.config.Habits.HidesErrorKinds {
		return errors.New(err.Error())
	}
	return err
}

// batch is the calls that a machine carries out together.
type batch struct{ starts, ends time.Time }

// latency is how long a call that arrives now takes.
func (c *Cloud) latency(machine string) time.Duration {
	window, now := c.config.Habits.BatchWindow, time.Now()
	if window <= 0 {
		return c.config.Latency
	}
	b := c.batches[machine]
	if !now.Before(b.starts) {
		if b.starts = now.Add(window); b.starts.Before(b.ends) {
			b.starts = b.ends
		}
		b.ends = b.starts.Add(c.config.Latency)
		c.batches[machine] = b
	}
	return b.ends.Sub(now)
}

// SetMachineUnknown makes every call for a node ID fail with mooring.ErrMachineUnknown, as on an array that has no such host.
func (c *Cloud) SetMachineUnknown(nodeID string, unknown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unknown[nodeID] = unknown
}

// rename gives a machine another node ID. The Cloud's other methods go on calling it by its first.
func (c *Cloud) rename(machine, nodeID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.aliases[nodeID], c.renamed[machine] = machine, nodeID
}

func (c *Cloud) nodeIDOf(machine string) string { return cmp.Or(c.renamed[machine], machine) }

func (c *Cloud) routeOf(a mooring.Attachment) route {
	return route{a.Volume.Handle, cmp.Or(c.aliases[a.Machine.NodeID], a.Machine.NodeID)}
}
