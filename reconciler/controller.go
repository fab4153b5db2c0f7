package reconciler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/examine"
	"github.com/k8s-mooring/mooring/internal/logging"
	"github.com/k8s-mooring/mooring/internal/meter"
	"github.com/k8s-mooring/mooring/internal/pvfinalizer"
	"github.com/k8s-mooring/mooring/internal/taint"
)

const (
	pulseInterval = 10 * time.Second
	pulseTimeout  = 2 * time.Minute
)

// Controller attaches and detaches the volumes of one driver. Run one at a time per
// driver, under leader election. It fits controller-runtime's manager.Runnable.
type Controller struct {
	config   Config
	model    *cluster.Model
	meter    meter.Meter
	metrics  measurements
	examiner *examine.Examiner

	started atomic.Bool
	// loop is nil unless Start is running with full caches. Nothing is written without it.
	loop atomic.Pointer[loop]
	// pulse is when that last turned.
	pulse atomic.Pointer[time.Time]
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
	borrowed := config.Informers
	c := &Controller{
		config: config, metrics: measurements{config.Metrics},
		meter: meter.Meter{Clock: config.Clock, Timeout: config.CallTimeout, Observe: config.Metrics.Operation},
		model: cluster.New(client, backend, Policy{Driver: config.Driver, Mode: config.Mode, ForceDetachAfter: config.ForceDetachAfter}, config.Clock, cluster.Informers{
			Pods: borrowed.Pods, Nodes: borrowed.Nodes, Claims: borrowed.Claims,
			PersistentVolumes: borrowed.PersistentVolumes, CSINodes: borrowed.CSINodes, CSIDrivers: borrowed.CSIDrivers,
		}),
	}
	c.examiner = examine.Add(c.model, c.meter, config.detection())
	config.Metrics.Observe(func() Stats { return c.model.Get(c.stats) })
	return c, nil
}

// Start fills the caches, then attaches and detaches until ctx ends. It returns nil
// once every call and goroutine that it began has finished. It fails if it may not
// read the cluster, has been called before, or comes after a Warmup whose context has ended.
func (c *Controller) Start(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("reconciler: Start was called twice")
	}
	releaseVolumes := func(ctx context.Context) { pvfinalizer.Run(ctx, c.model) }
	return named(c.model.Run(c.withLogger(ctx), c.lead, taint.NewKeeper(c.model, taint.Controller).Run, releaseVolumes))
}

// Warmup fills the caches of a standby, and keeps the same history of each node as the leader, so that it
// acts the moment Start is called. It writes nothing. It returns when the caches are full, and they are
// kept current until ctx ends, or Start does if that is later. A controller-runtime manager calls it by itself.
func (c *Controller) Warmup(ctx context.Context) error {
	return named(c.model.Warmup(c.withLogger(ctx)))
}

func named(err error) error {
	if err != nil {
		return fmt.Errorf("reconciler: %w", err)
	}
	return nil
}

func (c *Controller) withLogger(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logging.Or(ctx, c.config.Logger).WithValues("driver", c.config.Driver))
}

// Model is how package failover shares the Controller's watches and verdicts. It is of no use to other programs.
func (c *Controller) Model() *cluster.Model { return c.model }

// NeedLeaderElection tells a controller-runtime manager to start only the leader's Controller.
func (c *Controller) NeedLeaderElection() bool { return true }

// Ready is a readiness check. It passes once Start or Warmup has filled the caches.
func (c *Controller) Ready(*http.Request) error {
	if !c.model.Synced() {
		return errors.New("the caches are not full yet")
	}
	return nil
}

// Healthy is a liveness check. It fails only if the Controller runs and has stopped
// making decisions. It passes on a standby, and while the backend or the API server is down.
func (c *Controller) Healthy(*http.Request) error {
	if last := c.pulse.Load(); last != nil && c.config.Clock.Since(*last) > pulseTimeout {
		return errors.New("no decision has been possible since " + last.Format(time.RFC3339))
	}
	return nil
}
