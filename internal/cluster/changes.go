package cluster

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// Changes names what observations have touched. Each list may have repeats.
type Changes struct {
	// Placements need deciding again.
	Placements []mooring.Placement
	// Retries do too, and a call that has failed for them may now work.
	Retries []mooring.Placement
	// Machines are the nodes whose machine or verdict has changed, which bears on all their placements.
	Machines []string
	// Nodes are those whose Node object has changed in any way.
	Nodes []string
	// CSINodes are the nodes whose volume limit may have risen.
	CSINodes []string
	// Pods are those with volumes that have changed in any way.
	Pods []Pod
	// Volumes are the PVs whose finalizer may be due for release.
	Volumes []string
}

// Pod identifies a pod on a node.
type Pod struct {
	Node string
	UID  types.UID
}

// Filter says which fields of the Changes a subscriber reads, so that the rest do not wake it.
type Filter struct{ Placements, Retries, Machines, Nodes, CSINodes, Pods, Volumes bool }

// Subscription gathers Changes for one reader.
type Subscription struct {
	model   *Model
	filter  Filter
	pending Changes
	// Wake has a signal whenever there may be something to Take.
	Wake chan struct{}
}

// Subscribe returns a Subscription whose first Changes name everything that there is. Close it when done.
func (m *Model) Subscribe(filter Filter) *Subscription {
	sub := &Subscription{model: m, filter: filter, Wake: make(chan struct{}, 1)}
	m.Read(func(s *State) {
		m.subscribers = append(m.subscribers, sub)
		sub.pending.Machines = slices.Collect(s.Actual.Machines().Names())
		for name := range s.Releasable {
			sub.pending.Volumes = append(sub.pending.Volumes, name)
		}
	})
	pause.Signal(sub.Wake)
	return sub
}

// Take calls f, as Read does, with what has changed since the last call.
func (sub *Subscription) Take(f func(*State, Changes)) {
	sub.model.Read(func(s *State) {
		taken := sub.pending
		sub.pending = Changes{}
		f(s, taken)
	})
}

// Close ends the Subscription.
func (sub *Subscription) Close() {
	m := sub.model
	m.Read(func(*State) {
		m.subscribers = slices.DeleteFunc(m.subscribers, func(other *Subscription) bool { return other == sub })
	})
}

// Publish tells the subscribers of something that is not in the caches, such as a write that has begun to fail.
func (m *Model) Publish(c Changes) { m.Read(func(*State) { m.publish(c) }) }

func (m *Model) publish(c Changes) {
	for _, sub := range m.subscribers {
		p, reads := &sub.pending, sub.filter
		added := add(&p.Placements, c.Placements, reads.Placements) + add(&p.Retries, c.Retries, reads.Retries) +
			add(&p.Machines, c.Machines, reads.Machines) + add(&p.Nodes, c.Nodes, reads.Nodes) + add(&p.CSINodes, c.CSINodes, reads.CSINodes) +
			add(&p.Pods, c.Pods, reads.Pods) + add(&p.Volumes, c.Volumes, reads.Volumes)
		if added > 0 {
			pause.Signal(sub.Wake)
		}
	}
}

func add[T comparable](pending *[]T, changed []T, wanted bool) int {
	if !wanted || len(changed) == 0 {
		return 0
	}
	*pending = append(*pending, changed...)
	return len(changed)
}

// Distinct sorts names and drops the repeats.
func Distinct(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Compact(names)
}
