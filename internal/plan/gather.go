package plan

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/machine"
)

const (
	// VanishedGrace lets the kubelet of a deleted Node, if it lives, unmount what its pods left.
	VanishedGrace = time.Minute
	// lookAgain paces a wait whose end no change to the placement announces. It costs no request.
	lookAgain = time.Second
)

// subject is one volume on one node: its [Facts], and the objects behind them, from which a Step is made.
type subject struct {
	*Planner
	mooring.Placement
	Core
	Attaching
	Detaching

	node       *actualstate.Node
	present    machine.Identity
	attachment *actualstate.Attachment
	main       *actualstate.Record
	holder     *actualstate.Record // nil if the volume is certainly not here
	where      actualstate.Whereabouts
	multiNode  bool

	pod     *desiredstate.Pod    // the oldest that wants it
	request *actualstate.Record  // someone else's VolumeAttachment that does
	volume  *desiredstate.Volume // nil if no PV describes it
	// podWaits is true if a pod there has yet to start, and podRuns if one has.
	podWaits, podRuns bool
	unresolved        types.NamespacedName
	unidentified      *actualstate.Record
	fencing           desiredstate.Fencing
	saved             actualstate.Saved // what the record should store as things stand
	// recheck is when a fact will next change by itself.
	recheck time.Time
}

// locate gathers the Core facts that need no look at other nodes or at the volume's settings.
func (s *subject) locate(w *Planner, p mooring.Placement) *subject {
	machines := w.Actual.Machines()
	*s = subject{Planner: w, Placement: p, node: w.Actual.Node(p.Node), present: machines.Present(p.Node), attachment: w.Actual.Attachment(p)}
	s.Core = Core{
		Wish: Unwanted, Hold: Free, Main: NoMain, Rivalry: Unopposed, Relation: machine.Same, Upkeep: UpToDate,
		State: machines.Judge(p.Node).State, InUse: s.node.InUse(p.Handle),
	}
	if s.attachment != nil {
		s.main, s.holder = s.attachment.Main, s.attachment.Holder()
	}
	if s.main != nil {
		if s.Main = Present; s.main.Deleting {
			s.Main = Deleting
		}
	}
	if s.holder != nil {
		s.where = w.Actual.Whereabouts(s.holder, w.Now)
		s.Relation = s.where.Relation
		s.Stands = s.Relation == machine.Rebooted && s.where.Saved.StandsFor == s.present.BootID
		switch s.Hold = Unconfirmed; {
		case s.holder == s.main && s.main.Attached:
			s.Hold = Confirmed
		case s.holder.Mountable():
			s.Hold = OnceConfirmed
		}
	}
	s.DeadMount = w.Actual.DeadMount(p, w.Now)
	// What the Node itself reports in use does not change when it settles.
	if (s.DeadMount || s.where.MayBeMounted && !s.InUse) && w.Now.Before(s.node.Settled) {
		s.recheck = s.node.Settled
	}
	s.findWishes()
	s.HasNodeID = s.nodeID() != ""
	return s
}

func (s *subject) findWishes() {
	for pod, volume := range s.Desired.Wants(s.Placement) {
		if s.recheck = alarm.Sooner(s.recheck, s.countsUntil(pod)); !s.counts(pod) {
			continue
		}
		s.podWaits, s.podRuns = s.podWaits || !pod.Started, s.podRuns || pod.Started
		if s.pod == nil || cmp.Or(pod.Created.Compare(s.pod.Created), cmp.Compare(pod.UID, s.pod.UID)) < 0 {
			s.pod, s.volume = pod, volume
		}
	}
	// A claimed record whose Node is gone is no request: nobody is left to withdraw it.
	if s.attachment != nil && (s.node.Exists || s.holder == nil) {
		if s.Main == Present && s.policy.Mode != Standalone && !s.main.Saved.Owned {
			s.request, s.Wish = s.main, ByRequest
		}
		for _, other := range s.attachment.Others {
			if other.Kind == actualstate.Alias && !other.Deleting {
				s.request, s.Wish = other, ByAlias
			}
		}
	}
	if s.pod != nil {
		s.Wish = ByPod
	}
}

// counts is false for a pod that is past its deadline on a node whose kubelet will never report it stopped.
func (s *subject) counts(pod *desiredstate.Pod) bool {
	return pod.Deadline.IsZero() || !s.State.Lost() || s.Now.Before(pod.Deadline)
}

// countsUntil is when counts will turn false by itself, or zero.
func (s *subject) countsUntil(pod *desiredstate.Pod) time.Time {
	if s.State.Lost() && s.counts(pod) {
		return pod.Deadline
	}
	return time.Time{}
}

// nodeID is the ID that an Attach would use.
func (s *subject) nodeID() string {
	if s.holder != nil && s.Relation == machine.Same {
		return s.where.Saved.NodeID
	}
	return s.present.NodeID
}

// gather completes the facts of a located subject.
func (s *subject) gather(c contest) Facts {
	s.multiNode = c.multiNode
	s.Rivalry, s.HeldElsewhere = c.standing(s), c.holderBesides(s) != nil
	if s.volume == nil {
		s.volume = s.describe(s.Handle, cmp.Or(s.holder, s.request))
	}
	s.fencing = s.fencingOf(s.volume, s.where.Saved)
	absence, outcomes := s.Actual.Reports().Absence(s.Placement), s.Actual.Reports().Outcomes(s.Placement)
	s.gatherAttaching(outcomes)
	s.gatherDetaching(outcomes)
	if !s.multiNode {
		s.Absent = absence == actualstate.Absent || absence == actualstate.AbsentIfUnmounted && !s.where.MayBeMounted
		s.Missing = s.Absent || absence == actualstate.AbsentUnlessJustAttached
	}
	s.saved = s.toSave()
	s.Upkeep = s.upkeep()
	return Facts{s.Core, s.Attaching, s.Detaching}
}

func (s *subject) gatherAttaching(outcomes actualstate.Outcomes) {
	s.unidentified = s.Actual.UnidentifiedHolder(s.Handle)
	if s.unidentified != nil {
		s.recheck = alarm.Sooner(s.recheck, s.Now.Add(lookAgain))
	}
	s.Named = s.Desired.Used(s.Placement) || s.volume != nil && s.firstUnresolved(s.volume.Claim, func(*desiredstate.Pod) bool { return true })
	s.Undescribed = s.volume == nil || s.unidentified != nil
	s.VolumeDeleting = s.volume != nil && s.volume.Deleting
	s.OtherFinalizers = s.main != nil && len(s.main.OtherFinalizers) > 0
	s.Unlisted = s.attachment.Unlisted()
	s.HeldBack, s.AttachFailed = s.where.Saved.HeldBack, outcomes.AttachFailed
	_, stray := slices.BinarySearch(s.Actual.Reports().Strays(s.Handle), s.present.NodeID)
	s.RecordLost = stray && !s.podWaits
	if s.Named && s.holder == nil && s.request != nil && !s.Desired.Used(s.Placement) {
		s.recheck = alarm.Sooner(s.recheck, s.Now.Add(lookAgain))
	}
}

func (s *subject) gatherDetaching(outcomes actualstate.Outcomes) {
	verdict := s.where.Verdict
	s.Detaching = Detaching{
		Override: NoOverride, Addressed: s.where.Saved.NodeID != "", MayBeMounted: s.where.MayBeMounted,
		Machine: cmp.Or(verdict.State, s.State), Proof: verdict.Proof, Braked: verdict.Braked, Fences: s.fencing.Fences,
		DetachFailed: outcomes.DetachFailed, MachineUnknown: outcomes.MachineUnknown,
	}
	if s.holder == nil {
		return
	}
	if s.main != nil && (Override(s.main.Override) == MachineOff || Override(s.main.Override) == Detached) {
		s.Override = Override(s.main.Override)
	}
	for _, claim := range slices.Compact([]types.NamespacedName{s.where.Saved.Claim(), cmp.Or(s.volume, &desiredstate.Volume{}).Claim}) {
		if !s.Unresolved && s.firstUnresolved(claim, s.counts) {
			s.Unresolved, s.unresolved = true, claim
			s.recheck = alarm.Sooner(s.recheck, s.Now.Add(lookAgain))
		}
	}
	if s.Machine.MayBeLive() {
		return
	}
	// Both timers count from what has been observed, so both start again when the process does.
	vacated := s.Desired.Vacated(s.Placement)
	if s.node.Exists {
		vacated = alarm.Later(vacated, s.attachment.Withdrawn)
	}
	deserted := verdict.Displaced
	if s.Relation == machine.Gone {
		deserted = alarm.Later(deserted, vacated)
	}
	unwanted := verdict.Since
	if s.Relation.Continues() {
		unwanted = alarm.Later(unwanted, vacated)
		for pod := range s.Desired.Wants(s.Placement) {
			unwanted = alarm.Later(unwanted, pod.Deadline)
		}
	}
	deserted, timeout := deserted.Add(VanishedGrace), unwanted.Add(s.policy.ForceDetachAfter)
	s.Deserted = !s.Now.Before(deserted) && (s.Relation != machine.Gone || !s.Desired.Used(s.Placement))
	s.TimedOut = s.policy.ForceDetachAfter > 0 && !s.Now.Before(timeout)
	for _, at := range []time.Time{deserted, timeout} {
		if at.After(s.Now) {
			s.recheck = alarm.Sooner(s.recheck, at)
		}
	}
}

func (s *subject) firstUnresolved(claim types.NamespacedName, match func(*desiredstate.Pod) bool) bool {
	for pod := range s.Desired.Unresolved(s.Node, claim) {
		if match(pod) {
			return true
		}
	}
	return false
}

// entry gathers the facts for [Advertise].
func (s *subject) entry() Entry {
	// A new Node in another boot is not given the entry until it has the volume, since it cannot have mounted it.
	sameMounts := s.Relation == machine.Same || s.Relation == machine.Rebooted || s.Relation == machine.Either ||
		s.where.Saved.BootID == s.present.BootID && (s.Relation == machine.Recreated || s.Relation == machine.Unregistered)
	e := Entry{
		Listed: s.node.Advertises(s.Handle), DeadMount: s.DeadMount,
		MayBeMounted: s.mountable() && sameMounts && (s.where.Unreported || s.Actual.MayUse(s.Placement, s.Now)),
	}
	if s.attachment == nil {
		r := s.Actual.UnidentifiedHolder(s.Handle)
		e.Unidentified = r != nil && r.Node == s.Node
	}
	return e
}
