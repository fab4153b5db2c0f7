package reconciler

import (
	"cmp"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/kinship"
)

// Decide returns the next step for one volume on each node that wants it or may have
// it, in the order of their names. It changes nothing and reads no clock.
//
// Call it only once both caches have every object: to a cache that is still filling,
// a running pod looks absent. Carry out at most one Action of a single-node volume at a
// time, and decide again after each.
func Decide(desired *desiredstate.Cache, actual *actualstate.Cache, policy Policy, handle string, now time.Time) []Step {
	w := &world{desired: desired, actual: actual, policy: policy, now: now}
	return w.decide(handle, w.nodesOf(handle))
}

func (w *world) nodesOf(handle string, also ...string) []string {
	nodes := slices.AppendSeq(slices.AppendSeq(also, w.desired.Nodes(handle)), w.actual.Nodes(handle))
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// around decides every placement that a change to p can affect.
func (w *world) around(p mooring.Placement) []Step {
	if w.multiNode(p) {
		return w.decide(p.Handle, []string{p.Node})
	}
	return w.decide(p.Handle, w.nodesOf(p.Handle, p.Node))
}

func (w *world) decide(handle string, nodes []string) []Step {
	sites := make([]*site, len(nodes))
	for i, node := range nodes {
		sites[i] = w.site(mooring.Placement{Handle: handle, Node: node})
	}
	contest := contestOf(sites)
	steps := make([]Step, len(sites))
	for i, s := range sites {
		if w.multiNode(s.Placement) {
			steps[i] = s.decide(nil)
		} else {
			steps[i] = s.decide(&contest)
		}
		steps[i].Placement, steps[i].Advertise, steps[i].Recheck = s.Placement, s.advertise(), s.recheck
	}
	return steps
}

// contest is the competition for a single-node volume.
type contest struct {
	winner *site
	// holders are the first two sites that may have the volume: enough to name one besides any site.
	holders [2]*site
	// rival is a site that could use the volume if the winner let go.
	rival *site
}

func contestOf(sites []*site) (c contest) {
	for _, s := range sites {
		if s.holder != nil && c.holders[0] == nil {
			c.holders[0] = s
		} else if s.holder != nil && c.holders[1] == nil {
			c.holders[1] = s
		}
		if s.contends() && (c.winner == nil || s.beats(c.winner)) {
			c.winner = s
		}
	}
	for _, s := range sites {
		if c.rival == nil && s != c.winner && s.pod != nil && s.holder == nil && s.contends() {
			c.rival = s
		}
	}
	return c
}

func (c *contest) holderBesides(s *site) *site {
	if c.holders[0] != s {
		return c.holders[0]
	}
	return c.holders[1]
}

func (s *site) contends() bool {
	attachable := (s.state == mooring.Live || s.state == "") && s.nodeID() != "" && !s.deadMount()
	return s.wanted() && s.kin != kinship.OtherMachine && (s.holder.Mountable() || attachable)
}

// beats prefers the firmer hold, then a pod to a request, then the older wish.
func (s *site) beats(other *site) bool {
	return cmp.Or(cmp.Compare(other.rank(), s.rank()), s.wishedAt().Compare(other.wishedAt())) < 0
}

func (s *site) rank() (rank int) {
	for _, merit := range []bool{s.confirmed(), s.holder.Mountable(), s.holder != nil, s.pod != nil} {
		if rank *= 2; merit {
			rank++
		}
	}
	return rank
}

func (s *site) wishedAt() time.Time {
	if s.pod != nil {
		return s.pod.Created
	}
	return s.request.Created
}

// decide takes a nil contest for a multi-node volume.
func (s *site) decide(c *contest) Step {
	if s.main != nil && s.main.Kind == actualstate.Unidentified {
		return s.decideUnidentified()
	}
	if step, due := s.upkeep(); due {
		return step
	}
	if s.doubtsPod {
		return s.inspect()
	}
	beaten := c != nil && c.winner != nil && c.winner != s && !s.confirmed()
	switch {
	case s.holder != nil && (!s.wanted() || s.kin == kinship.OtherMachine || beaten && c.winner.state != ""):
		return s.release()
	case s.holder != nil && beaten: // by a node that may turn out not to be Live
		step := s.acquire(c)
		step.tentative = true
		return step
	case s.wanted():
		return s.acquire(c)
	case s.main != nil && !s.main.Deleting:
		return Step{Action: Discard}
	default:
		return Step{}
	}
}

func (s *site) decideUnidentified() Step {
	if s.main.Claimed() && s.main.Override == mooring.OverrideDetached {
		return Step{Action: Detach, SkipCall: true}
	}
	if s.main.Claimed() || !s.main.Deleting {
		return s.waitUnknownVolume(s.main)
	}
	return Step{}
}

func (s *site) waitUnknownVolume(r *actualstate.Record) Step {
	return Step{Wait: waitFor(ReasonUnknownVolume, r.Node,
		"VolumeAttachment "+r.Name+" names PersistentVolume "+r.PersistentVolume+", which does not exist or is another volume now")}
}

func (s *site) wait(reason Reason, message string) Step {
	return Step{Wait: waitFor(reason, s.Node, message)}
}

// inspect leaves the timers running: it learns nothing that would stop them.
func (s *site) inspect() Step {
	step := Step{Action: Inspect}
	if s.attachment != nil {
		step.Timers = s.attachment.Timers
	}
	return step
}
