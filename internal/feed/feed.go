// Package feed delivers a resource's changes to a cache that keeps its own digest
// of them. It is a client-go reflector with no store of objects behind it.
package feed

import (
	"context"
	"fmt"
	"slices"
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
	pageSize   = 500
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

// Sink receives a resource's changes. Every function but Keep and Trim runs under Lock.
// The first list arrives a page at a time. A later one arrives without letting go of Lock.
type Sink[T Object] struct {
	Lock sync.Locker
	// Keep, if set, tells the objects that matter. The others count as deleted.
	Keep func(T) bool
	// Trim, if set, cuts down an object that must wait for the rest of a list.
	Trim func(T) T
	// An object of the first list is part of its page, so a Set that keeps it keeps the whole page.
	Set func(T)
	// Delete gets the object's final state, which is nil if the deletion was not seen.
	Delete func(key types.NamespacedName, final T)
	// Advanced, if set, follows each event or list with the version that has been reached.
	Advanced func(resourceVersion string, listed bool)
}

// Feed connects one resource to a Sink.
type Feed struct {
	// Synced is closed once the Sink has had every object that existed at the start.
	Synced <-chan struct{}
	// Run delivers until its context ends. It fails only if it is refused before it has once watched.
	Run func(context.Context) error
}

// New returns a Feed of the objects that match a field selector, which may be empty.
func New[T Object, L runtime.Object](client func() Client[L], fieldSelector string, sink Sink[T]) Feed {
	s := &store[T]{sink: sink, synced: make(chan struct{}), listing: make(chan struct{}, 1)}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			s.listing <- struct{}{}
			defer func() { <-s.listing }()
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			s.beginList()
			each := meta.EachListItemWithAlloc
			if !s.hasSynced { // the first list holds nothing back
				each = meta.EachListItem
			}
			reached, err := pages(ctx, client(), fieldSelector, each, s.takePage)
			return &metav1.List{ResourceVersion: reached}, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fieldSelector
			w, err := client().Watch(ctx, options)
			s.hasWatched = s.hasWatched || err == nil
			return w, err
		},
	}
	return Feed{Synced: s.synced, Run: func(ctx context.Context) error { return s.run(ctx, source) }}
}

// List reads every object that keep accepts, a page at a time. A nil keep accepts all.
func List[T Object, L runtime.Object](ctx context.Context, client Client[L], keep func(T) bool) (all []T, _ error) {
	_, err := pages(ctx, client, "", meta.EachListItemWithAlloc, func(page []T) {
		all = append(all, slices.DeleteFunc(page, func(o T) bool { return keep != nil && !keep(o) })...)
	})
	return all, err
}

// eachItem is meta.EachListItem, or else its copying form, so that an item which is kept does not keep its whole page.
type eachItem func(list runtime.Object, visit func(runtime.Object) error) error

// pages ignores the version that a reflector asks for, because its first list may
// be arbitrarily old, and in an old list a running pod looks absent.
func pages[T Object, L runtime.Object](ctx context.Context, client Client[L], fieldSelector string, each eachItem, take func([]T)) (resourceVersion string, _ error) {
	for options := (metav1.ListOptions{FieldSelector: fieldSelector, Limit: pageSize}); ; {
		page, err := client.List(ctx, options)
		if err != nil {
			return "", err
		}
		var items []T
		if err := each(page, func(item runtime.Object) error { items = append(items, item.(T)); return nil }); err != nil {
			return "", err
		}
		take(items)
		position, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if options.Continue = position.GetContinue(); options.Continue == "" {
			return position.GetResourceVersion(), nil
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
			s.listing <- struct{}{}
			<-s.listing
			return nil
		}
		if !s.hasWatched && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) {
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
