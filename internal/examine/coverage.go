package examine

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/text"
)

// reportAfter gathers the first looks at many nodes into one line of the log.
const reportAfter = 10 * time.Second

// Uncovered returns, for each way that is in use, the nodes that hold volumes and that it can say nothing early about.
func (e *Examiner) Uncovered(s *cluster.State) map[machine.Way][]string {
	uncovered := map[machine.Way][]string{}
	for _, way := range e.ways {
		if !e.uses(way) {
			continue
		}
		var names []string
		for name := range s.Actual.Holders() {
			if s.Actual.Machines().Uncovered(name, way) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		uncovered[way] = names
	}
	return uncovered
}

var advice = map[machine.Way]string{
	machine.Ask:   "the backend has never found them running; check its region and credentials",
	machine.Probe: "their kubelet's port has never answered; check their addresses, NetworkPolicies and firewalls",
}

// reportUncovered logs whenever there are nodes that it has not named before.
func (e *Examiner) reportUncovered(ctx context.Context) {
	var told map[machine.Way][]string
	for pause.Till(ctx, e.model.Clock, time.Time{}, e.uncovered) == nil && pause.For(ctx, e.model.Clock, reportAfter) == nil {
		uncovered := e.model.Get(e.Uncovered)
		for way, names := range uncovered {
			if slices.ContainsFunc(names, func(name string) bool { _, known := slices.BinarySearch(told[way], name); return !known }) {
				klog.FromContext(ctx).Info("The death of these nodes would be noticed only at Kubernetes' pace", "nodes", text.List(names, 10), "because", advice[way])
			}
		}
		told = uncovered
	}
}
