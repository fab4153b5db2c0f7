package fake

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	kubefake "k8s.io/client-go/kubernetes/fake"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	fakecoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1/fake"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	fakecorev1 "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	eventsv1 "k8s.io/client-go/kubernetes/typed/events/v1"
	fakeeventsv1 "k8s.io/client-go/kubernetes/typed/events/v1/fake"
	typedpolicyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	fakepolicyv1 "k8s.io/client-go/kubernetes/typed/policy/v1/fake"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	fakestoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/k8s-mooring/mooring/internal/pause"
)

// Request is one call to the API.
type Request struct {
	// Verb is get, list, watch, create, update, patch, delete or delete-collection.
	Verb string
	// Resource is a plural, such as "pods". Subresource is empty, or such as "status".
	Resource, Subresource string
	Name                  string
}

// IsWrite reports whether the request changes anything.
func (r Request) IsWrite() bool { return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch" }

// Link is the network between one client and the API. The zero value is perfect.
type Link struct {
	// Intercept runs around each request, which takes effect only if it calls serve.
	// It may sleep. An error returned after serve is a lost reply.
	Intercept func(r Request, serve func() error) error
	// WatchLag says how late the next event of a resource is. It must not block or use the API.
	WatchLag func(resource string) time.Duration
}

// Client is a kubernetes.Interface on an [API]. Like client-go's fake, it ignores contexts.
type Client struct {
	kubernetes.Interface
	api       *API
	link      Link
	cut       atomic.Bool
	reactors  []clienttesting.Reactor
	onWatches []clienttesting.WatchReactor
}

// Connect returns a client of its own link.
func (a *API) Connect(link Link) *Client {
	c := &Client{api: a, link: link}
	c.reactors = []clienttesting.Reactor{&clienttesting.SimpleReactor{Verb: "*", Resource: "*", Reaction: c.react}}
	c.onWatches = []clienttesting.WatchReactor{&clienttesting.SimpleWatchReactor{Resource: "*", Reaction: c.reactToWatch}}
	rest := kubefake.NewSimpleClientset()
	rest.ReactionChain, rest.WatchReactionChain = c.reactors, c.onWatches
	c.Interface = rest
	return c
}

// Relist ends the client's watches of a resource, such as "pods", and drops the events
// that they have not delivered. Its informers list again, and miss what came and went.
func (c *Client) Relist(resource string) {
	c.api.mu.Lock()
	defer c.api.mu.Unlock()
	for _, t := range c.api.tables {
		for w := range t.watchers {
			if w.client == c && t.resource.Resource == resource {
				w.expire()
			}
		}
	}
}

// SetCut cuts the client off from the API, or connects it again. Meanwhile its requests fail, and its watches stay open and silent.
func (c *Client) SetCut(cut bool) {
	c.cut.Store(cut)
	c.api.mu.Lock()
	defer c.api.mu.Unlock()
	for _, t := range c.api.tables {
		for w := range t.watchers {
			pause.Signal(w.wake)
		}
	}
}

// DialContext is [Cluster.DialContext]. On an API that has no Cluster, there is no route to anything.
func (c *Client) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if c.api.dial == nil {
		return nil, syscall.EHOSTUNREACH
	}
	return c.api.dial(ctx, network, address)
}

// IsWatchListSemanticsUnSupported tells client-go's informers to list, not to stream.
func (c *Client) IsWatchListSemanticsUnSupported() bool { return true }

// fake is new for each use of an API group. A shared one would keep a copy of every
// call, and hold its mutex while Intercept sleeps, which stops fake time.
func (c *Client) fake() *clienttesting.Fake {
	return &clienttesting.Fake{ReactionChain: c.reactors, WatchReactionChain: c.onWatches}
}

// CoreV1 implements kubernetes.Interface.
func (c *Client) CoreV1() corev1.CoreV1Interface { return &fakecorev1.FakeCoreV1{Fake: c.fake()} }

// StorageV1 implements kubernetes.Interface.
func (c *Client) StorageV1() storagev1.StorageV1Interface {
	return &fakestoragev1.FakeStorageV1{Fake: c.fake()}
}

// CoordinationV1 implements kubernetes.Interface.
func (c *Client) CoordinationV1() coordinationv1.CoordinationV1Interface {
	return &fakecoordinationv1.FakeCoordinationV1{Fake: c.fake()}
}

// EventsV1 implements kubernetes.Interface.
func (c *Client) EventsV1() eventsv1.EventsV1Interface {
	return &fakeeventsv1.FakeEventsV1{Fake: c.fake()}
}

// PolicyV1 implements kubernetes.Interface.
func (c *Client) PolicyV1() typedpolicyv1.PolicyV1Interface {
	return &fakepolicyv1.FakePolicyV1{Fake: c.fake()}
}

func (c *Client) intercept(action clienttesting.Action, serve func(*table) error) error {
	locked := func() error {
		if c.cut.Load() {
			return fmt.Errorf("fake: the client is cut off: %w", syscall.EHOSTUNREACH)
		}
		c.api.mu.Lock()
		defer c.api.mu.Unlock()
		return serve(c.api.table(action.GetResource().GroupResource()))
	}
	if c.link.Intercept == nil {
		return locked()
	}
	r := Request{Verb: action.GetVerb(), Resource: action.GetResource().Resource, Subresource: action.GetSubresource()}
	switch action := action.(type) {
	case clienttesting.CreateAction: // an update fits this too
		r.Name = action.GetObject().(object).GetName()
	case clienttesting.GetAction: // and so do a patch and a delete
		r.Name = action.GetName()
	}
	return c.link.Intercept(r, locked)
}

func (c *Client) react(action clienttesting.Action) (handled bool, reply runtime.Object, err error) {
	err = c.intercept(action, func(t *table) (err error) {
		reply, err = c.api.serve(t, action)
		return err
	})
	if err != nil || reply == nil {
		return true, nil, err
	}
	return true, reply.DeepCopyObject(), nil
}

func (c *Client) reactToWatch(action clienttesting.Action) (handled bool, w watch.Interface, err error) {
	wanted := action.(clienttesting.WatchAction).GetWatchRestrictions()
	err = c.intercept(action, func(t *table) error {
		s, err := t.selection(action.GetNamespace(), wanted.Labels, wanted.Fields)
		if err == nil {
			w, err = c.watch(t, s, wanted.ResourceVersion)
		}
		return err
	})
	if err != nil && w != nil {
		w.Stop()
		w = nil
	}
	return true, w, err
}
