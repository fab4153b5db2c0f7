// Package failover moves pods off a lost node, so that a StatefulSet survives a dead
// machine with nobody on call. It deletes pods, without regard to disruption budgets,
// so it runs only if started. A reconciler.Controller for the same driver must run too.
//
// When a node is Down or Unreachable, it taints the node and deletes the pods that use
// the driver's volumes and have a controller. It removes each from the API only once
// its volumes are confirmed detached. Unless the node is Down, it leaves alone any pod
// that could go on writing to a volume that a detach does not fence.
package failover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/liveness"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// OptOut keeps failover away from a pod that has it, with the value "false", as an annotation or a label.
const OptOut = "k8s-mooring.github.io/failover"

const (
	workers     = 16
	passTimeout = time.Minute
	firstRetry  = 200 * time.Millisecond
	lastRetry   = 30 * time.Second
)

// Config configures a [Controller]. Only Driver is required.
type Config struct {
	// Driver is the CSI driver's name, as its PVs spell it.
	Driver string
	// OnShutdown also deletes such pods, with their own grace period, as soon as their
	// node announces a graceful shutdown, while its kubelet can still unmount.
	OnShutdown bool

	// Logger defaults to the one in Start's context.
	Logger klog.Logger
	// Recorder receives Events. If it is nil they go straight to the API server.
	Recorder events.EventRecorder
	// Clock defaults to the real one, which testing/synctest also controls.
	Clock clock.WithTicker
}

// Controller fails over the pods of one driver. It watches only Nodes, and reads the rest
// when one is in trouble. It fits controller-runtime's manager.Runnable.
type Controller struct {
	client   kubernetes.Interface
	backend  mooring.Backend
	config   Config
	liveness *liveness.Monitor
	started  atomic.Bool
	queue    workqueue.TypedDelayingInterface[string]

	mu sync.Mutex
	// cases has the nodes that need looking after.
	cases map[string]*nodeCase
}

// signs is what on a Node calls for a look.
type signs struct {
	health                         mooring.NodeHealth
	created                        int64 // in Unix seconds
	shuttingDown, tainted          bool
	deadMounts, deleted, unmanaged bool
}

// nodeCase is the work on one Node object. Only signs and inUse are shared with the watch.
type nodeCase struct {
	signs signs
	inUse []v1.UniqueVolumeName

	failures int
	// movingSince is when a pod last began to move, or zero if none is on its way out.
	movingSince time.Time
	// liveAs is the health under which the node was last judged Live, since its Lease goes with the Node.
	liveAs  mooring.NodeHealth
	machine mooring.Machine
	pods    map[types.UID]*podCase
}

// New returns a Controller that has started nothing. The backend is asked only whether
// it fences, and whether machines run.
func New(client kubernetes.Interface, backend mooring.Backend, config Config) (*Controller, error) {
	if client == nil || backend == nil {
		return nil, errors.New("failover: the client and the backend must not be nil")
	}
	if err := keys.CheckDriver(config.Driver); err != nil {
		return nil, fmt.Errorf("failover: Config.Driver %w", err)
	}
	if config.Clock == nil {
		config.Clock = clock.RealClock{}
	}
	return &Controller{
		client: client, backend: backend, config: config,
		liveness: liveness.New(client, config.Clock).Watched(), cases: map[string]*nodeCase{},
	}, nil
}

// NeedLeaderElection tells a controller-runtime manager to start only the leader's Controller.
func (c *Controller) NeedLeaderElection() bool { return true }

// Start runs until ctx ends, and returns nil once all that it began has finished. It
// fails if it may not watch Nodes, or has been called before.
func (c *Controller) Start(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("failover: Start was called twice")
	}
	if c.config.Logger.GetSink() != nil {
		ctx = klog.NewContext(ctx, c.config.Logger)
	}
	ctx, stop := context.WithCancel(ctx)
	c.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Clock: c.config.Clock})
	nodes := feed.Nodes(c.client, "", feed.Sink[*v1.Node]{Lock: &c.mu, Trim: feed.TrimNode, Set: c.setNode, Delete: c.deleteNode})
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-nodes.Synced:
		case <-ctx.Done():
			return
		}
		c.liveness.Synced()
		for range workers {
			running.Go(func() { c.work(ctx) })
		}
	})
	err := nodes.Run(ctx)
	stop()
	c.queue.ShutDown()
	running.Wait()
	if err != nil {
		return fmt.Errorf("failover: cannot watch Nodes: %w", err)
	}
	return nil
}

func (c *Controller) setNode(node *v1.Node) {
	now := c.signsOf(node)
	c.liveness.SetNode(node)
	known := c.cases[node.Name]
	switch {
	case !now.health.Suspect() && !now.shuttingDown && !now.tainted:
		delete(c.cases, node.Name)
	case known == nil || known.signs.health.UID != node.UID:
		c.cases[node.Name] = &nodeCase{signs: now, inUse: node.Status.VolumesInUse}
		c.queue.Add(node.Name)
	case known.signs != now:
		known.signs, known.inUse = now, node.Status.VolumesInUse
		c.queue.Add(node.Name)
	}
}

// deleteNode goes on with a Node that was lost when it was deleted. Any other has vanished, and is left to Kubernetes.
func (c *Controller) deleteNode(key types.NamespacedName, final *v1.Node) {
	if final != nil {
		c.setNode(final)
	}
	c.liveness.DeleteNode(key.Name)
	if known := c.cases[key.Name]; known != nil && final != nil && known.signs.health.Suspect() {
		known.signs.deleted = true
		c.queue.Add(key.Name)
	} else {
		delete(c.cases, key.Name)
	}
}

func (c *Controller) work(ctx context.Context) {
	for name, done := c.queue.Get(); !done && ctx.Err() == nil; name, done = c.queue.Get() {
		c.mu.Lock()
		known := c.cases[name]
		var p *pass
		if known != nil {
			p = &pass{Controller: c, nodeCase: known, name: name, seen: known.signs, mounted: known.inUse, off: map[mooring.Machine]bool{}}
		}
		c.mu.Unlock()
		if p != nil {
			p.runAndRequeue(ctx)
		}
		c.queue.Done(name)
	}
}

func (p *pass) runAndRequeue(ctx context.Context) {
	passCtx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	again, err := p.run(passCtx)
	for _, e := range p.events {
		eventsink.Sink{Client: p.client, Recorder: p.config.Recorder}.Send(passCtx, e)
	}
	if p.failures++; err == nil {
		p.failures = 0
	} else if ctx.Err() == nil {
		again = pause.Backoff(p.failures, firstRetry, lastRetry)
		klog.FromContext(ctx).Error(err, "Cannot fail over, will retry", "node", p.name, "after", again)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if again > 0 {
		p.queue.AddAfter(p.name, again)
	} else if p.seen.deleted && p.cases[p.name] == p.nodeCase {
		delete(p.cases, p.name)
	}
}
