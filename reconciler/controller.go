package reconciler

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/flight"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/liveness"
)

const (
	pulseInterval = 10 * time.Second
	pulseTimeout  = 2 * time.Minute
)

// Controller attaches and detaches the volumes of one driver. Run one at a time per
// driver, under leader election. It fits controller-runtime's manager.Runnable.
type Controller struct {
	client    kubernetes.Interface
	backend   mooring.Backend
	config    Config
	policy    Policy
	finalizer string
	liveness  *liveness.Monitor

	watchOnce sync.Once
	watching  *watching
	started   atomic.Bool
	// pulse is when the timer loop last got the lock. It is nil unless that loop runs.
	pulse       atomic.Pointer[time.Time]
	inspections flight.Group[inspection, findings]

	// mu guards all below. Only watches change the caches' objects: after a write, a
	// worker waits for its watch to catch up, so there is one history to reason about.
	mu      sync.Mutex
	desired *desiredstate.Cache
	actual  *actualstate.Cache
	// recordVersion is how far the VolumeAttachment watch has come.
	recordVersion string
	// awaiting wakes workers. A key with no handle stands for the Node.
	awaiting index.Index[mooring.Placement, chan struct{}]
	tracked  map[mooring.Placement]*progress
	// quietUntil holds back work on a record that another leader may be acting on.
	quietUntil map[mooring.Placement]time.Time
	// releasable has the PVs whose external-attacher finalizer may go once no record names them.
	releasable map[string]struct{}
	// term is nil unless Start is running with full caches. Nothing is written without it.
	*term
}

// term is the state that exists only while the Controller acts.
type term struct {
	ctx     context.Context
	logger  klog.Logger
	workers sync.WaitGroup

	scheduler *scheduler
	// timers replans a placement. A key with no handle stands for the Node's status.
	timers     workqueue.TypedDelayingInterface[mooring.Placement]
	machines   workqueue.TypedInterface[mooring.Machine]
	volumes    workqueue.TypedRateLimitingInterface[string]
	nodeSyncs  map[string]*nodeSync
	repairs    map[string]repairs
	nodeWrites chan struct{}
	full       index.Index[string, mooring.Placement]
	listSoon   chan struct{}
	outbox     *outbox
	// changedRecords await the end of the event or list that brought them.
	changedRecords []mooring.Placement
}

// New returns a Controller that has started nothing. Its error names each bad field of config.
//
// Give it a client that speaks protobuf and has no client-side rate limit (QPS -1). A
// bare rest.Config allows five requests a second; the Controller bounds its own.
func New(client kubernetes.Interface, backend mooring.Backend, config Config) (*Controller, error) {
	config, err := config.withDefaults()
	if client == nil {
		err = errors.Join(errors.New("reconciler: the client is nil"), err)
	}
	if backend == nil {
		err = errors.Join(errors.New("reconciler: the backend is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	translator, _ := backend.(mooring.Translator)
	c := &Controller{
		client: client, backend: backend, config: config,
		policy: Policy{
			Driver: config.Driver, Mode: config.Mode,
			DetachFences: backend.DetachFences, ForceDetachAfter: config.ForceDetachAfter,
		},
		finalizer:  keys.Finalizer(config.Driver),
		liveness:   liveness.New(client, config.Clock).Watched(),
		watching:   &watching{synced: make(chan struct{}), stopped: make(chan struct{})},
		desired:    desiredstate.New(config.Driver, translator),
		actual:     actualstate.New(config.Driver, translator),
		tracked:    map[mooring.Placement]*progress{},
		quietUntil: map[mooring.Placement]time.Time{},
		releasable: map[string]struct{}{},
	}
	config.Metrics.Observe(c.stats)
	return c, nil
}

// Start fills the caches, then attaches and detaches until ctx ends. It returns nil
// once every call and goroutine that it began has finished. It fails if it may not
// read the cluster, or has been called before.
func (c *Controller) Start(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("reconciler: Start was called twice")
	}
	ctx, stop := context.WithCancel(c.withLogger(ctx))
	defer stop()
	if c.watch(ctx) {
		defer func() { stop(); <-c.watching.stopped }()
	}
	if synced, err := c.watching.wait(ctx); !synced {
		return err
	}
	t := c.beginTerm(ctx)
	var err error
	select {
	case <-ctx.Done():
	case <-c.watching.stopped:
		err = c.watching.err
	}
	stop()
	t.timers.ShutDown()
	t.machines.ShutDown()
	t.volumes.ShutDown()
	c.mu.Lock() // whoever holds the lock has now either started its goroutine or seen ctx end
	t.logger.Info("Stopping")
	c.mu.Unlock()
	t.workers.Wait()
	return err
}

// Warmup fills the caches of a standby, so that it acts the moment Start is called.
// It writes nothing. It returns when they are full, and they are kept current until
// ctx ends, which also ends Start. A controller-runtime manager calls it by itself.
func (c *Controller) Warmup(ctx context.Context) error {
	c.watch(c.withLogger(ctx))
	_, err := c.watching.wait(ctx)
	return err
}

func (c *Controller) withLogger(ctx context.Context) context.Context {
	logger := c.config.Logger
	if logger.GetSink() == nil {
		logger = klog.FromContext(ctx)
	}
	return klog.NewContext(ctx, logger.WithValues("driver", c.config.Driver))
}

func (c *Controller) beginTerm(ctx context.Context) *term {
	clk := c.config.Clock
	t := &term{
		ctx: ctx, logger: klog.FromContext(ctx),
		scheduler: newScheduler(c.config.MaxCalls, c.config.MaxCallsPerNode),
		timers:    workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[mooring.Placement]{Clock: clk}),
		machines:  workqueue.NewTyped[mooring.Machine](),
		volumes: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](c.config.RetryInitial, c.config.RetryMax),
			workqueue.TypedRateLimitingQueueConfig[string]{Clock: clk}),
		nodeSyncs:  map[string]*nodeSync{},
		repairs:    map[string]repairs{},
		nodeWrites: make(chan struct{}, maxNodeWrites),
		listSoon:   make(chan struct{}, 1),
		outbox:     &outbox{},
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.term = t
	c.actual.Sweep(clk.Now())
	t.logger.Info("Caches are full, starting", "mode", c.config.Mode)
	t.workers.Go(c.runTimers)
	t.workers.Go(c.runDriftCheck)
	t.workers.Go(c.runVolumeReleases)
	c.startMachineChecks()
	for name := range c.releasable {
		t.volumes.Add(name)
	}
	c.replan(slices.Collect(c.actual.Placements()))
	c.replan(slices.DeleteFunc(slices.Collect(c.desired.Placements()), func(p mooring.Placement) bool { return c.actual.Attachment(p) != nil }))
	for node := range c.actual.NodeNames() {
		c.checkNodeStatus(node)
	}
	return t
}

// acting reports whether new work may start. The caller holds the lock.
func (c *Controller) acting() bool { return c.term != nil && c.ctx.Err() == nil }

func (c *Controller) runTimers() {
	defer c.pulse.Store(nil)
	var heartbeat mooring.Placement
	c.timers.Add(heartbeat)
	for {
		p, done := c.timers.Get()
		if done {
			return
		}
		c.mu.Lock()
		switch {
		case p == heartbeat:
			c.pulse.Store(new(c.config.Clock.Now()))
			c.timers.AddAfter(heartbeat, pulseInterval)
		case p.Handle == "":
			c.checkNodeStatus(p.Node)
		default:
			c.replan([]mooring.Placement{p})
		}
		c.mu.Unlock()
		c.timers.Done(p)
	}
}

// NeedLeaderElection tells a controller-runtime manager to start only the leader's Controller.
func (c *Controller) NeedLeaderElection() bool { return true }

// Ready is a readiness check. It passes once Start or Warmup has filled the caches.
func (c *Controller) Ready(*http.Request) error {
	select {
	case <-c.watching.synced:
		return nil
	default:
		return errors.New("the caches are not full yet")
	}
}

// Healthy is a liveness check. It fails only if the Controller runs and has stopped
// making decisions. It passes on a standby, and while the backend or the API server is down.
func (c *Controller) Healthy(*http.Request) error {
	if last := c.pulse.Load(); last != nil && c.config.Clock.Since(*last) > pulseTimeout {
		return errors.New("no decision has been possible since " + last.Format(time.RFC3339))
	}
	return nil
}
