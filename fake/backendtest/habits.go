package backendtest

// Habit is a way in which real drivers differ from the ideal. docs/writing-a-backend.md lists them.
type Habit string

// Habits that the Controller tolerates, at a cost.
const (
	NoListing             Habit = "NoListing"
	BlindListing          Habit = "BlindListing"
	EmptyIDs              Habit = "EmptyIDs"
	OtherSpelling         Habit = "OtherSpelling"
	ListsReplicas         Habit = "ListsReplicas"
	OmitsDetached         Habit = "OmitsDetached"
	LaggingListing        Habit = "LaggingListing"
	ListsOwnRecords       Habit = "ListsOwnRecords"
	NoMachineState        Habit = "NoMachineState"
	RefusesUnknownMachine Habit = "RefusesUnknownMachine"
	RefusesAsBusy         Habit = "RefusesAsBusy"
	FailsInParallel       Habit = "FailsInParallel"
)

// Habits that also breach the contract, since they can leave a volume stuck.
const (
	RefusesSecondAttach   Habit = "RefusesSecondAttach"
	RefusesSecondDetach   Habit = "RefusesSecondDetach"
	FailsOnUnknownMachine Habit = "FailsOnUnknownMachine"
)

const (
	provesNothing = "The listing never frees a lost node's volume, nor a record whose Detach fails."
	reattaches    = "Each attachment is attached again in the background, at gaps that double. "
)

var habits = map[Habit]struct{ what, cost string }{
	NoListing:       {"It cannot list its attachments.", "An attachment that goes missing is not restored. " + provesNothing},
	BlindListing:    {"Its listing does not show an attachment, or not within Fixture.Settle.", reattaches + provesNothing},
	EmptyIDs:        {"Its listing has empty node IDs.", "They are ignored, so this is free if the real IDs are there too."},
	OtherSpelling:   {"Its listing spells the node ID otherwise than the CSINode.", reattaches + "Each may get an Unrecorded Event. " + provesNothing},
	ListsReplicas:   {"Its listing has machines that the volume is not attached to.", "Each gets an Unrecorded Event, and blocks nothing. The listing never frees a volume from such a machine."},
	OmitsDetached:   {"Its listing leaves out a volume that is attached nowhere.", "A missing attachment is restored one listing later. " + provesNothing},
	LaggingListing:  {"Its listing is behind its calls.", "An Attach may be repeated for nothing, and a wait that the listing would end lasts that much longer."},
	ListsOwnRecords: {"Its listing misses a detach that it did not make.", "An attachment that goes missing is not restored, and detaching a lost node's volume by hand does not end its wait."},
	NoMachineState:  {"It cannot say whether a machine runs.", "A dead machine is noticed only by Kubernetes or by early detection, and a volume that cannot be fenced waits for a person."},
	RefusesUnknownMachine: {"Detach from a machine that does not exist returns ErrMachineUnknown, and not nil.",
		"A volume that was never attached there is released. One that was waits as DetachFailed, until a credible listing or an operator frees it."},
	RefusesAsBusy:   {"It refuses parallel calls on one machine as busy.", "Little: the Controller learns how many it takes, and the others wait for a place and not for a backoff."},
	FailsInParallel: {"It fails parallel calls on one machine without ErrMachineBusy (in CSI, ABORTED or UNAVAILABLE).", "Each takes a backoff and an Event. Return that error, or set MaxCallsPerNode."},
	RefusesSecondAttach: {"Attach fails for a volume that is already there.",
		"A reboot is survived, but after a timeout, a crash or a new Node object the volume waits as AttachFailed until its pod is deleted."},
	RefusesSecondDetach: {"Detach fails for a volume that is not there.",
		"After a timeout, a crash or a failed Attach the volume waits as DetachFailed, until a credible listing or an operator frees it."},
	FailsOnUnknownMachine: {"Detach from a machine that does not exist fails without ErrMachineUnknown (in CSI, NOT_FOUND or INVALID_ARGUMENT).",
		"Even a volume that was never attached there waits as DetachFailed, until a credible listing or an operator frees it."},
}

// String names the habit, and says what it is and what it costs.
func (h Habit) String() string {
	return string(h) + ": " + habits[h].what + " Cost: " + habits[h].cost
}
