// Package plan is the decision: what to do next about one volume on one node.
//
// It goes in three steps, none of which changes a cache or reads a clock. gather.go reads the
// caches into [Facts]. choose.go turns those into a [Choice]. plan.go makes that a [Step],
// with the names and values that it takes to carry it out.
package plan

import (
	"cmp"
	"iter"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// View is the two caches at one moment.
type View struct {
	Desired *desiredstate.Cache
	Actual  *actualstate.Cache
	Now     time.Time
}

// Planner decides on one View.
type Planner struct {
	View
	policy Policy
	// subjects are large, so each decision reuses those of the last.
	subjects []*subject
}

// On returns a Planner for a View.
func (p Policy) On(v View) *Planner { return &Planner{View: v, policy: p} }

// Nodes returns, in order, these nodes and those that want the volume or have a record of it.
func (v View) Nodes(handle string, also ...string) []string {
	nodes := slices.AppendSeq(slices.AppendSeq(also, v.Desired.Nodes(handle)), v.Actual.Nodes(handle))
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Placements yields all that have a record on a node, or that pods use there.
func (v View) Placements(node string) iter.Seq[mooring.Placement] {
	return func(yield func(mooring.Placement) bool) {
		for p := range v.Actual.On(node) {
			if !yield(p) {
				return
			}
		}
		for p := range v.Desired.On(node) {
			if v.Actual.Attachment(p) == nil && !yield(p) {
				return
			}
		}
	}
}

// Volume decides for every node that wants the volume or has a record of it, and for these.
func (w *Planner) Volume(handle string, also ...string) []Step {
	multiNode, _ := w.sharing(handle)
	return w.decide(handle, w.Nodes(handle, also...), multiNode)
}

// Around decides for these nodes, and for all the others that a change on them can affect.
func (w *Planner) Around(handle string, nodes ...string) []Step {
	multiNode, mixed := w.sharing(handle)
	switch {
	case multiNode && !mixed:
	case !mixed && w.areBystanders(handle, nodes):
		nodes = w.withHolders(handle, nodes)
	default:
		return w.decide(handle, w.Nodes(handle, nodes...), multiNode)
	}
	slices.Sort(nodes)
	return w.decide(handle, slices.Compact(nodes), multiNode)
}

// areBystanders reports whether these nodes have no record, while another has the volume and will keep it.
// Then all who want it wait for that one, whichever of them is next, and a thousand of them cost no more each than two.
func (w *Planner) areBystanders(handle string, nodes []string) bool {
	if slices.ContainsFunc(nodes, func(node string) bool {
		return w.Actual.Attachment(mooring.Placement{Handle: handle, Node: node}) != nil
	}) {
		return false
	}
	for node := range w.Actual.Nodes(handle) {
		if s := new(subject).locate(w, mooring.Placement{Handle: handle, Node: node}); s.holder != nil && s.contends() {
			return true
		}
	}
	return false
}

// withHolders adds the nodes that have a record, and one that waits for the volume if there is any.
func (w *Planner) withHolders(handle string, nodes []string) []string {
	nodes = slices.AppendSeq(nodes, w.Actual.Nodes(handle))
	for node := range w.Desired.Nodes(handle) {
		if new(subject).locate(w, mooring.Placement{Handle: handle, Node: node}).awaits() {
			return append(nodes, node)
		}
	}
	return nodes
}

// Placement decides for one volume on one node.
func (w *Planner) Placement(p mooring.Placement) Step {
	steps := w.Around(p.Handle, p.Node)
	return steps[slices.IndexFunc(steps, func(s Step) bool { return s.Placement == p })]
}

// advertises is [Step.Advertise] alone, which needs no look at other nodes.
func (w *Planner) advertises(p mooring.Placement) bool {
	s := new(subject).locate(w, p)
	return Advertise(s.Core, s.entry())
}

func (w *Planner) decide(handle string, nodes []string, multiNode bool) []Step {
	for len(w.subjects) < len(nodes) {
		w.subjects = append(w.subjects, &subject{})
	}
	subjects := w.subjects[:len(nodes)]
	for i, node := range nodes {
		subjects[i].locate(w, mooring.Placement{Handle: handle, Node: node})
	}
	c := contest{multiNode: true}
	if !multiNode {
		c = contestOf(subjects)
	}
	steps := make([]Step, len(subjects))
	for i, s := range subjects {
		steps[i] = s.step(Choose(s.gather(c)), c)
	}
	return steps
}

func (s *subject) step(choice Choice, c contest) Step {
	entry := s.entry()
	step := Step{
		Placement: s.Placement, Action: choice.Action, Wait: s.wait(choice.Reason, c), Recheck: s.recheck,
		Background: choice.Background, Waiver: choice.Waiver, Advertise: Advertise(s.Core, entry), MayBeInUse: entry.MayBeMounted,
		State: s.Machine, MultiNode: s.multiNode, Fencing: s.fencing,
		Stranded: s.holder != nil && !s.Machine.MayBeLive() && !choice.Reason.needsOperator(),
	}
	if choice.Reason == ReasonHeldElsewhere {
		// When the holder goes, the volume may turn multi-node, whose nodes are not decided together.
		if _, mixed := s.sharing(s.Handle); mixed {
			step.Recheck = alarm.Sooner(step.Recheck, s.Now.Add(lookAgain))
		}
	}
	stuck := choice.Reason == ReasonCannotFence || choice.Reason == ReasonNodeVanished || choice.Reason == ReasonOutageBrake
	step.AwaitsListing = !s.multiNode && (stuck || s.DetachFailed || s.AttachFailed && s.mountable() && !s.Missing)
	switch choice.Action {
	case None:
		return step
	case Discard:
		step.Request = cmp.Or(s.request, s.main).Name
		return step
	case Record:
		step.Attached = choice.Status == Reinstate || s.Hold == Confirmed && choice.Status != Unconfirm
		step.ClearOverride = s.clearsOverride()
	case Detach:
		if step.AlsoFrom = s.saved.FormerNodeID; s.Relation == machine.Either && s.mountable() && !s.InUse {
			step.AlsoFrom = s.present.NodeID
		}
		step.RetryBy = s.Actual.Reports().Outcomes(s.Placement).AskAgain
	case Attach, Replace:
	}
	step.Saved = s.savedAfter(choice)
	step.Attachment = mooring.Attachment{
		Volume:  s.volumeOrSaved(),
		Machine: mooring.Machine{NodeName: s.Node, NodeID: step.Saved.NodeID, ProviderID: step.Saved.ProviderID},
		Force:   choice.Proof != "", Proof: choice.Proof,
	}
	return step
}

// volumeOrSaved describes the volume by its PV, or by what was saved if that is gone.
func (s *subject) volumeOrSaved() mooring.Volume {
	if s.volume != nil {
		return s.volume.Volume
	}
	volume := mooring.Volume{Driver: s.policy.Driver, Handle: s.Handle, PersistentVolume: s.holder.PersistentVolume}
	if s.saved.SecretName != "" {
		volume.SecretRef = &v1.SecretReference{Namespace: s.saved.SecretNamespace, Name: s.saved.SecretName}
	}
	return volume
}
