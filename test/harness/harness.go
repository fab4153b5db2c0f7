// Package harness is what Mooring's own tests share. It works on the fake API and on a real one.
package harness

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

// H is a cluster in one test. Its methods fail the test.
type H struct {
	*fake.Cluster
	T testing.TB
	// Controller is the one last started, and Client its connection on the fake API.
	Controller *reconciler.Controller
	Client     *fake.Client
	// Link is for the Controllers that are started next.
	Link fake.Link
	// Lease is the nodes' Lease duration. Patience bounds Await.
	Lease, Patience time.Duration

	mu     sync.Mutex
	writes []fake.Request
}

// New returns a cluster with nodes n0 to n4 and the volume "data".
func New(t testing.TB, config fake.Config) *H {
	h := &H{Cluster: fake.ForTest(t, config), T: t, Lease: cmp.Or(config.LeaseDuration, 40*time.Second), Patience: 10 * time.Minute}
	if config.Server != nil {
		h.Patience = time.Minute
	}
	h.AddNodes("n0", "n1", "n2", "n3", "n4")
	h.AddVolume("data")
	return h
}

// Bubble runs a test on the fake API, in fake time.
func Bubble(t *testing.T, config fake.Config, test func(*H)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(New(t, config)) })
}

// NonFencing is the configuration of a cloud whose detach does not stop a writer.
func NonFencing() fake.Config {
	return fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{NonFencing: true})}
}

// Silent is a logger that a Config does not take for unset.
func Silent() klog.Logger {
	return textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard)))
}

// Bare hides all but the three required methods.
func Bare(backend mooring.Backend) mooring.Backend { return struct{ mooring.Backend }{backend} }

// Connect returns a client over h.Link, whose writes are counted.
func (h *H) Connect() kubernetes.Interface {
	if h.API() == nil {
		return h.Cluster
	}
	link := h.Link
	h.Client = h.API().Connect(fake.Link{WatchLag: link.WatchLag, Intercept: func(r fake.Request, serve func() error) error {
		if r.IsWrite() {
			h.mu.Lock()
			h.writes = append(h.writes, r)
			h.mu.Unlock()
		}
		if link.Intercept != nil {
			return link.Intercept(r, serve)
		}
		return serve()
	}})
	return h.Client
}

// LagWatches returns a function that sets how late these resources are watched, by clients that connect from now on.
func (h *H) LagWatches(resources ...string) (by func(time.Duration)) {
	var lag atomic.Int64
	h.Link.WatchLag = func(resource string) time.Duration {
		if slices.Contains(resources, resource) {
			return time.Duration(lag.Load())
		}
		return 0
	}
	return func(d time.Duration) { lag.Store(int64(d)) }
}

// Writes returns what the clients from Connect have sent.
func (h *H) Writes() []fake.Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.writes)
}

// Start runs a Controller, standalone unless the config says otherwise.
func (h *H) Start(config reconciler.Config) (stop func()) { return h.StartWith(h.Backend(), config) }

// StartWith is Start for another backend.
func (h *H) StartWith(backend mooring.Backend, config reconciler.Config) (stop func()) {
	h.T.Helper()
	config.Driver, config.Mode = cmp.Or(config.Driver, fake.Driver), cmp.Or(config.Mode, reconciler.Standalone)
	if config.Logger.GetSink() == nil {
		config.Logger = Silent()
	}
	controller, err := reconciler.New(h.Connect(), backend, config)
	h.Must(err)
	h.Controller = controller
	return h.Run(controller.Start)
}

// Running adds the pod "old" with "data" on n0, and waits for it to run.
func (h *H) Running() {
	h.T.Helper()
	h.AddPod("old", "n0", "data")
	h.AwaitRuns("old", "n0")
}

// Replace removes the pod "old" by force, and adds "new" on n1.
func (h *H) Replace() {
	h.ForceDeletePod("old")
	h.AddPod("new", "n1", "data")
}

// Lose partitions nodes, and waits until they are Ready=Unknown.
func (h *H) Lose(nodes ...string) {
	h.T.Helper()
	for _, node := range nodes {
		h.Partition(node)
	}
	for _, node := range nodes {
		h.AwaitUnknown(node)
	}
}

// Ctx is the test's context.
func (h *H) Ctx() context.Context { return h.T.Context() }

// Must fails the test on an error.
func (h *H) Must(err error) {
	h.T.Helper()
	if err != nil {
		h.T.Fatal(err)
	}
}

// Expect fails the test, with what was expected, unless ok.
func (h *H) Expect(ok bool, format string, args ...any) {
	h.T.Helper()
	if !ok {
		h.T.Fatalf("expected "+format, args...)
	}
}

// Await waits for cond, and returns how long that took.
func (h *H) Await(what string, cond func() bool) time.Duration {
	h.T.Helper()
	began := time.Now()
	if err := h.Cluster.Await(h.Patience, cond); err != nil {
		h.T.Fatalf("waiting until %s: %v", what, err)
	}
	return time.Since(began)
}

// Holds fails the test if cond is false at any look during the period.
func (h *H) Holds(period time.Duration, what string, cond func() bool) {
	h.T.Helper()
	if h.Cluster.Await(period, func() bool { return !cond() }) == nil {
		h.T.Fatalf("this stopped being true: %s", what)
	}
	h.Must(h.Err())
}

// Quiet fails the test if there is any write, attach or detach during the period.
func (h *H) Quiet(period time.Duration) {
	h.T.Helper()
	writes, calls := len(h.Writes()), len(h.Cloud().Calls())
	time.Sleep(period)
	if later, more := h.Writes()[writes:], h.Cloud().Calls()[calls:]; len(later)+len(more) > 0 {
		h.T.Fatalf("expected quiet, got writes %v and calls %v", later, more)
	}
}
