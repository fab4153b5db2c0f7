package feed

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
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
		h.sink.Lock.Lock()
		defer h.sink.Lock.Unlock()
		var final T
		h.sink.Delete(types.NamespacedName{Namespace: name.Namespace, Name: name.Name}, final)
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
	h.sink.Lock.Lock()
	defer h.sink.Lock.Unlock()
	if present && h.sink.keeps(object) {
		h.sink.Set(object)
	} else {
		h.sink.Delete(Key(object), object)
	}
}
