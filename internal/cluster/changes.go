package cluster

import (
	"slices"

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
	// Pods are the nodes where a pod with volumes has changed in any way.
	Pods []string
	// Volumes are the PVs whose finalizer may be due for release.
	Volumes []string
}

func (c *Changes) isEmpty() bool {
	return len(c.Placements)+len(c.Retries)+len(c.Machines)+len(c.Nodes)+len(c.CSINodes)+len(c.Pods)+len(c.Volumes) == 0
}

// Filter returns the part of the Changes that a subscriber reads, so that the rest does not wake it.
type Filter func(Changes) Changes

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

func (m *Model) publish(all Changes) {
	for _, sub := range m.subscribers {
		p, c := &sub.pending, sub.filter(all)
		if c.isEmpty() {
			continue
		}
		p.Placements, p.Retries = append(p.Placements, c.Placements...), append(p.Retries, c.Retries...)
		p.Machines, p.Nodes = append(p.Machines, c.Machines...), append(p.Nodes, c.Nodes...)
		p.CSINodes, p.Pods, p.Volumes = append(p.CSINodes, c.CSINodes...), append(p.Pods, c.Pods...), append(p.Volumes, c.Volumes...)
		pause.Signal(sub.Wake)
	}
}

// Distinct sorts names and drops the repeats.
func Distinct(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Compact(names)
}
