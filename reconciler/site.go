package reconciler

import (
	"cmp"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/kinship"
)

// world is the input of one decision.
type world struct {
	desired *desiredstate.Cache
	actual  *actualstate.Cache
	policy  Policy
	now     time.Time
}

// site gathers the facts about one volume on one node.
type site struct {
	*world
	mooring.Placement
	node       *actualstate.Node
	attachment *actualstate.Attachment
	main       *actualstate.Record
	holder     *actualstate.Record // nil if the volume is certainly not here
	saved      actualstate.Saved   // the holder's, completed from the node
	kin        kinship.Kin

	// state is that of the node that now has the name. It is empty until a probe says.
	state mooring.NodeState
	// doubtsPod is true if a pod's wish hangs on a state that is not known.
	doubtsPod bool
	recheck   time.Time

	volume *desiredstate.Volume // nil if no PV describes it
	pod    *desiredstate.Pod    // the oldest that wants it
	// request is the VolumeAttachment by which someone else asks for it.
	request *actualstate.Record
}

func (w *world) site(p mooring.Placement) *site {
	s := &site{world: w, Placement: p, node: w.actual.Node(p.Node), attachment: w.actual.Attachment(p)}
	if s.attachment != nil {
		s.main, s.holder = s.attachment.Main, s.attachment.Holder()
	}
	if s.holder != nil {
		s.saved, s.kin = kinship.Of(s.holder, s.node)
	}
	if !s.node.Exists {
		s.state = mooring.Vanished
	} else if !s.node.Health.Suspect() {
		s.state = mooring.Live
	} else if probe := s.probe(); probe != nil {
		s.state, _ = mooring.Judge(mooring.Evidence{Health: s.node.Health, Lease: probe.Lease}, probe.At)
	}
	s.findWishes()
	return s
}

// probe returns the node's probe if it still holds.
func (s *site) probe() *actualstate.Probe {
	probe := s.node.Probe
	if probe == nil || !probe.Expiry().IsZero() && !s.now.Before(probe.Expiry()) {
		return nil
	}
	return probe
}

// renamed reports whether a new node ID could also be the driver's new name for the same machine.
func (s *site) renamed() bool {
	return s.kin == kinship.OtherMachine && kinship.SameObject(s.holder, s.saved, s.node) && (s.saved.BootID == "" || s.saved.BootID == s.node.Health.BootID)
}

func (s *site) findWishes() {
	for pod, volume := range s.desired.Wants(s.Placement) {
		if s.counts(pod) && (s.pod == nil || cmp.Or(pod.Created.Compare(s.pod.Created), cmp.Compare(pod.UID, s.pod.UID)) < 0) {
			s.pod, s.volume = pod, volume
		}
	}
	if s.volume == nil {
		s.volume = s.desired.Volume(s.Handle)
	}
	if s.attachment == nil {
		return
	}
	if m := s.main; m != nil && !m.Deleting && s.policy.Mode != Standalone && !m.Saved.Owned {
		s.request = m
	}
	for _, other := range s.attachment.Others {
		if other.Kind == actualstate.Alias && !other.Deleting {
			s.request = other
		}
	}
	if r := cmp.Or(s.holder, s.request); s.volume == nil && r != nil && r.Inline != nil {
		s.volume = &desiredstate.Volume{Volume: *r.Inline}
	}
}

// counts is false for a pod that is past its deadline on a node whose kubelet will never report it stopped.
func (s *site) counts(pod *desiredstate.Pod) bool {
	switch {
	case pod.Deadline.IsZero() || !s.node.Health.Suspect():
		return true
	case s.now.Before(pod.Deadline):
		s.recheckAt(pod.Deadline)
		return true
	case s.state == "":
		s.doubtsPod = true
		return true
	default:
		s.recheckAt(s.node.Probe.Expiry())
		return s.state == mooring.Live
	}
}

func (s *site) recheckAt(t time.Time) { s.recheck = sooner(s.recheck, t) }

func (s *site) wanted() bool { return s.pod != nil || s.request != nil }

// sound reports whether the status says attached, and nothing speaks against it.
func (s *site) sound() bool {
	return s.main.Claimed() && s.main.Attached && s.kin == kinship.SameMachine && s.attachment.Listing == actualstate.Consistent
}

func (s *site) confirmed() bool { return s.sound() && !s.main.Deleting }

func (s *site) deadMount() bool { return s.node.DeadMount(s.Handle, s.now) }

// advertise says whether volumesAttached should list the volume. An entry stays while
// it is mounted, because a kubelet that restarts without it stops reporting the mount.
func (s *site) advertise() bool {
	listed := s.node.Advertises(s.Handle)
	switch {
	case !s.sound() || s.deadMount() || s.main.Kind != actualstate.Main:
		return listed && s.attachment == nil && s.heldUnidentified()
	case s.main.Deleting:
		return listed && s.node.InUse(s.Handle)
	default:
		return listed || s.pod != nil
	}
}

func (s *site) heldUnidentified() bool {
	r := s.actual.UnidentifiedHolder(s.Handle)
	return r != nil && r.Node == s.Node
}

func (s *site) fences() bool {
	if s.volume == nil || s.policy.DetachFences == nil {
		return s.saved.Fences
	}
	return s.policy.DetachFences(s.volume.Volume)
}

// multiNode is false if any PV with this handle is single-node, or nothing is known.
func (w *world) multiNode(p mooring.Placement) bool {
	if volume := w.desired.Volume(p.Handle); volume != nil {
		return volume.MultiNode()
	}
	a := w.actual.Attachment(p)
	if holder := a.Holder(); holder != nil && holder.Intact {
		return holder.Saved.MultiNode
	}
	return a != nil && a.Main != nil && a.Main.Inline != nil && a.Main.Inline.MultiNode()
}
