package reconciler

import (
	"strings"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/kinship"
)

// acquire decides for a node that wants the volume, and has not lost it to another.
func (s *site) acquire(c *contest) Step {
	// Even a settled volume needs this: once the Node is deleted, its Lease can no longer show that it was Live.
	if s.state == "" {
		return s.inspect()
	}
	if s.node.Health.Suspect() {
		s.recheckAt(s.node.Probe.Expiry())
	}
	if s.confirmed() && !s.deadMount() {
		if c != nil && c.rival != nil {
			return s.wait(ReasonStillWanted, "the volume can be on one node only, and "+s.wishFor(c.rival)+" still wants it on node "+s.Node)
		}
		return Step{}
	}
	if step, blocked := s.obstacle(); blocked {
		return step
	}
	if c != nil {
		if step, blocked := s.competitor(c); blocked {
			return step
		}
	}
	if s.main != nil && s.main.Deleting {
		if len(s.main.OtherFinalizers) > 0 || s.holder == nil {
			return s.waitForFinalizers()
		}
		saved := s.saved
		saved.WasAttached = s.main.Mountable()
		return s.recordStep(Replace, saved)
	}
	saved := s.toSave()
	if s.holder == nil || s.kin == kinship.Restarted {
		saved.Rebooted = saved.NodeUID == s.node.Health.UID
		saved = kinship.OnMachine(saved, s.node)
	}
	return s.recordStep(Attach, saved)
}

// wishFor names what wants the volume here. A pod's name stays within its namespace.
func (s *site) wishFor(rival *site) string {
	switch {
	case s.pod == nil:
		return "VolumeAttachment " + s.request.Name
	case s.pod.Namespace != rival.pod.Namespace:
		return "a pod in another namespace"
	default:
		return "pod " + s.pod.String()
	}
}

// nodeID is the ID that an Attach would use.
func (s *site) nodeID() string {
	if s.holder != nil && s.kin == kinship.SameMachine {
		return s.saved.NodeID
	}
	return s.node.ID()
}

// obstacle is whatever about this node or this volume forbids an attach.
func (s *site) obstacle() (_ Step, blocked bool) {
	switch {
	case !s.node.Exists:
		return s.wait(ReasonNodeNotLive, "node "+s.Node+" does not exist"), true
	case s.state != mooring.Live:
		return s.wait(ReasonNodeNotLive, "node "+s.Node+" is "+string(s.state)), true
	case s.nodeID() == "":
		return s.wait(ReasonNoNodeID, "the CSINode of "+s.Node+" has no node ID for driver "+s.policy.Driver), true
	case s.deadMount():
		if s.now.Before(s.node.Settled) {
			s.recheckAt(s.node.Settled)
		}
		return s.wait(ReasonDeadMount, "node "+s.Node+" may still have a mount from before the volume was detached by force"), true
	case s.volume == nil:
		return s.waitUnknownVolume(s.request), true
	case s.volume.Deleting && s.holder == nil:
		return s.wait(ReasonVolumeDeleting, "PersistentVolume "+s.volume.PersistentVolume+" is being deleted"), true
	}
	if r := s.actual.UnidentifiedHolder(s.Handle); r != nil {
		s.recheckAt(s.now.Add(lookAgain))
		return s.waitUnknownVolume(r), true
	}
	return Step{}, false
}

// competitor is whatever else has, or comes first for, a single-node volume.
func (s *site) competitor(c *contest) (_ Step, blocked bool) {
	if other := c.holderBesides(s); other != nil {
		return Step{Wait: waitFor(ReasonHeldElsewhere, other.Node, "the volume is, or may be, attached to node "+other.Node)}, true
	}
	if c.winner != s {
		return Step{Wait: waitFor(ReasonHeldElsewhere, c.winner.Node, "the volume goes first to node "+c.winner.Node)}, true
	}
	if strays := s.actual.Strays(s.Handle); len(strays) > 1 || len(strays) == 1 && strays[0] != s.nodeID() {
		step := s.wait(ReasonUnrecorded, "the backend has the volume on machine "+strings.Join(strays, ", ")+", with no VolumeAttachment")
		step.askBackend = true
		return step, true
	}
	return Step{}, false
}
