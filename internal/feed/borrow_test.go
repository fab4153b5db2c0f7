package feed_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/feed"
)

// straggling keeps its handler, as an informer does whose last callback is still to come.
type straggling struct {
	feed.Informer
	handler cache.ResourceEventHandler
}

func (s *straggling) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	s.handler = handler
	return s.Informer.AddEventHandler(handler)
}

func TestNoCallbackOfABorrowedInformerOutlivesRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		informer := &straggling{Informer: informers.NewSharedInformerFactory(fake.NewAPI().Connect(fake.Link{}), 0).Core().V1().Nodes().Informer()}
		var delivered int
		f := feed.Borrow(informer, feed.Sink[*v1.Node]{Lock: &sync.Mutex{}, Set: func(*v1.Node) { delivered++ }})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = f.Run(ctx) })
		synctest.Wait()
		informer.handler.OnAdd(&v1.Node{Name: "before"}, false)
		cancel()
		running.Wait()
		if informer.handler.OnAdd(&v1.Node{Name: "after"}, false); delivered != 1 {
			t.Errorf("%d were delivered", delivered)
		}
	})
}
