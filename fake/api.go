package fake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/index"
)

// historySize is how many changes back a watch can resume.
const historySize = 1024

// API is a Kubernetes API server in memory. Unlike client-go's fake, it honours
// finalizers, resourceVersions, preconditions, status subresources, graceful pod
// deletion, evictions with disruption budgets, paging, label selectors, and field selectors on
// metadata and a pod's node and phase. A slow watcher loses nothing.
//
// It has no admission, defaulting, authorization, garbage collection or server-side apply.
type API struct {
	mu         sync.Mutex
	version    uint64
	tables     map[schema.GroupResource]*table
	remainders map[string]remainder
	observers  []func(before, after runtime.Object)
	// dial is its Cluster's, or nil.
	dial mooring.DialFunc
}

// table holds one resource. A stored object never changes, so it can be shared until it leaves the API.
type table struct {
	resource schema.GroupResource
	objects  map[types.NamespacedName]object
	byNode   index.Index[string, types.NamespacedName]
	watchers map[*watcher]struct{}
	history  []change
	// forgotten is the version of the last change that history has dropped.
	forgotten uint64
}

type object = feed.Object

// change has no before for a creation. For a deletion, after is the final state.
type change struct {
	version       uint64
	before, after object
	deleted       bool
}

// NewAPI returns an empty API server. It runs a goroutine only for each open watch.
func NewAPI() *API {
	return &API{version: 1, tables: map[schema.GroupResource]*table{}, remainders: map[string]remainder{}}
}

// Observe calls f on every later change, in order, before any client can see it.
// Before is nil for a creation, and after for a deletion. The API is locked meanwhile:
// f must not use it or its Cluster, or change the objects.
func (a *API) Observe(f func(before, after runtime.Object)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.observers = append(a.observers, f)
}

func (a *API) table(resource schema.GroupResource) *table {
	t := a.tables[resource]
	if t == nil {
		t = &table{resource: resource, objects: map[types.NamespacedName]object{}, watchers: map[*watcher]struct{}{}}
		a.tables[resource] = t
	}
	return t
}

func (t *table) get(key types.NamespacedName) (object, error) {
	if found := t.objects[key]; found != nil {
		return found, nil
	}
	return nil, apierrors.NewNotFound(t.resource, key.Name)
}

// commit takes ownership of after.
func (a *API) commit(t *table, before, after object, deleted bool) {
	a.version++
	after.SetResourceVersion(strconv.FormatUint(a.version, 10))
	key := feed.Key(after)
	if pod, isPod := before.(*v1.Pod); isPod {
		t.byNode.Remove(pod.Spec.NodeName, key)
	}
	if deleted {
		delete(t.objects, key)
	} else if t.objects[key] = after; t.resource == podResource {
		t.byNode.Add(after.(*v1.Pod).Spec.NodeName, key)
	}
	c := change{version: a.version, before: before, after: after, deleted: deleted}
	if t.history = append(t.history, c); len(t.history) > historySize {
		t.forgotten, t.history = t.history[0].version, t.history[1:]
	}
	for _, observe := range a.observers {
		if deleted {
			observe(before, nil)
		} else {
			observe(before, after)
		}
	}
	for w := range t.watchers {
		w.offer(c)
	}
}

// selection is the part of a resource that a list or a watch asks for.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (t *table) selection(namespace string, labelSelector labels.Selector, fieldSelector fields.Selector) (selection, error) {
	for _, term := range fieldSelector.Requirements() {
		ofPod := t.resource == podResource && (term.Field == fieldNodeName || term.Field == fieldPhase)
		if !ofPod && term.Field != fieldName && term.Field != fieldNamespace {
			return selection{}, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return selection{namespace: namespace, labels: labelSelector, fields: fieldSelector}, nil
}

func (s selection) has(o object) bool {
	return o != nil && (s.namespace == "" || s.namespace == o.GetNamespace()) &&
		s.labels.Matches(labels.Set(o.GetLabels())) && s.fields.Matches(fieldsOf{o})
}

const (
	fieldName      = "metadata.name"
	fieldNamespace = "metadata.namespace"
	fieldNodeName  = "spec.nodeName"
	fieldPhase     = "status.phase"
)

type fieldsOf struct{ object object }

func (f fieldsOf) Has(string) bool { return true }

func (f fieldsOf) Get(field string) string {
	switch field {
	case fieldName:
		return f.object.GetName()
	case fieldNamespace:
		return f.object.GetNamespace()
	case fieldNodeName:
		return f.object.(*v1.Pod).Spec.NodeName
	default:
		return string(f.object.(*v1.Pod).Status.Phase)
	}
}

func (t *table) matching(s selection) []object {
	keys := maps.Keys(t.objects)
	if node, pinned := s.fields.RequiresExactMatch(fieldNodeName); pinned {
		keys = t.byNode.Values(node)
	}
	// As on a real server, asking for one name costs no more than a get.
	if name, pinned := s.fields.RequiresExactMatch(fieldName); pinned {
		if key := (types.NamespacedName{Namespace: s.namespace, Name: name}); t.objects[key] != nil {
			keys = slices.Values([]types.NamespacedName{key})
		}
	}
	type match struct {
		types.NamespacedName
		object object
	}
	var matches []match
	for key := range keys {
		if o := t.objects[key]; s.has(o) {
			matches = append(matches, match{key, o})
		}
	}
	slices.SortFunc(matches, func(a, b match) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	found := make([]object, len(matches))
	for i := range matches {
		found[i] = matches[i].object
	}
	return found
}

// remainder is the rest of a paged list, as it was at the first page.
type remainder struct {
	objects []object
	version uint64
}

func (a *API) list(t *table, kind schema.GroupVersionKind, s selection, options metav1.ListOptions) (runtime.Object, error) {
	list, err := scheme.Scheme.New(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err != nil {
		return nil, fmt.Errorf("fake: %w", err)
	}
	found, resumed := a.remainders[options.Continue]
	if delete(a.remainders, options.Continue); options.Continue == "" {
		found = remainder{t.matching(s), a.version}
	} else if !resumed {
		return nil, apierrors.NewResourceExpired("the continue token has been used")
	}
	position := list.(metav1.ListInterface)
	position.SetResourceVersion(strconv.FormatUint(found.version, 10))
	if limit := int(options.Limit); limit > 0 && limit < len(found.objects) {
		position.SetContinue(rand.String(16))
		a.remainders[position.GetContinue()] = remainder{found.objects[limit:], found.version}
		found.objects = found.objects[:limit]
	}
	items := make([]runtime.Object, len(found.objects))
	for i, o := range found.objects {
		items[i] = o
	}
	return list, meta.SetList(list, items)
}
