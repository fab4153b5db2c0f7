package feed

import (
	"k8s.io/apimachinery/pkg/types"
)

// store is a reflector's store that remembers only keys, to find the deletions that a relist hides.
type store[T Object] struct {
	sink      Sink[T]
	known     map[types.NamespacedName]struct{}
	synced    chan struct{}
	hasSynced bool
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
		s.known[key] = struct{}{}
		s.sink.Set(object)
	} else {
		delete(s.known, key)
		s.sink.Delete(key, object)
	}
	if s.sink.Advanced != nil {
		s.sink.Advanced(object.GetResourceVersion(), false)
	}
	return nil
}

func (s *store[T]) Replace(objects []any, resourceVersion string) error {
	s.sink.Lock.Lock()
	defer s.sink.Lock.Unlock()
	missing := s.known
	s.known = make(map[types.NamespacedName]struct{}, len(objects))
	for _, object := range objects {
		key := Key(object.(T))
		delete(missing, key)
		s.known[key] = struct{}{}
		s.sink.Set(object.(T))
	}
	for key := range missing {
		var unseen T
		s.sink.Delete(key, unseen)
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
