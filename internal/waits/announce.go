package waits

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Announce records an Event when a wait has lasted, and again when it changes. It returns when to call it again, or zero.
func (b *Board) Announce(v plan.View, p mooring.Placement) (later time.Time) {
	w := b.waits[p]
	if w == nil {
		return later
	}
	if due := w.Since.Add(announceAfter); v.Now.Before(due) {
		return due
	}
	cause := b.Cause(p)
	if w.told.Says(cause) {
		return later
	}
	w.told = cause
	b.logger.V(1).Info("Waiting", "volume", p.Handle, "node", p.Node, "reason", cause.Reason, "message", cause.Message)
	own := cause == w.Wait
	switch {
	// Each failed attach has had its Event, from us or from the stock controller.
	case own && (cause.Reason == plan.ReasonAttachFailed || cause.Reason == plan.ReasonNodeFull):
	// These matter only to a pod on another node, which is told on its own account.
	case own && (cause.Reason == plan.ReasonMounted || cause.Reason == plan.ReasonStillWanted):
	// The stock controller reports this conflict itself.
	case cause.Reason == plan.ReasonStillWanted && b.mode == plan.Sidecar:
	default:
		b.tell(v, p, cause)
	}
	return later
}

// tell goes to the pods that wait, or else to the record.
func (b *Board) tell(v plan.View, p mooring.Placement, cause plan.Wait) {
	event := eventsink.Event{Warning: true, Reason: string(cause.Reason), Action: string(plan.Attach), Note: cause.Message + ". " + cause.Remedy}
	for pod := range v.Desired.Wants(p) {
		event.About = eventsink.Pod(pod.Namespace, pod.Name, pod.UID)
		b.events.Tell(event)
	}
	if a := v.Actual.Attachment(p); event.About.Name == "" && a != nil && a.Main.Claimed() {
		event.About, event.Action = eventsink.VolumeAttachment(a.Main.Name, a.Main.UID), string(plan.Detach)
		b.events.Tell(event)
	}
}

// AnnounceFencing records one Event for a fencing setting that cannot be read.
func (b *Board) AnnounceFencing(f desiredstate.Fencing) {
	if f.Problem == "" || b.problems[f] {
		return
	}
	b.problems[f] = true
	b.events.Tell(eventsink.Event{
		About: eventsink.Storage(f.Kind, f.Name), Warning: true, Reason: "FencingUnknown", Action: string(plan.Detach),
		Note: f.Kind + " " + f.Name + " " + f.Problem + ", so a detach of its volumes is taken not to fence.",
	})
}

// AnnounceVerdict records an Event when a node is given a state ahead of Kubernetes. It returns that state, or else "".
func (b *Board) AnnounceVerdict(v plan.View, node string) (announced mooring.NodeState) {
	machines := v.Actual.Machines()
	verdict := machines.Judge(node)
	if !verdict.Early {
		// A verdict that only the brake has set aside is no news when it is back.
		if braked, _, _ := machines.Brake(); !braked {
			delete(b.verdicts, node)
		}
		return ""
	}
	if b.verdicts[node] == verdict.State {
		return ""
	}
	b.verdicts[node] = verdict.State
	b.logger.Info("The node is lost, though Kubernetes has yet to say so", "node", node, "state", verdict.State, "grounds", verdict.Grounds())
	b.events.Tell(eventsink.Event{
		About: eventsink.Node(node, machines.Present(node).NodeUID), Warning: true, Reason: "EarlyVerdict", Action: "Examine",
		Note: "Node " + node + " is " + string(verdict.State) + ": " + verdict.Grounds() + ".",
	})
	return verdict.State
}
