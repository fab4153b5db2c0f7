package act

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// proofLife is how old the live reads behind a forced detach may be when the call starts.
const proofLife = time.Second

func (w *worker) detach() error {
	if due, err := w.prepareDetach(); !due {
		return err
	}
	if w.step.Waiver == plan.NoWaiver {
		if made, err := w.call(w.callDetach); err != nil || !made {
			return w.showFailure(err)
		}
	}
	for _, other := range w.others {
		if err := w.dropOther(other); err != nil {
			return err
		}
	}
	w.Model.Read(func(s *cluster.State) { s.Actual.Release(w.job.Placement) })
	if len(w.main.OtherFinalizers) > 0 && w.main.Attached { // it will linger, and must not say attached
		if err := w.storeStatus(w.main, false, nil); err != nil {
			return err
		}
	}
	if err := w.removeFinalizer(w.main); err != nil {
		return err
	}
	w.reportDetach()
	return nil
}

// prepareDetach makes sure that no mount can begin, and then that none has. The kubelet
// reports a volume in use and then reads our records; we withdraw those and then read
// its report. So at least one side sees the other.
func (w *worker) prepareDetach() (due bool, _ error) {
	force := w.step.Attachment.Force
	if force {
		if err := w.prove(); err != nil || !w.stillDue() {
			return false, err
		}
	}
	if !w.main.Deleting {
		if err := w.deleteRecord(w.main); err != nil {
			return false, err
		}
		if w.movedAt = w.sentAt; !w.stillDue() {
			return false, nil
		}
	}
	if force {
		w.Model.Read(func(s *cluster.State) { s.Actual.AddDeadMount(w.job.Placement, s.Now) })
	}
	if err := w.FlushNode(w.ctx, w.job.Node, w.job.IsRescue()); err != nil {
		return false, err
	}
	return w.stillDue(), nil
}

// prove reads from the API server all that it takes to overrule a node.
func (w *worker) prove() error {
	proof, err := w.Model.Prove(w.ctx, w.job.Node, w.job.Decided)
	if err != nil {
		return err
	}
	w.provedAt = proof.At
	return w.Model.Get(func(s *cluster.State) error {
		if slices.ContainsFunc(proof.Pods, func(pod v1.Pod) bool { return s.Desired.Overlooks(&pod, w.job.Handle, w.step.Saved.Claim()) }) {
			return apierr.ErrStale
		}
		return nil
	})
}

func (w *worker) callDetach(ctx context.Context, a mooring.Attachment) error {
	var err error
	w.Model.Read(func(s *cluster.State) { s.Actual.Reports().BeginDetach(w.job.Placement) })
	defer w.Model.Read(func(s *cluster.State) { s.Actual.Reports().EndDetach(w.job.Placement, err, s.Now) })
	from := func(nodeID string) error {
		a.Machine.NodeID = nodeID
		return w.Meter.Call(ctx, "detach", func(ctx context.Context) error { return w.Model.Backend.Detach(ctx, a) })
	}
	earlier, later := a.Machine.NodeID, w.step.AlsoFrom
	switch later {
	case "":
		err = from(earlier)
		return err
	case w.step.Saved.FormerNodeID:
		earlier, later = later, earlier
	}
	// A driver that has renamed a machine may have forgotten its old name.
	if err = from(earlier); errors.Is(err, mooring.ErrMachineUnknown) {
		err = nil
	}
	// During that call, another leader may have given the volume back.
	w.renewBudget()
	if changed := w.checkUnchanged(); changed != nil {
		return interrupted{changed}
	}
	if later != w.step.Saved.NodeID { // its kubelet has reported the volume unmounted
		a.Force, a.Proof = false, ""
	}
	err = errors.Join(err, from(later))
	return err
}

func (w *worker) reportDetach() {
	step, volume := w.step, volumeName(w.step.Attachment.Volume)
	event := eventsink.Event{About: eventsink.VolumeAttachment(w.main.Name, w.main.UID), Warning: true, Action: string(plan.Detach)}
	switch {
	case step.Waiver != plan.NoWaiver:
		if event.Reason = "DetachWaived"; step.Waiver == plan.WaivedByOperator {
			event.Reason = "DetachOverridden"
		}
		event.Note = "Removed the record of volume " + volume + " on node " + step.Node + " with no successful Detach: " + string(step.Waiver)
	case step.Attachment.Force:
		event.Reason = "ForcedDetach"
		event.Note = "Detached volume " + volume + " from node " + step.Node + ", which may have had it mounted: " + grounds[step.Attachment.Proof]
	default:
		w.logger.V(2).Info("Detached", "volume", step.Handle, "node", step.Node)
		return
	}
	w.logger.Info("Detached without the kubelet's word", "volume", step.Handle, "node", step.Node, "reason", event.Reason, "proof", step.Attachment.Proof)
	var silent time.Duration
	w.Model.Read(func(s *cluster.State) {
		machines := s.Actual.Machines()
		if s.Actual.Node(step.Node).Exists { // the VolumeAttachment is gone, and people look at the Node
			event.About = eventsink.Node(step.Node, machines.Present(step.Node).NodeUID)
		}
		// A namesake's Lease says nothing about the machine that had the volume.
		if seen := machines.Renewal(step.Node).Seen; !seen.IsZero() && !machines.Judge(step.Node).State.MayBeLive() {
			silent = s.Now.Sub(seen)
		}
	})
	if w.Events.Tell(event); step.Waiver == plan.NoWaiver {
		w.Forced(step.Attachment.Proof, silent)
	}
}

var grounds = map[mooring.Proof]string{
	mooring.ProofTaint:      "the node is tainted out-of-service, and its Lease has run out",
	mooring.ProofMarkDown:   "the node is marked down",
	mooring.ProofMachineOff: "the backend says that the machine is stopped or gone",
	mooring.ProofOperator:   "an operator says that the machine is off",
	mooring.ProofNotListed:  "the backend no longer lists it there",
	mooring.ProofFence:      "the detach cuts the machine off",
	mooring.ProofTimeout:    "the machine is assumed to be off, with no proof, because the force-detach timeout has passed",
}
