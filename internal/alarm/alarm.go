// Package alarm keeps one deadline for each key. It has no clock and runs no goroutine,
// so the caches can use it, which they cannot client-go's delaying queue.
package alarm

import (
	"container/heap"
	"iter"
	"time"
)

// Set is a set of keys, each with a deadline. The zero value is ready to use.
type Set[K comparable] struct {
	byKey map[K]*entry[K]
	order order[K]
}

type entry[K comparable] struct {
	key   K
	at    time.Time
	index int
}

// Put replaces the key's deadline. The zero time removes it.
func (s *Set[K]) Put(key K, at time.Time) {
	e := s.byKey[key]
	switch {
	case e == nil && at.IsZero():
	case e == nil:
		if s.byKey == nil {
			s.byKey = map[K]*entry[K]{}
		}
		s.byKey[key] = &entry[K]{key: key, at: at}
		heap.Push(&s.order, s.byKey[key])
	case at.IsZero():
		heap.Remove(&s.order, e.index)
		delete(s.byKey, key)
	default:
		e.at = at
		heap.Fix(&s.order, e.index)
	}
}

// Next is the earliest deadline, or the zero time if there is none.
func (s *Set[K]) Next() time.Time {
	if len(s.order) == 0 {
		return time.Time{}
	}
	return s.order[0].at
}

// Due removes and yields, in order, the keys whose deadline has come. Put may be called meanwhile.
func (s *Set[K]) Due(now time.Time) iter.Seq2[K, time.Time] {
	return func(yield func(K, time.Time) bool) {
		for len(s.order) > 0 && !s.order[0].at.After(now) {
			e := s.order[0]
			if s.Put(e.key, time.Time{}); !yield(e.key, e.at) {
				return
			}
		}
	}
}

// Sooner returns the earlier of two deadlines, where the zero time means never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Later returns the later of two moments.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// order implements heap.Interface.
type order[K comparable] []*entry[K]

func (o order[K]) Len() int           { return len(o) }
func (o order[K]) Less(i, j int) bool { return o[i].at.Before(o[j].at) }

func (o order[K]) Swap(i, j int) {
	o[i], o[j] = o[j], o[i]
	o[i].index, o[j].index = i, j
}

func (o *order[K]) Push(x any) {
	e := x.(*entry[K])
	e.index, *o = len(*o), append(*o, e)
}

func (o *order[K]) Pop() any {
	last := (*o)[len(*o)-1]
	(*o)[len(*o)-1], *o = nil, (*o)[:len(*o)-1]
	return last
}
