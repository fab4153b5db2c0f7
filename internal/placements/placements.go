// Package placements is a map from placements to values, in which a volume's or a node's are found without a scan.
package placements

import (
	"iter"
	"maps"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// Map has a V for each placement. It also has a set of D for each volume, placed or not: the descriptions of it.
// A decision needs both, and on a large cluster a second lookup would miss the processor's caches again.
// The zero value is ready to use.
type Map[V any, D comparable] struct {
	byHandle map[string]*volume[V, D]
	byNode   index.Index[string, *volume[V, D]]
}

// volume holds its first node itself, since nearly every volume is on just one.
type volume[V any, D comparable] struct {
	handle       string
	placed       bool
	node         string
	value        V
	others       map[string]V
	descriptions index.Set[D]
}

func (m *Map[V, D]) open(handle string) *volume[V, D] {
	v := m.byHandle[handle]
	if v == nil {
		if m.byHandle == nil {
			m.byHandle = map[string]*volume[V, D]{}
		}
		v = &volume[V, D]{handle: handle}
		m.byHandle[handle] = v
	}
	return v
}

func (m *Map[V, D]) dropIfEmpty(v *volume[V, D]) {
	if !v.placed && v.descriptions.Len() == 0 {
		delete(m.byHandle, v.handle)
	}
}

// Get returns the zero value for a placement that is not there.
func (m *Map[V, D]) Get(p mooring.Placement) (value V) {
	switch v := m.byHandle[p.Handle]; {
	case v == nil:
		return value
	case v.node == p.Node:
		return v.value
	default:
		return v.others[p.Node]
	}
}

// Set adds a placement, or replaces its value.
func (m *Map[V, D]) Set(p mooring.Placement, value V) {
	v := m.open(p.Handle)
	switch {
	case !v.placed || v.node == p.Node:
		v.placed, v.node, v.value = true, p.Node, value
	case v.others == nil:
		v.others = map[string]V{p.Node: value}
	default:
		v.others[p.Node] = value
	}
	m.byNode.Add(p.Node, v)
}

// Delete removes a placement, if it is there.
func (m *Map[V, D]) Delete(p mooring.Placement) {
	v := m.byHandle[p.Handle]
	if v == nil {
		return
	}
	if m.byNode.Remove(p.Node, v); v.node != p.Node {
		delete(v.others, p.Node)
		return
	}
	for v.node, v.value = range v.others {
		delete(v.others, v.node)
		return
	}
	*v = volume[V, D]{handle: v.handle, descriptions: v.descriptions}
	m.dropIfEmpty(v)
}

// Of yields a volume's placements with their values.
func (m *Map[V, D]) Of(handle string) iter.Seq2[mooring.Placement, V] {
	return func(yield func(mooring.Placement, V) bool) {
		v := m.byHandle[handle]
		if v == nil {
			return
		}
		for node, value := range v.others {
			if !yield(mooring.Placement{Handle: handle, Node: node}, value) {
				return
			}
		}
		if v.placed { // last, since deleting it moves one of the others
			yield(mooring.Placement{Handle: handle, Node: v.node}, v.value)
		}
	}
}

// NodesOf yields the nodes of a volume's placements.
func (m *Map[V, D]) NodesOf(handle string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for p := range m.Of(handle) {
			if !yield(p.Node) {
				return
			}
		}
	}
}

// On yields a node's placements, which must not change meanwhile.
func (m *Map[V, D]) On(node string) iter.Seq[mooring.Placement] {
	return func(yield func(mooring.Placement) bool) {
		for v := range m.byNode.Values(node) {
			if !yield(mooring.Placement{Handle: v.handle, Node: node}) {
				return
			}
		}
	}
}

// All yields every placement. The one that is being yielded may be deleted.
func (m *Map[V, D]) All() iter.Seq[mooring.Placement] {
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

// Handles yields the volumes that have a placement or a description.
func (m *Map[V, D]) Handles() iter.Seq[string] { return maps.Keys(m.byHandle) }

// Nodes yields the nodes that have a placement.
func (m *Map[V, D]) Nodes() iter.Seq[string] { return m.byNode.Keys() }

// HasHandle reports whether a volume has a placement or a description.
func (m *Map[V, D]) HasHandle(handle string) bool { return m.byHandle[handle] != nil }

// HasNode reports whether a node has a placement.
func (m *Map[V, D]) HasNode(node string) bool { return m.byNode.Len(node) > 0 }

// Describe adds a description of a volume.
func (m *Map[V, D]) Describe(handle string, description D) {
	m.open(handle).descriptions.Add(description)
}

// Undescribe removes one, if it is there.
func (m *Map[V, D]) Undescribe(handle string, description D) {
	if v := m.byHandle[handle]; v != nil {
		v.descriptions.Remove(description)
		m.dropIfEmpty(v)
	}
}

// Descriptions yields those of a volume, which must not change meanwhile.
func (m *Map[V, D]) Descriptions(handle string) iter.Seq[D] {
	return func(yield func(D) bool) {
		if v := m.byHandle[handle]; v != nil {
			v.descriptions.Values()(yield)
		}
	}
}
