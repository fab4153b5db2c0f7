package reconciler

import (
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Explanation says where one volume stands on one node.
type Explanation struct {
	Node string `json:"node"`
	// State is that of the machine that the volume is on, or else of the node.
	State mooring.NodeState `json:"state"`
	// Phase is that of the VolumeAttachment, and empty if there is none.
	Phase            actualstate.Phase `json:"phase,omitempty"`
	VolumeAttachment string            `json:"volumeAttachment,omitempty"`
	// Pods are those that use the volume there, as namespace/name.
	Pods []string `json:"pods,omitempty"`
	// Action is due, or under way.
	Action Action `json:"action,omitempty"`
	// Wait is what it waits for, followed to its cause if that lies on another node.
	Wait Wait `json:"wait,omitzero"`
}

// Explain says where the volume with this handle is, and what it waits for, on each
// node that wants it or may have it. It returns nothing until the caches are full.
func (c *Controller) Explain(handle string) []Explanation {
	if !c.model.Synced() {
		return nil
	}
	return c.model.Get(func(s *cluster.State) []Explanation {
		explanations := Explain(s.Desired, s.Actual, c.model.Policy, handle, s.Now)
		if l := c.loop.Load(); l != nil {
			for i := range explanations {
				explanations[i].Wait = l.board.Cause(mooring.Placement{Handle: handle, Node: explanations[i].Node})
			}
		}
		return explanations
	})
}

// Explain is [Controller.Explain] for caches of one's own. Where a Controller has
// written a wait on a VolumeAttachment, that is the wait which it reports.
func Explain(desired *desiredstate.Cache, actual *actualstate.Cache, policy Policy, handle string, now time.Time) []Explanation {
	var explanations []Explanation
	waits := map[string]Wait{}
	for _, step := range Decide(desired, actual, policy, handle, now) {
		e := Explanation{Node: step.Node, State: step.State, Action: step.Action, Wait: step.Wait}
		for pod := range desired.Wants(step.Placement) {
			e.Pods = append(e.Pods, pod.String())
		}
		slices.Sort(e.Pods)
		e.Pods = slices.Compact(e.Pods)
		if a := actual.Attachment(step.Placement); a != nil && a.Main != nil {
			e.Phase, e.VolumeAttachment = a.Main.Phase(), a.Main.Name
			e.Wait = recordedWait(a.Main, step)
		}
		if e.Phase != "" || e.Pods != nil || e.Action != None {
			waits[e.Node] = e.Wait
			explanations = append(explanations, e)
		}
	}
	for i, e := range explanations {
		if cause := waits[e.Wait.Node]; e.Wait.Reason == ReasonHeldElsewhere && cause.Reason != "" {
			explanations[i].Wait = cause
		}
	}
	return explanations
}

func recordedWait(r *actualstate.Record, step Step) Wait {
	stored := plan.StoredWait(r.Wait)
	switch {
	case stored.Reason != "" && (step.Action != None || step.Wait.Reason != "" || stored.Reason == ReasonAPIError):
		return stored
	case r.Error != "" && step.Action == Attach:
		return plan.WaitFor(ReasonAttachFailed, r.Node, r.Error)
	case r.Error != "" && step.Action == Detach && r.Deleting:
		return plan.WaitFor(ReasonDetachFailed, r.Node, r.Error)
	default:
		return step.Wait
	}
}
