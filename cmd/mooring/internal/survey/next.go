package survey

import (
	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/reconciler"
)

const onceOff = "once the machine is off: "

// MarkDownCommand is what to type for a node whose machine is lost.
func MarkDownCommand(node string) string { return onceOff + "mooring mark-down " + node }

// Next returns the command that ends a wait on a lost machine, or "" for any other wait.
// attachment names the VolumeAttachment on the wait's node.
func (s *Survey) Next(w reconciler.Wait, attachment string) string {
	switch {
	case w.Reason != reconciler.ReasonCannotFence && w.Reason != reconciler.ReasonNodeVanished && w.Reason != reconciler.ReasonOutageBrake:
		return ""
	case s.Nodes[w.Node] == nil || s.Judge(w.Node).State == mooring.Unreachable:
		return MarkDownCommand(w.Node)
	case attachment == "":
		return ""
	default: // another machine has the name now, and must not be marked
		return "once the earlier machine is off: kubectl annotate volumeattachment " + attachment + " " + mooring.AnnotationOverride + "=" + mooring.OverrideMachineOff
	}
}
