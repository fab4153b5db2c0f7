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
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/examine"
	"github.com/k8s-mooring/mooring/internal/logging"
	"github.com/k8s-mooring/mooring/internal/meter"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/internal/taint"
	"github.com/k8s-mooring/mooring/internal/work"
	"github.com/k8s-mooring/mooring/reconciler"
)

// OptOut keeps failover away from a pod that has it, with the value "false", as an annotation or a label.
const OptOut = "k8s-mooring.github.io/failover"

const workers = 32

// Config configures a [Controller]. Only Driver is required.
type Config struct {
	// Driver is the CSI driver's name, as its PVs spell it.
	Driver string
	// OnShutdown also deletes such pods, with their own grace period, as soon as their
	// node announces a graceful shutdown, while its kubelet can still unmount.
	OnShutdown bool

	// EarlyDetection, DetectionSlack and Dial are as in reconciler.Config, and should have the same values.
	EarlyDetection bool
	DetectionSlack time.Duration
	Dial           mooring.DialFunc

	// Logger defaults to the one in Start's context.
	Logger klog.Logger
	// Recorder receives Events. If it is nil they go straight to the API server.
	Recorder events.EventRecorder
	// Clock defaults to the real one, which testing/synctest also controls.
	Clock clock.WithTicker
}

// Controller fails over the pods of one driver. It fits controller-runtime's manager.Runnable.
type Controller struct {
	model   *cluster.Model
	config  Config
	taints  *taint.Keeper
	events  *eventsink.Outbox
	started atomic.Bool
	// cases has the nodes that need looking after. The model's lock guards it, and them.
	cases map[string]*nodeCase
}

// Beside returns a Controller that shares a reconciler's watches and its verdict on each node, and has started
// nothing. Of the config it takes OnShutdown, Logger and Recorder. Prefer it to [New] where both run in one process.
func Beside(attacher *reconciler.Controller, config Config) (*Controller, error) {
	if attacher == nil {
		return nil, errors.New("failover: the reconciler must not be nil")
	}
	return on(attacher.Model(), config), nil
}

// New returns a Controller with watches of its own, which has started nothing.
// The backend is asked only whether it fences, and whether machines run.
func New(client kubernetes.Interface, backend mooring.Backend, config Config) (*Controller, error) {
	if client == nil || backend == nil {
		return nil, errors.New("failover: the client and the backend must not be nil")
	}
	if err := record.CheckDriver(config.Driver); err != nil {
		return nil, fmt.Errorf("failover: Config.Driver %w", err)
	}
	detection := examine.Config{EarlyDetection: config.EarlyDetection, Slack: config.DetectionSlack, Dial: config.Dial}
	if err := detection.Check(); err != nil {
		return nil, fmt.Errorf("failover: Config.DetectionSlack %w", err)
	}
	if config.Clock == nil {
		config.Clock = clock.RealClock{}
	}
	model := cluster.New(client, backend, plan.Policy{Driver: config.Driver}, config.Clock, cluster.Informers{})
	examine.Add(model, meter.Meter{Clock: config.Clock, Timeout: reconciler.DefaultCallTimeout}, detection)
	return on(model, config), nil
}

func on(model *cluster.Model, config Config) *Controller {
	return &Controller{
		model: model, config: config, taints: taint.NewKeeper(model, taint.Failover), cases: map[string]*nodeCase{},
		events: eventsink.NewOutbox(eventsink.Sink{Client: model.Client, Recorder: config.Recorder}, model.Clock, func() bool { return model.Rescues.Load() > 0 }),
	}
}

// NeedLeaderElection tells a controller-runtime manager to start only the leader's Controller.
func (c *Controller) NeedLeaderElection() bool { return true }

// Warmup keeps a standby's caches and history as reconciler.Controller's does. A controller-runtime manager calls it by itself.
func (c *Controller) Warmup(ctx context.Context) error {
	return named(c.model.Warmup(c.withLogger(ctx)))
}

// Start runs until ctx ends, and returns nil once all that it began has finished. It
// fails if it may not read the cluster, or has been called before.
func (c *Controller) Start(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("failover: Start was called twice")
	}
	return named(c.model.Run(c.withLogger(ctx), c.taints.Run, c.events.Run, func(ctx context.Context) {
		work.OnChanges(ctx, c.model, work.Queue{
			Workers: workers, Failure: "Cannot fail over, will retry", Select: c.troubled, Do: c.pass,
			Reads: cluster.Filter{Placements: true, Retries: true, Machines: true, Nodes: true, Pods: true},
		})
	}))
}

func (c *Controller) withLogger(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logging.Or(ctx, c.config.Logger))
}

func named(err error) error {
	if err != nil {
		return fmt.Errorf("failover: %w", err)
	}
	return nil
}

// troubled returns the nodes among those that have changed whose pods may have to move.
func (c *Controller) troubled(s *cluster.State, changes cluster.Changes) []string {
	var holding, withNews []string
	for _, p := range slices.Concat(changes.Placements, changes.Retries) {
		if c.cases[p.Node] != nil {
			holding = append(holding, p.Node)
		}
	}
	for _, pod := range changes.Pods {
		if c.cases[pod.Node].expects(pod.UID) {
			holding = append(holding, pod.Node)
		} else {
			withNews = append(withNews, pod.Node)
		}
	}
	for _, name := range cluster.Distinct(changes.Machines) {
		c.noteHistory(s, name)
	}
	outdated := cluster.Distinct(changes.Machines, withNews)
	return slices.DeleteFunc(cluster.Distinct(outdated, changes.Nodes, holding), func(name string) bool {
		if c.goalOf(s, name) == leaveAlone {
			c.close(s, name)
			return true
		}
		_, changed := slices.BinarySearch(outdated, name)
		known := c.open(name)
		known.outdated = known.outdated || changed
		return false
	})
}
