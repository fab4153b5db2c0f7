package survey

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/k8s-mooring/mooring/internal/apierr"
)

const (
	readsAtOnce = 16
	// Beyond this many objects, one list of them all is quicker than a request for each.
	listAbove = 200
)

// Lister is a typed client of one resource.
type Lister[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
}

// List lets the API server answer from memory, which on a large cluster takes a fraction of the time.
func List[T runtime.Object, L runtime.Object](ctx context.Context, client Lister[L], fieldSelector string) (all []T, _ error) {
	list, err := client.List(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: fieldSelector})
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		all = append(all, item.(T))
		return nil
	})
	return all, err
}

// Together runs reads side by side, and returns the first error.
func Together(reads ...func() error) error {
	var group errgroup.Group
	group.SetLimit(readsAtOnce)
	for _, read := range reads {
		group.Go(read)
	}
	return group.Wait()
}

// source is a resource that can be read one object at a time, or whole.
type source[K comparable, T any] struct {
	get  func(K) (*T, error)
	list func() ([]*T, error)
	key  func(*T) K
}

// fill reads the objects that known lacks into it, with nil for those that do not exist. It returns those that do.
func (s source[K, T]) fill(known map[K]*T, keys []K) ([]*T, error) {
	var missing []K
	for _, key := range keys {
		if _, read := known[key]; !read {
			known[key], missing = nil, append(missing, key)
		}
	}
	found, err := s.read(missing)
	for _, object := range found {
		known[s.key(object)] = object
	}
	return found, err
}

func (s source[K, T]) read(keys []K) ([]*T, error) {
	if len(keys) > listAbove {
		wanted := make(map[K]bool, len(keys))
		for _, key := range keys {
			wanted[key] = true
		}
		// A role may allow only get.
		if all, err := s.list(); !apierrors.IsForbidden(err) {
			return slices.DeleteFunc(all, func(object *T) bool { return !wanted[s.key(object)] }), err
		}
	}
	found, reads := make([]*T, len(keys)), make([]func() error, len(keys))
	for i, key := range keys {
		reads[i] = func() (err error) {
			found[i], err = apierr.Optional(s.get(key))
			return err
		}
	}
	err := Together(reads...)
	return slices.DeleteFunc(found, func(object *T) bool { return object == nil }), err
}
