package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Outcome is how a drain stands.
type Outcome string

// The outcomes of a drain.
const (
	// Drained means that the pods are gone and their volumes detached.
	Drained Outcome = "Drained"
	// DrainedUnreachable means that the pods are evicted, but the node is silent, so they
	// may still run and hold volumes. Power the machine off, then call mooring.MarkDown.
	DrainedUnreachable Outcome = "DrainedUnreachable"
	// NodeGone means that the API server has no such Node, or another one by that name.
	NodeGone Outcome = "NodeGone"
	// Blocked means not yet, or not known.
	Blocked Outcome = "Blocked"
)

// PodReason is why a pod is still on the node.
type PodReason string

// The reasons for a pod to block.
const (
	// Terminating pods have been evicted.
	Terminating PodReason = "Terminating"
	// Budget pods are protected by a disruption budget. They are tried again.
	Budget PodReason = "Budget"
	// EvictionFailed pods met another error. They are tried again.
	EvictionFailed PodReason = "EvictionFailed"
	// Queued pods wait for those of a lower [Rule] order.
	Queued PodReason = "Queued"
	// NoController pods need Config.Force.
	NoController PodReason = "NoController"
	// EmptyDir pods need Config.DeleteEmptyDirData.
	EmptyDir PodReason = "EmptyDir"
	// IgnoresCordon pods do not block; see Result.Newcomers.
	IgnoresCordon PodReason = "IgnoresCordon"
)

// Pod is a pod that blocks the drain.
type Pod struct {
	Namespace, Name string
	Reason          PodReason
	// Detail is the budget's name for Budget, and the error for EvictionFailed.
	Detail string
}

// Volume is a volume that is, or may be, attached to the node.
type Volume struct {
	// Name is the PV's, or else the volume's in volumesAttached.
	Name string
	// VolumeAttachment is empty if only volumesAttached has the volume.
	VolumeAttachment string
	// Reason is the wait that Mooring has written on the VolumeAttachment, if any.
	Reason string
}

// Result is the state of a drain. Its lists are sorted.
type Result struct {
	Outcome Outcome
	Node    Node
	// NodeState is empty if it could not be judged.
	NodeState mooring.NodeState
	// Braked is true if an Unreachable node gets no shortcut, because most nodes are silent.
	Braked bool
	// Pods block the drain.
	Pods []Pod
	// Newcomers arrived despite the cordon. They are not evicted, since their replacements would arrive too.
	Newcomers []Pod
	// Volumes block the drain. They are looked at only once no evicted pod is left.
	Volumes []Volume
	// Staying volumes belong to pods that stay, and are still attached.
	Staying []Volume
	// RetryAfter is when the next Step is worthwhile.
	RetryAfter time.Duration
	// Attempt counts Run's tries, from 1.
	Attempt int
}

// Done reports whether the drain has nothing left to wait for.
func (r Result) Done() bool {
	return r.Outcome == Drained || r.Outcome == DrainedUnreachable || r.Outcome == NodeGone
}

// namesShown keeps a message short.
const namesShown = 3

// String is a status message of at most 1,024 bytes. It has no time or counter in it,
// so it changes only when the situation does.
func (r Result) String() string {
	var parts []string
	switch r.Outcome {
	case NodeGone:
		return "node gone"
	case DrainedUnreachable:
		return "drained, but the node is " + strings.ToLower(string(r.NodeState)) + ": its volumes were not waited for"
	case Drained:
		var names []string
		for _, pod := range r.Newcomers {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
		parts = slices.Concat([]string{"drained"}, counted("pod", "arrived despite the cordon", names), volumeList("still attached for pods that stay", r.Staying))
		return text.Line(strings.Join(parts, "; "))
	case Blocked:
	}
	for _, kind := range []struct {
		reason PodReason
		phrase string
	}{
		{NoController, "with no controller"}, {EmptyDir, "with emptyDir data"}, {Budget, "held by a disruption budget"},
		{EvictionFailed, "not evicted"}, {Terminating, "terminating"}, {Queued, "to be evicted later"},
	} {
		var names []string
		for _, pod := range r.Pods {
			if pod.Reason == kind.reason {
				names = append(names, withDetail(pod.Namespace+"/"+pod.Name, text.Clean(pod.Detail, 160)))
			}
		}
		parts = append(parts, counted("pod", kind.phrase, names)...)
	}
	parts = append(parts, volumeList("attached", r.Volumes)...)
	if r.Braked {
		parts = append(parts, "the node is unreachable, but so are most nodes")
	}
	if parts == nil {
		return "blocked: the node's state is not known"
	}
	return text.Line("blocked: " + strings.Join(parts, "; "))
}

func volumeList(phrase string, volumes []Volume) []string {
	var names []string
	for _, volume := range volumes {
		names = append(names, withDetail(volume.Name, volume.Reason))
	}
	return counted("volume", phrase, names)
}

func counted(noun, phrase string, names []string) []string {
	if len(names) == 0 {
		return nil
	}
	if len(names) > 1 {
		noun += "s"
	}
	return []string{fmt.Sprintf("%d %s %s: %s", len(names), noun, phrase, text.List(names, namesShown))}
}

func withDetail(name, detail string) string {
	if detail == "" {
		return name
	}
	return name + " (" + detail + ")"
}
