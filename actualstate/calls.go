package actualstate

import (
	"context"
	"errors"
	"time"

	"github.com/k8s-mooring/mooring"
)

// UnknownFor is how long a backend must go on saying that it does not know a machine, before an
// Attach that may have reached it is written off. Some drivers repeat an old error for this long.
const UnknownFor = 5 * time.Minute

// calls is what came of this process's calls under one record.
type calls struct {
	// neverSent is true if this process claimed the record, and every Attach since was refused for an unknown machine.
	neverSent bool
	// attachFailed is true if the last call was an Attach that failed, in this boot of the machine.
	attachFailed bool
	failedBoot   string
	detachFailed bool
	// unknownSince is when Detach began to say that the machine is unknown, and unknownLong that it still did after UnknownFor.
	unknownSince time.Time
	unknownLong  bool
}

// Outcomes is what the calls under a record have shown.
type Outcomes struct {
	// AttachFailed is true if the last call was an Attach that failed, since the machine last booted.
	AttachFailed bool
	// DetachFailed is true if the last call was a Detach that failed, and was not merely throttled.
	DetachFailed bool
	// MachineUnknown is true if Detach says so, and either every Attach did too or it has for [UnknownFor].
	MachineUnknown bool
	// AskAgain, if not zero, is when one more such answer from Detach would make MachineUnknown true.
	AskAgain time.Time
}

// Outcomes returns what the calls for a placement have shown.
func (rs *Reports) Outcomes(p mooring.Placement) (o Outcomes) {
	a := rs.cache.attachments.Get(p)
	if a == nil {
		return o
	}
	o.AttachFailed = a.calls.attachFailed && a.calls.failedBoot == rs.cache.machines.Present(p.Node).BootID
	o.DetachFailed = a.calls.detachFailed
	if since := a.calls.unknownSince; !since.IsZero() {
		if o.MachineUnknown = a.calls.neverSent || a.calls.unknownLong; !o.MachineUnknown {
			o.AskAgain = since.Add(UnknownFor)
		}
	}
	return o
}

// Claimed says that this process has just claimed the placement's record, so it knows of every call under it.
func (rs *Reports) Claimed(p mooring.Placement) {
	if a := rs.cache.attachments.Get(p); a != nil {
		a.calls = calls{neverSent: true}
	}
}

// BeginAttach says that an Attach is about to be sent. It outdates what any listing said.
func (rs *Reports) BeginAttach(p mooring.Placement) {
	rs.touch(p.Handle)
	if a := rs.cache.attachments.Get(p); a != nil {
		a.listing.restart(callInFlight)
		a.calls = calls{neverSent: a.calls.neverSent, failedBoot: rs.cache.machines.Present(p.Node).BootID}
	}
}

// EndAttach takes in the result of an Attach.
func (rs *Reports) EndAttach(p mooring.Placement, err error, now time.Time) {
	rs.touch(p.Handle)
	a := rs.cache.attachments.Get(p)
	if a == nil {
		return
	}
	refused := errors.Is(err, mooring.ErrMachineUnknown)
	a.calls.attachFailed, a.calls.neverSent = err != nil, a.calls.neverSent && refused
	a.listing.restart(rs.begun)
	a.listing.attached(err == nil && a.Main.Mountable(), now.Sub(rs.detached[p]) < listingLag, err, now)
}

// Postponed says that the last call was only refused for lack of a place on its machine, and so has not failed.
func (rs *Reports) Postponed(p mooring.Placement) {
	if a := rs.cache.attachments.Get(p); a != nil {
		a.calls.attachFailed, a.calls.detachFailed = false, false
	}
}

// BeginDetach says that a Detach is about to be sent. Repeating one that failed outdates no listing.
func (rs *Reports) BeginDetach(p mooring.Placement) {
	rs.touch(p.Handle)
	if a := rs.cache.attachments.Get(p); a != nil && !a.calls.detachFailed {
		a.listing.restart(callInFlight)
	}
}

// EndDetach takes in the result of a Detach.
func (rs *Reports) EndDetach(p mooring.Placement, err error, now time.Time) {
	if rs.touch(p.Handle); err == nil {
		rs.detached[p] = now
	}
	a := rs.cache.attachments.Get(p)
	if a == nil {
		return
	}
	// After these two errors, the backend may be at work on the volume.
	if !a.calls.detachFailed || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, mooring.ErrMachineBusy) {
		a.listing.restart(rs.begun)
	}
	// One that was only throttled will get through in the end, so it needs no listing to stand in for it.
	_, delayAsked := errors.AsType[*mooring.RetryAfterError](err)
	a.calls.attachFailed, a.calls.detachFailed = false, err != nil && !delayAsked && !errors.Is(err, mooring.ErrNodeFull)
	switch {
	case !errors.Is(err, mooring.ErrMachineUnknown):
		a.calls.unknownSince, a.calls.unknownLong = time.Time{}, false
	case a.calls.unknownSince.IsZero():
		a.calls.unknownSince = now
	default:
		a.calls.unknownLong = now.Sub(a.calls.unknownSince) >= UnknownFor
	}
}
