// Package feed delivers a resource's changes to a cache that keeps its own digest
// of them. It is a client-go reflector with no store of objects behind it.
package feed

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	pageSize   = 1000
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// Object is a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Client is the part of a typed client that lists and watches.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Sink receives a resource's changes. Every function but Keep and Trim runs under Lock,
// and a whole list is delivered without letting go of it.
type Sink[T Object] struct {
	Lock sync.Locker
	// Keep, if set, tells the objects that matter. The others count as deleted.
	Keep func(T) bool
	// Trim, if set, cuts down an object that must wait for the rest of a list.
	Trim func(T) T
	Set  func(T)
	// Delete gets the object's final state, which is nil if the deletion was not seen.
	Delete func(key types.NamespacedName, final T)
	// Advanced, if set, follows each event or list with the version that has been reached.
	Advanced func(resourceVersion string, listed bool)
}

// Feed connects one resource to a Sink.
type Feed struct {
	// Synced is closed once the Sink has had every object that existed at the start.
	Synced <-chan struct{}
	// Run delivers until its context ends. It fails only if it is refused before it has synced.
	Run func(context.Context) error
}

// New returns a Feed of the objects that match a field selector, which may be empty.
func New[T Object, L runtime.Object](client func() Client[L], fieldSelector string, sink Sink[T]) Feed {
	s := &store[T]{sink: sink, synced: make(chan struct{}), known: map[types.NamespacedName]struct{}{}}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return list(ctx, client(), fieldSelector, sink)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fieldSelector
			return client().Watch(ctx, options)
		},
	}
	return Feed{Synced: s.synced, Run: func(ctx context.Context) error { return s.run(ctx, source) }}
}

// List reads every object that keep accepts, a page at a time.
func List[T Object, L runtime.Object](ctx context.Context, client Client[L], keep func(T) bool) ([]T, error) {
	all, err := list(ctx, client, "", Sink[T]{Keep: keep})
	if err != nil {
		return nil, err
	}
	items := make([]T, len(all.Items))
	for i, item := range all.Items {
		items[i] = item.Object.(T)
	}
	return items, nil
}

// list ignores the version that a reflector asks for, because its first list may
// be arbitrarily old, and in an old list a running pod looks absent.
func list[T Object, L runtime.Object](ctx context.Context, client Client[L], fieldSelector string, sink Sink[T]) (*metav1.List, error) {
	all := &metav1.List{}
	options := metav1.ListOptions{FieldSelector: fieldSelector, Limit: pageSize}
	for {
		page, err := client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			if object := item.(T); sink.keeps(object) {
				if sink.Trim != nil {
					object = sink.Trim(object)
				}
				all.Items = append(all.Items, runtime.RawExtension{Object: object})
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		all.ResourceVersion = position.GetResourceVersion()
		if options.Continue = position.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}

func (s Sink[T]) keeps(object T) bool { return s.Keep == nil || s.Keep(object) }

// pagedLists keeps the reflector from streaming lists, which it would hold whole and untrimmed.
type pagedLists struct{}

func (pagedLists) IsWatchListSemanticsUnSupported() bool { return true }

func (s *store[T]) run(ctx context.Context, source *cache.ListWatch) error {
	var example T
	kind := fmt.Sprintf("%T", example)
	logger := klog.FromContext(ctx)
	reflector := cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, pagedLists{}), nil, s,
		cache.ReflectorOptions{
			Logger: &logger, Name: "mooring", TypeDescription: kind,
			Backoff: &wait.Backoff{Duration: firstRetry, Cap: lastRetry, Factor: 2, Jitter: 0.2, Steps: 10},
		})
	for failures := 1; ; failures++ {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if !s.hasSynced && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) {
			return err
		}
		if err != nil {
			logger.Error(err, "Cannot watch the cluster, will retry", "kind", kind)
		}
		if time.Since(began) > time.Minute {
			failures = 1
		}
		if pause.For(ctx, clock.RealClock{}, pause.Backoff(failures, firstRetry, lastRetry)) != nil {
			return nil
		}
	}
}
