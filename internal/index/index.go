// Package index has a set, and a map from keys to sets. Both are lean for the common set of one.
package index

import (
	"iter"
	"maps"
)

// Index maps each key to a set of values. The zero value is ready to use.
type Index[K, V comparable] struct {
	sets map[K]Set[V]
}

// Add puts value in key's set.
func (x *Index[K, V]) Add(key K, value V) {
	if x.sets == nil {
		x.sets = map[K]Set[V]{}
	}
	s := x.sets[key]
	s.Add(value)
	x.sets[key] = s
}

// Remove takes value out of key's set.
func (x *Index[K, V]) Remove(key K, value V) {
	s := x.sets[key]
	if s.Remove(value); s.Len() == 0 {
		delete(x.sets, key)
	} else {
		x.sets[key] = s
	}
}

// Clear empties key's set.
func (x *Index[K, V]) Clear(key K) { delete(x.sets, key) }

// Len is the size of key's set.
func (x *Index[K, V]) Len(key K) int {
	s := x.sets[key]
	return s.Len()
}

// Values yields key's set, in no order. The set must not change meanwhile.
func (x *Index[K, V]) Values(key K) iter.Seq[V] {
	return func(yield func(V) bool) {
		s := x.sets[key]
		s.each(yield)
	}
}

// Keys yields every key whose set is not empty.
func (x *Index[K, V]) Keys() iter.Seq[K] { return maps.Keys(x.sets) }
