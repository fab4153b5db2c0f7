package reconciler

import (
	"slices"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// machinesAtOnce are few enough that their volumes stay in the processor's caches from being found to being decided.
const machinesAtOnce = 32

type volumeNodes struct {
	handle string
	nodes  []string
}

// byHandle has each volume once. It keeps the order, in which one node's volumes are together.
func byHandle(placements []mooring.Placement) (volumes []volumeNodes) {
	position := map[string]int{}
	for _, p := range placements {
		i, seen := position[p.Handle]
		if !seen {
			i, position[p.Handle] = len(volumes), len(volumes)
			volumes = append(volumes, volumeNodes{handle: p.Handle})
		}
		volumes[i].nodes = append(volumes[i].nodes, p.Node)
	}
	return volumes
}

// decide reports whether that took in more nodes than it was given.
func (l *loop) decide(s *cluster.State, decision *plan.Planner, v volumeNodes) (spreads bool) {
	steps := decision.Around(v.handle, v.nodes...)
	// Those who wait for a node are told what that one waits for.
	if l.follow(s, steps) && !steps[0].MultiNode {
		steps = decision.Volume(v.handle, v.nodes...)
		l.follow(s, steps)
	}
	return len(steps) > len(v.nodes)
}

// decideMachines decides all the placements of these nodes.
func (l *loop) decideMachines(s *cluster.State, decision *plan.Planner, machines []string) {
	// A volume whose nodes are decided together has the rest of them left to the end, or the cost would be quadratic.
	rest := map[string][]string{}
	for some := range slices.Chunk(machines, machinesAtOnce) {
		var placements []mooring.Placement
		for _, node := range some {
			placements = append(slices.AppendSeq(placements, s.Placements(node)), s.Actual.Unrecorded(node)...)
		}
		for _, v := range byHandle(placements) {
			if nodes, spreads := rest[v.handle]; spreads {
				rest[v.handle] = append(nodes, v.nodes...)
			} else if l.decide(s, decision, v) {
				rest[v.handle] = nil
			}
		}
	}
	for handle, nodes := range rest {
		if len(nodes) > 0 {
			l.decide(s, decision, volumeNodes{handle, nodes})
		}
	}
}
