//go:build !race

// The race detector would make these take minutes, and they start no goroutine.

package plan

import (
	"iter"
	"testing"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// A dimension sets one fact to its i-th value, and returns false if there is none.
type dimension func(i int) bool

func oneOf[T any](field *T, values ...T) dimension {
	return func(i int) bool {
		if i < len(values) {
			*field = values[i]
		}
		return i < len(values)
	}
}

func flags(fields ...*bool) (dimensions []dimension) {
	for _, field := range fields {
		dimensions = append(dimensions, oneOf(field, false, true))
	}
	return dimensions
}

// combinations yields once for each setting of the dimensions.
func combinations(dimensions ...dimension) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		at := make([]int, len(dimensions))
		for _, set := range dimensions {
			set(0)
		}
		for d := 0; d < len(at) && yield(struct{}{}); {
			for d = 0; d < len(at); d++ {
				if at[d]++; dimensions[d](at[d]) {
					break
				}
				at[d] = 0
				dimensions[d](0)
			}
		}
	}
}

var states = []mooring.NodeState{mooring.Live, mooring.Suspect, mooring.Unreachable, mooring.Vanished, mooring.Down}

// cores yields each Core that can arise.
func cores(yield func(Core) bool) {
	var c Core
	for range combinations(append(flags(&c.InUse, &c.Stands),
		oneOf(&c.Wish, Unwanted, ByPod, ByRequest, ByAlias), oneOf(&c.Hold, Free, Unconfirmed, OnceConfirmed, Confirmed),
		oneOf(&c.Main, NoMain, Present, Deleting), oneOf(&c.Rivalry, Unopposed, Awaited, Beaten), oneOf(&c.State, states...),
		oneOf(&c.Relation, machine.Same, machine.Rebooted, machine.Recreated, machine.Unregistered, machine.Either, machine.Other, machine.Gone),
		oneOf(&c.Upkeep, UpToDate, Outdated, Displaced, Unidentified))...) {
		impossible := c.Hold == Free && (c.Relation != machine.Same || c.Stands || c.Upkeep == Displaced) ||
			c.Hold != Free && c.Main == NoMain && c.Upkeep != Displaced ||
			c.Stands && c.Relation != machine.Rebooted ||
			c.Relation == machine.Gone && c.State.MayBeLive()
		if !impossible && !yield(c) {
			return
		}
	}
}

func attaching(a *Attaching) []dimension {
	return flags(&a.Named, &a.HeldElsewhere, &a.HasNodeID, &a.DeadMount, &a.Undescribed, &a.VolumeDeleting, &a.OtherFinalizers,
		&a.Unlisted, &a.Missing, &a.HeldBack, &a.AttachFailed, &a.RecordLost)
}

func detaching(d *Detaching) []dimension {
	return append(flags(&d.Unresolved, &d.Addressed, &d.MayBeMounted, &d.Absent, &d.Braked, &d.Fences, &d.Deserted, &d.TimedOut, &d.DetachFailed, &d.MachineUnknown),
		oneOf(&d.Override, NoOverride, MachineOff, Detached), oneOf(&d.Machine, states...))
}

// promises returns the first that a choice breaks, or "".
func promises(f *Facts, c *Choice) string {
	a, d := &f.Attaching, &f.Detaching
	attaches, detaches := c.Action == Attach || c.Action == Replace, c.Action == Detach && f.Upkeep != Unidentified
	elsewhere := f.Relation == machine.Other || f.Relation == machine.Either
	proved := d.Override != NoOverride || d.Machine == mooring.Down || d.Absent
	switch {
	case attaches && (a.HeldElsewhere || a.Undescribed || f.Rivalry == Beaten || elsewhere):
		return "S1: no attach while another machine has, or may have, a record"
	case attaches && (f.Wish == Unwanted || f.State != mooring.Live || !a.HasNodeID || a.VolumeDeleting && f.Hold == Free):
		return "an attach is for a Live, registered node that wants a volume which is to stay"
	case attaches && a.DeadMount:
		return "S5: no attach under a dead mount"
	case detaches && d.MayBeMounted && d.Machine.MayBeLive():
		return "S2: no detach under a live mount"
	case detaches && d.MayBeMounted && !proved && (d.Braked || !d.Fences && !d.TimedOut):
		return "S2: a forced detach needs proof, or else a fence or the user's timeout and no brake"
	case detaches && d.MayBeMounted && !proved && d.Fences && d.Machine == mooring.Vanished && !d.Deserted:
		return "a deleted Node gets time to register again"
	case detaches && d.MayBeMounted && f.Relation == machine.Either && f.InUse && d.Override == NoOverride:
		return "S2: a machine that may only have been renamed keeps its mount"
	case detaches && (c.Proof != "") != d.MayBeMounted:
		return "a detach is forced, and names its ground, exactly when there may be a mount"
	case detaches && (d.Unresolved || f.Wish == ByRequest):
		return "S6: no detach on an incomplete view, or of someone else's request"
	case detaches && f.Wish != Unwanted && !elsewhere && (f.Rivalry != Beaten || f.Hold == Confirmed && f.Main == Present && f.Relation == machine.Same):
		return "a working attachment is never taken from a pod that wants it"
	case detaches && !d.Addressed && c.Waiver != WaivedByOperator:
		return "no Detach without a node ID, which would mean every node"
	case c.Action == Detach && (c.Waiver != NoWaiver || f.Upkeep == Unidentified) && d.Override != Detached &&
		(f.Upkeep == Unidentified || (!d.DetachFailed || !d.Absent) && (!d.MachineUnknown || f.Hold != Unconfirmed)):
		return "S3: a record goes without a Detach only on proof that the volume is not there"
	case c.Action == Discard && (f.Hold != Free || f.Wish != Unwanted && f.Upkeep != Unidentified && (f.Wish == ByPod || a.Named || f.State.MayBeLive())):
		return "S3: only an unclaimed record that nobody can use is discarded"
	case f.Hold == Confirmed && f.Main == Present && (elsewhere || f.Relation == machine.Recreated || f.Relation == machine.Unregistered || f.Relation == machine.Rebooted && !f.Stands) &&
		(f.Upkeep == UpToDate || f.Upkeep == Outdated) && c.Status != Unconfirm:
		return "S4: a status that speaks of an earlier machine or boot is withdrawn first"
	case c.Status == Unconfirm && f.Relation == machine.Same && (!a.Missing || !a.AttachFailed || f.Wish == Unwanted):
		return "a listing alone withdraws nothing"
	case c.Status == Reinstate && (f.Relation != machine.Rebooted || f.Hold != OnceConfirmed || !a.HeldBack || !a.AttachFailed || a.Missing || a.DeadMount):
		return "S4: only a reboot's hold is lifted without an Attach, and only after one was refused"
	}
	return progress(f, c)
}

// progress is the promises that something does happen.
func progress(f *Facts, c *Choice) string {
	a, d := &f.Attaching, &f.Detaching
	works := f.Hold == Confirmed && f.Main == Present && (f.Relation == machine.Same || f.Stands)
	idle, upToDate := c.Action == None, f.Upkeep == UpToDate
	open := f.State == mooring.Live && a.HasNodeID && !a.DeadMount && !a.Undescribed && !a.VolumeDeleting && !a.HeldElsewhere && f.Rivalry != Beaten && !f.Relation.Displaces()
	releasable := f.Wish == Unwanted && f.Hold != Free && upToDate && !d.Unresolved && d.Addressed
	proved := d.Machine == mooring.Down || d.Absent || !d.Braked && (d.Fences && (d.Deserted || d.Machine == mooring.Unreachable) || !d.Fences && d.TimedOut)
	switch {
	case idle && c.Reason == "" && upToDate && (f.Wish != Unwanted && !works || f.Wish == Unwanted && (f.Hold != Free || f.Main == Present)):
		return "L1: whatever is not as it should be has an action or a reason"
	case f.Upkeep == Unidentified && (idle && c.Reason == "") != (f.Hold == Free && f.Main == Deleting):
		return "L1: a record of an unknown volume has an action or a reason, unless it is unclaimed and going"
	case f.Upkeep == Unidentified && (c.Action == Detach) != (f.Hold != Free && d.Override == Detached):
		return "L3: an operator can release a claimed record of an unknown volume"
	case !idle && c.Reason != "" && !c.Background:
		return "an action does not wait"
	case idle && upToDate && f.Wish != Unwanted && open && (!works || a.Unlisted) && (f.Main != Deleting || f.Hold != Free && !a.OtherFinalizers):
		return "L3: a volume that can be attached is"
	case idle && releasable && (!d.MayBeMounted || !d.Machine.MayBeLive() && (d.Override != NoOverride || proved && (f.Relation != machine.Either || !f.InUse))):
		return "L3: a volume that can be detached is"
	case c.Action == Detach && c.Waiver == NoWaiver && (d.Override == Detached || d.DetachFailed && d.Absent || d.MachineUnknown && f.Hold == Unconfirmed):
		return "L3: a Detach that cannot succeed is waived"
	case idle && (f.Upkeep == Outdated && f.Hold != Free || f.Upkeep == Displaced && f.Main != Deleting):
		return "records are kept up to date"
	case c.Action == Attach && c.Background != works:
		return "an Attach holds up no mount of a working attachment"
	case !idle && upToDate && works && f.Wish == ByPod && !a.Unlisted && !f.Stands && !a.Missing:
		return "L1: a working attachment is left alone"
	}
	return ""
}

// acquire is given only the Attaching facts, and release only the Detaching ones. So each Core is
// tried with every setting of the one, and then of the other.
func TestEveryCombinationOfFactsKeepsThePromises(t *testing.T) {
	var f Facts
	var tried int
	check := func() {
		if tried++; f.Detaching.Machine == mooring.Down {
			f.Detaching.Proof = mooring.ProofTaint
		}
		choice := Choose(f)
		if broken := promises(&f, &choice); broken != "" {
			t.Fatalf("%s\n%+v\ngives %+v", broken, f, choice)
		}
	}
	attachings, detachings := attaching(&f.Attaching), detaching(&f.Detaching)
	for f.Core = range cores {
		// These decide before either side is looked at, so one setting shows it.
		settled := f.Upkeep == Displaced || f.Upkeep == Outdated && f.Hold != Free
		f.Detaching = Detaching{Addressed: true, Override: NoOverride, Machine: mooring.Down}
		for range combinations(attachings...) {
			if check(); settled {
				break
			}
		}
		if f.Hold == Free && f.Upkeep != Unidentified || settled {
			continue
		}
		f.Attaching = Attaching{HasNodeID: true}
		for range combinations(detachings...) {
			check()
		}
	}
	t.Logf("%d combinations", tried)
}

func TestEveryCombinationOfFactsKeepsTheEntryRight(t *testing.T) {
	var e Entry
	for f := range cores {
		works := f.Hold == Confirmed && f.Main == Present && (f.Relation == machine.Same || f.Stands)
		offered := f.Hold == Confirmed && f.Main == Present
		for range combinations(flags(&e.Listed, &e.MayBeMounted, &e.DeadMount, &e.Unidentified)...) {
			var broken string
			switch advertised := Advertise(f, e); {
			case !advertised && e.Listed && f.InUse && f.State.MayBeLive():
				broken = "an entry stays under a live mount"
			case !advertised && e.MayBeMounted && f.State.MayBeLive() && !offered:
				broken = "an entry that is removed under a live mount is restored"
			case !advertised && works && !e.DeadMount && (f.Wish == ByPod || e.Listed):
				broken = "L3: a pod's working attachment is advertised"
			case !advertised && e.Listed && e.Unidentified && !works:
				broken = "S6: an entry that cannot be judged stays"
			case advertised && !e.Listed && offered && !works:
				broken = "S4: no new entry lets a kubelet mount what is not there"
			case advertised && !works && !e.Unidentified && !e.MayBeMounted && (!e.Listed || !f.InUse):
				broken = "L1: an entry with no attachment and no mount goes"
			case advertised && e.DeadMount && !f.State.MayBeLive() && !e.Unidentified:
				broken = "a forced detach withdraws its entry"
			}
			if broken != "" {
				t.Fatalf("%s\n%+v %+v", broken, f, e)
			}
		}
	}
}
