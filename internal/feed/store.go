package feed

import (
	"hash/maphash"

	"k8s.io/apimachinery/pkg/types"
)

// store is a reflector's store that remembers only keys and versions. By those it finds the deletions
// that a relist hides, and lets go at once of the objects that a relist brings unchanged.
type store[T Object] struct {
	sink                  Sink[T]
	known                 map[types.NamespacedName]version
	synced                chan struct{}
	hasSynced, hasWatched bool

	// listing is held during a list, which a reflector does not wait for when its context ends.
	listing chan struct{}
	// lists counts the lists that have begun. changed has what the one under way has found so far.
	lists   uint32
	changed []T
	// unindexed belongs in known. The first list is indexed at its end, without the Sink's lock, in a map that need not grow.
	unindexed []keyedVersion
}

type keyedVersion struct {
	key types.NamespacedName
	version
}

type version struct {
	hash uint64
	// listedIn is the last list that had the object.
	listedIn uint32
}

var seed = maphash.MakeSeed()

func (s *store[T]) versionOf(object T) version {
	return version{hash: maphash.Comparable(seed, [2]string{string(object.GetUID()), object.GetResourceVersion()}), listedIn: s.lists}
}

// Key is an object's namespace and name.
func Key(object Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (s *store[T]) Add(object any) error    { return s.Update(object) }
func (s *store[T]) Update(object any) error { return s.deliver(object.(T), s.sink.keeps(object.(T))) }
func (s *store[T]) Delete(object any) error { return s.deliver(object.(T), false) }
func (s *store[T]) Resync() error           { return nil }

func (s *store[T]) deliver(object T, present bool) error {
	key := Key(object)
	_, known := s.known[key]
	if !present && !known {
		return nil
	}
	s.sink.Lock.Lock()
	defer s.sink.Lock.Unlock()
	if present {
		s.set(object)
	} else {
		delete(s.known, key)
		s.sink.Delete(key, object)
	}
	if s.sink.Advanced != nil {
		s.sink.Advanced(object.GetResourceVersion(), false)
	}
	return nil
}

func (s *store[T]) set(object T) {
	s.known[Key(object)] = s.versionOf(object)
	s.sink.Set(object)
}

func (s *store[T]) beginList() {
	s.index() // a first list that broke off has been delivered in part
	s.lists, s.changed = s.lists+1, nil
}

func (s *store[T]) index() {
	if len(s.known) == 0 {
		s.known = make(map[types.NamespacedName]version, len(s.unindexed))
	}
	for _, object := range s.unindexed {
		s.known[object.key] = object.version
	}
	s.unindexed = nil
}

// takePage holds a relist's changes back until it is whole, since half of one is a state that never was.
// Nothing acts on the first list before that, so it need not be held.
func (s *store[T]) takePage(page []T) {
	for _, object := range page {
		switch key, listed := Key(object), s.versionOf(object); {
		case !s.sink.keeps(object):
		case s.known[key].hash == listed.hash:
			s.known[key] = listed
		case !s.hasSynced:
			delete(s.known, key)
			s.changed, s.unindexed = append(s.changed, object), append(s.unindexed, keyedVersion{key, listed})
		case s.sink.Trim != nil:
			s.changed = append(s.changed, s.sink.Trim(object))
		default:
			s.changed = append(s.changed, object)
		}
	}
	if !s.hasSynced {
		s.sink.Lock.Lock()
		defer s.sink.Lock.Unlock()
		for _, object := range s.changed {
			s.sink.Set(object)
		}
		s.changed = nil
	}
}

// Replace ends a list, whose objects have come through takePage.
func (s *store[T]) Replace(_ []any, resourceVersion string) error {
	defer s.index()
	s.sink.Lock.Lock()
	defer s.sink.Lock.Unlock()
	for _, object := range s.changed {
		s.set(object)
	}
	s.changed = nil
	for key, known := range s.known {
		if known.listedIn != s.lists {
			var unseen T
			delete(s.known, key)
			s.sink.Delete(key, unseen)
		}
	}
	if s.sink.Advanced != nil {
		s.sink.Advanced(resourceVersion, true)
	}
	if !s.hasSynced {
		s.hasSynced = true
		close(s.synced)
	}
	return nil
}
