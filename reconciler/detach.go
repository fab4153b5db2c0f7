package reconciler

import (
	"context"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/eventsink"
)

// proofLife is how old the live reads behind a forced detach may be when the call starts.
const proofLife = time.Second

func (w *worker) detach() error {
	if due, err := w.prepareDetach(); !due {
		return err
	}
	if !w.step.SkipCall {
		if made, err := w.call("detach", w.callDetach); err != nil || !made {
			return w.recordFailure(err)
		}
	}
	for _, other := range w.others {
		if err := w.dropOther(other); err != nil {
			return err
		}
	}
	w.mu.Lock()
	w.actual.Release(w.step.Placement)
	w.mu.Unlock()
	record := w.record
	if len(record.OtherFinalizers) > 0 && record.Attached { // it will linger, and must not say attached
		if err := w.storeStatus(record, false, nil); err != nil {
			return err
		}
	}
	if err := w.removeFinalizer(w.record); err != nil {
		return err
	}
	w.reportDetach()
	return nil
}

func (w *worker) callDetach(ctx context.Context, a mooring.Attachment) error {
	err := w.backend.Detach(ctx, a)
	if err != nil || w.step.AlsoFrom == "" {
		return err
	}
	a.Machine.NodeID, a.Force = w.step.AlsoFrom, false
	return w.backend.Detach(ctx, a)
}

// prepareDetach makes sure that no mount can begin, and then that none has. The kubelet
// reports a volume in use and then reads our records; we withdraw those and then read
// its report. So at least one side sees the other.
func (w *worker) prepareDetach() (due bool, _ error) {
	force, provedAt := w.step.Attachment.Force, w.config.Clock.Now()
	if force {
		if err := w.prove(); err != nil || !w.stillDue() {
			return false, err
		}
	}
	if !w.record.Deleting {
		sent := w.config.Clock.Now()
		if err := w.deleteRecord(w.record); err != nil {
			return false, err
		}
		if w.movedAt = sent; !w.stillDue() {
			return false, nil
		}
	}
	if force {
		w.mu.Lock()
		w.actual.AddDeadMount(w.step.Placement, w.step.saved)
		w.mu.Unlock()
	}
	if err := w.flushNode(w.ctx, w.step.Node); err != nil {
		return false, err
	}
	if force && w.config.Clock.Since(provedAt) > proofLife {
		if err := w.prove(); err != nil {
			return false, err
		}
	}
	return w.stillDue(), nil
}

func (w *worker) reportDetach() {
	step := w.step
	var reason, note string
	switch {
	case step.SkipCall:
		reason, note = "DetachOverridden", "Removed the record of a volume on node "+step.Node+" with no backend call: an operator says that it is detached"
	case step.Attachment.Force:
		reason, note = "ForcedDetach", "Detached volume "+volumeName(step.Attachment.Volume)+" from node "+step.Node+", which may have had it mounted: "+grounds[step.Proof]
		w.config.Metrics.ForcedDetach(step.Proof)
	default:
		w.logger.V(2).Info("Detached", "volume", step.Handle, "node", step.Node)
		return
	}
	w.logger.Info("Detached without the kubelet's word", "volume", step.Handle, "node", step.Node, "reason", reason, "proof", step.Proof)
	w.mu.Lock()
	defer w.mu.Unlock()
	about := eventsink.VolumeAttachment(w.record.Name, w.record.UID)
	if node := w.actual.Node(step.Node); node.Exists { // the VolumeAttachment is gone, and people look at the Node
		about = eventsink.Node(step.Node, node.Health.UID)
	}
	w.tell(eventsink.Event{About: about, Warning: true, Reason: reason, Action: string(Detach), Note: note})
}

var grounds = map[mooring.Proof]string{
	mooring.ProofTaint:      "the node is tainted as off, and its Lease has run out",
	mooring.ProofMarkDown:   "the node is marked down",
	mooring.ProofMachineOff: "the backend says that the machine is stopped or gone",
	mooring.ProofOperator:   "an operator says that the machine is off",
	mooring.ProofNotListed:  "the backend no longer lists it there",
	mooring.ProofFence:      "the detach cuts the machine off",
	mooring.ProofTimeout:    "the machine is assumed to be off, with no proof, because the force-detach timeout has passed",
}
