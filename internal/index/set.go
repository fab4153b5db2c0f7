package index

import "iter"

// Set is lean when it has one value, as most do. The zero value is empty and ready to use.
type Set[V comparable] struct {
	first    V
	rest     map[V]struct{}
	hasFirst bool
}

// Add puts a value in the set.
func (s *Set[V]) Add(value V) {
	switch {
	case !s.hasFirst:
		s.first, s.hasFirst = value, true
	case s.first == value:
	case s.rest == nil:
		s.rest = map[V]struct{}{value: {}}
	default:
		s.rest[value] = struct{}{}
	}
}

// Remove takes a value out of the set, if it is there.
func (s *Set[V]) Remove(value V) {
	if s.first != value {
		delete(s.rest, value)
		return
	}
	for next := range s.rest {
		delete(s.rest, next)
		s.first = next
		return
	}
	*s = Set[V]{}
}

// Len is the number of values.
func (s *Set[V]) Len() int {
	if !s.hasFirst {
		return 0
	}
	return 1 + len(s.rest)
}

// Values yields the values, in no order. The set must not change meanwhile.
func (s *Set[V]) Values() iter.Seq[V] { return s.each }

func (s *Set[V]) each(yield func(V) bool) {
	if !s.hasFirst || !yield(s.first) {
		return
	}
	for value := range s.rest {
		if !yield(value) {
			return
		}
	}
}
