package feed

import (
	"context"
	"fmt"

	"k8s.io/client-go/tools/cache"
)

// Informer is the part of a shared informer that a borrower may use.
type Informer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(cache.ResourceEventHandlerRegistration) error
}

// Borrow returns a Feed from an informer that someone else runs. A relist reaches
// the Sink one object at a time, and Advanced is never called.
func Borrow[T Object](informer Informer, sink Sink[T]) Feed {
	synced := make(chan struct{})
	return Feed{Synced: synced, Run: func(ctx context.Context) error {
		h := &handler[T]{sink: sink, misfit: make(chan error, 1)}
		registration, err := informer.AddEventHandler(h)
		if err != nil {
			return err
		}
		defer h.close()
		defer func() { _ = informer.RemoveEventHandler(registration) }()
		// The registration's sync, unlike the informer's, means that this handler has seen everything.
		ready := registration.HasSyncedChecker().Done()
		for {
			select {
			case <-ready:
				if len(h.misfit) == 0 {
					close(synced)
				}
				ready = nil
			case err := <-h.misfit:
				return err
			case <-ctx.Done():
				return nil
			}
		}
	}}
}

type handler[T Object] struct {
	sink   Sink[T]
	misfit chan error
	closed bool // guarded by the Sink's lock
}

// close waits for a callback that is under way, and mutes any later one. RemoveEventHandler does
// neither, and not every informer's registration can say when its last callback has returned.
func (h *handler[T]) close() {
	h.locked(func() { h.closed = true })
}

func (h *handler[T]) locked(f func()) {
	h.sink.Lock.Lock()
	defer h.sink.Lock.Unlock()
	if !h.closed {
		f()
	}
}

func (h *handler[T]) OnAdd(object any, _ bool) { h.deliver(object, true) }
func (h *handler[T]) OnUpdate(_, object any)   { h.deliver(object, true) }

func (h *handler[T]) OnDelete(object any) {
	tombstone, unseen := object.(cache.DeletedFinalStateUnknown)
	if !unseen {
		h.deliver(object, false)
		return
	}
	if name, err := cache.ParseObjectName(tombstone.Key); err == nil {
		var final T
		h.locked(func() { h.sink.Delete(name.AsNamespacedName(), final) })
	}
}

func (h *handler[T]) deliver(delivered any, present bool) {
	object, ok := delivered.(T)
	if !ok {
		select {
		case h.misfit <- fmt.Errorf("the informer for %T delivers %T", object, delivered):
		default:
		}
		return
	}
	h.locked(func() {
		if present && h.sink.keeps(object) {
			h.sink.Set(object)
		} else {
			h.sink.Delete(Key(object), object)
		}
	})
}
