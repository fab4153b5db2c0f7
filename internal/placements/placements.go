// Package placements is a map from placements to values, in which a volume's or a node's are found without a scan.
package placements

import (
	"iter"
	"maps"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// Map is ready to use as its zero value.
type Map[V any] struct {
	byHandle      map[string]volume[V]
	handlesByNode index.Index[string, string]
}

// volume holds its first node itself, since nearly every volume is on just one.
type volume[V any] struct {
	node   string
	value  V
	others map[string]V
}

// Get returns the zero value for a placement that is not there.
func (m *Map[V]) Get(p mooring.Placement) V {
	v := m.byHandle[p.Handle]
	if v.node == p.Node {
		return v.value
	}
	return v.others[p.Node]
}

// Set adds a placement, or replaces its value.
func (m *Map[V]) Set(p mooring.Placement, value V) {
	if m.byHandle == nil {
		m.byHandle = map[string]volume[V]{}
	}
	v, known := m.byHandle[p.Handle]
	switch {
	case !known || v.node == p.Node:
		v.node, v.value = p.Node, value
	case v.others == nil:
		v.others = map[string]V{p.Node: value}
	default:
		v.others[p.Node] = value
	}
	m.byHandle[p.Handle] = v
	m.handlesByNode.Add(p.Node, p.Handle)
}

// Delete removes a placement, if it is there.
func (m *Map[V]) Delete(p mooring.Placement) {
	m.handlesByNode.Remove(p.Node, p.Handle)
	v := m.byHandle[p.Handle]
	if v.node != p.Node {
		delete(v.others, p.Node)
		return
	}
	for node, value := range v.others {
		delete(v.others, node)
		m.byHandle[p.Handle] = volume[V]{node, value, v.others}
		return
	}
	delete(m.byHandle, p.Handle)
}

// Of yields a volume's placements with their values.
func (m *Map[V]) Of(handle string) iter.Seq2[mooring.Placement, V] {
	return func(yield func(mooring.Placement, V) bool) {
		v, known := m.byHandle[handle]
		for node, value := range v.others {
			if !yield(mooring.Placement{Handle: handle, Node: node}, value) {
				return
			}
		}
		if known { // last, since deleting it moves one of the others
			yield(mooring.Placement{Handle: handle, Node: v.node}, v.value)
		}
	}
}

// NodesOf yields the nodes of a volume's placements.
func (m *Map[V]) NodesOf(handle string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for p := range m.Of(handle) {
			if !yield(p.Node) {
				return
			}
		}
	}
}

// On yields a node's placements, which must not change meanwhile.
func (m *Map[V]) On(node string) iter.Seq[mooring.Placement] {
	return func(yield func(mooring.Placement) bool) {
		for handle := range m.handlesByNode.Values(node) {
			if !yield(mooring.Placement{Handle: handle, Node: node}) {
				return
			}
		}
	}
}

// All yields every placement. The one that is being yielded may be deleted.
func (m *Map[V]) All() iter.Seq[mooring.Placement] {
	return func(yield func(mooring.Placement) bool) {
		for handle := range m.byHandle {
			for p := range m.Of(handle) {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// Handles yields the volumes that have a placement.
func (m *Map[V]) Handles() iter.Seq[string] { return maps.Keys(m.byHandle) }

// Nodes yields the nodes that have one.
func (m *Map[V]) Nodes() iter.Seq[string] { return m.handlesByNode.Keys() }

// HasHandle reports whether a volume has a placement.
func (m *Map[V]) HasHandle(handle string) bool {
	_, known := m.byHandle[handle]
	return known
}

// HasNode reports whether a node has one.
func (m *Map[V]) HasNode(node string) bool { return m.handlesByNode.Len(node) > 0 }
