package reconciler

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/examine"
	"github.com/k8s-mooring/mooring/internal/record"
)

// The values that a zero field of [Config] stands for.
const (
	DefaultMode            = Sidecar
	DefaultCallTimeout     = 15 * time.Second
	DefaultRetryInitial    = time.Second
	DefaultRetryMax        = 5 * time.Minute
	DefaultDriftInterval   = time.Minute
	DefaultMaxCalls        = 100
	DefaultMaxCallsPerNode = 32
	DefaultDetectionSlack  = examine.DefaultSlack
)

// NoDriftCheck is a DriftInterval that keeps the backend from ever being listed.
const NoDriftCheck time.Duration = -1

// Config configures a [Controller]. Only Driver is required.
type Config struct {
	// Driver is the CSI driver's name, as its PVs spell it.
	Driver string
	Mode   Mode

	// ForceDetachAfter accepts the risk of two writers. A volume that the backend cannot
	// fence leaves a node that is not Live once it has been unwanted there for this long.
	// Zero means never. Stock Kubernetes behaves like six minutes.
	ForceDetachAfter time.Duration

	// EarlyDetection makes a node Unreachable within seconds, when its Lease is overdue and its
	// kubelet's port is silent while other nodes are heard from. A false alarm costs a pod
	// restart, and never data: a volume that cannot be fenced waits as before.
	EarlyDetection bool
	// DetectionSlack is how long a port must be silent, and how far apart
	// a [mooring.MachineChecker] must twice say that the machine is off.
	DetectionSlack time.Duration
	// Dial probes kubelets. It defaults to the client's DialContext, which the fake cluster has, and else to a net.Dialer.
	Dial mooring.DialFunc

	// CallTimeout bounds each Attach, Detach and MachineState call.
	CallTimeout time.Duration
	// RetryInitial is the delay after a failed call. It doubles each time, up to RetryMax.
	RetryInitial time.Duration
	RetryMax     time.Duration
	// DriftInterval is how often the backend is asked what is really attached, or [NoDriftCheck].
	DriftInterval time.Duration
	// MaxCalls and MaxCallsPerNode cap the calls in flight. Retries get at most half of each, so
	// that volumes that hang do not crowd out the others. Volumes that are leaving a lost node
	// may take a quarter more than MaxCalls. A machine that takes fewer says so, and gets fewer.
	MaxCalls        int
	MaxCallsPerNode int

	// Logger defaults to the one in Start's context.
	Logger klog.Logger
	// Recorder receives Events. If it is nil they go straight to the API server.
	Recorder events.EventRecorder
	// Metrics may be nil. Package metrics has one for Prometheus.
	Metrics Metrics
	// Clock defaults to the real one, which testing/synctest also controls.
	Clock clock.WithTicker
	// Informers are borrowed from the host. By default the Controller watches for itself.
	Informers Informers
}

// Informer is the part of a shared informer that the Controller borrows. Those of
// client-go and controller-runtime both fit.
type Informer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(cache.ResourceEventHandlerRegistration) error
}

// Informers are the host's, which the host runs. The Controller watches for itself
// each kind that is nil, and always node Leases, StorageClasses and VolumeAttachments.
//
// Each must cover the whole cluster, with no selector, and no transform that drops more
// than managedFields. In a filtered cache a running pod looks absent.
type Informers struct {
	Pods, Nodes, Claims, PersistentVolumes, CSINodes, CSIDrivers Informer
}

func (c Config) detection() examine.Config {
	return examine.Config{EarlyDetection: c.EarlyDetection, Slack: c.DetectionSlack, Dial: c.Dial}
}

func (c Config) withDefaults() (Config, error) {
	var problems []error
	refuse := func(field string, why error) {
		problems = append(problems, fmt.Errorf("reconciler: Config.%s %w", field, why))
	}
	if err := record.CheckDriver(c.Driver); err != nil {
		refuse("Driver", err)
	}
	if c.Mode = cmp.Or(c.Mode, DefaultMode); c.Mode != Sidecar && c.Mode != Standalone {
		refuse("Mode", fmt.Errorf("must be %q or %q, and is %.40q", Sidecar, Standalone, c.Mode))
	}
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"ForceDetachAfter", c.ForceDetachAfter < 0}, {"CallTimeout", c.CallTimeout < 0},
		{"RetryInitial", c.RetryInitial < 0}, {"RetryMax", c.RetryMax < 0}, {"DriftInterval", c.DriftInterval < 0 && c.DriftInterval != NoDriftCheck},
		{"MaxCalls", c.MaxCalls < 0}, {"MaxCallsPerNode", c.MaxCallsPerNode < 0},
	} {
		if field.negative {
			refuse(field.name, errors.New("must not be negative"))
		}
	}
	if err := c.detection().Check(); err != nil {
		refuse("DetectionSlack", err)
	}
	c.CallTimeout = cmp.Or(c.CallTimeout, DefaultCallTimeout)
	c.RetryMax = cmp.Or(c.RetryMax, max(DefaultRetryMax, c.RetryInitial))
	c.RetryInitial = cmp.Or(c.RetryInitial, min(DefaultRetryInitial, c.RetryMax))
	if c.RetryMax > 0 && c.RetryMax < c.RetryInitial {
		refuse("RetryMax", fmt.Errorf("must be at least RetryInitial (%s), and is %s", c.RetryInitial, c.RetryMax))
	}
	c.DriftInterval = cmp.Or(c.DriftInterval, DefaultDriftInterval)
	c.MaxCalls = cmp.Or(c.MaxCalls, DefaultMaxCalls)
	c.MaxCallsPerNode = cmp.Or(c.MaxCallsPerNode, DefaultMaxCallsPerNode)
	if c.Metrics == nil {
		c.Metrics = noMetrics{}
	}
	if c.Clock == nil {
		c.Clock = clock.RealClock{}
	}
	return c, errors.Join(problems...)
}
