// Package index is a map from keys to sets, lean for the common set of one.
package index

import "iter"

// Index maps each key to a set of values. The zero value is ready to use.
type Index[K, V comparable] struct {
	sets map[K]set[V]
}

type set[V comparable] struct {
	first V
	rest  map[V]struct{}
}

// Add puts value in key's set.
func (x *Index[K, V]) Add(key K, value V) {
	s, ok := x.sets[key]
	switch {
	case !ok:
		if x.sets == nil {
			x.sets = map[K]set[V]{}
		}
		x.sets[key] = set[V]{first: value}
	case s.first == value:
	case s.rest == nil:
		s.rest = map[V]struct{}{value: {}}
		x.sets[key] = s
	default:
		s.rest[value] = struct{}{}
	}
}

// Remove takes value out of key's set.
func (x *Index[K, V]) Remove(key K, value V) {
	s, ok := x.sets[key]
	if !ok {
		return
	}
	if s.first != value {
		delete(s.rest, value)
		return
	}
	for next := range s.rest {
		delete(s.rest, next)
		x.sets[key] = set[V]{first: next, rest: s.rest}
		return
	}
	delete(x.sets, key)
}

// Clear empties key's set.
func (x *Index[K, V]) Clear(key K) { delete(x.sets, key) }

// First returns some value of key's set, or false if that is empty.
func (x *Index[K, V]) First(key K) (V, bool) {
	s, ok := x.sets[key]
	return s.first, ok
}

// Len is the size of key's set.
func (x *Index[K, V]) Len(key K) int {
	if s, ok := x.sets[key]; ok {
		return 1 + len(s.rest)
	}
	return 0
}

// Values yields key's set, in no order. The set must not change meanwhile.
func (x *Index[K, V]) Values(key K) iter.Seq[V] {
	return func(yield func(V) bool) {
		s, ok := x.sets[key]
		if !ok || !yield(s.first) {
			return
		}
		for value := range s.rest {
			if !yield(value) {
				return
			}
		}
	}
}

// Keys yields every key whose set is not empty.
func (x *Index[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		for key := range x.sets {
			if !yield(key) {
				return
			}
		}
	}
}
