package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
)

const (
	// Driver is the default driver name of a Cluster.
	Driver = "disk.fake.example"
	// Namespace holds the pods and claims that a Cluster's methods create.
	Namespace = "default"
)

// Kubernetes' own timings.
const (
	defaultLeaseDuration = 40 * time.Second
	defaultEvictAfter    = 300 * time.Second
	defaultCollectAfter  = 40 * time.Second
)

// Config describes a [Cluster]. The zero value has a fencing [Cloud] and Kubernetes' timings.
type Config struct {
	// Driver defaults to [Driver].
	Driver string
	// Cloud holds the machines and the truth about their disks.
	Cloud *Cloud
	// Backend is the code under test, if that is not the Cloud itself. If Cloud is set too,
	// Backend must act on it. If not, [Cluster.Backend] keeps a Cloud in step with its results.
	Backend mooring.Backend
	// Server, if set, is a real API server to use in place of an [API], such as envtest's.
	// It must have no kubelets or node controller of its own.
	Server kubernetes.Interface

	// NodeID gives each machine its ID, for a backend that parses them. The default is "i-NAME".
	// A machine that replaces another is asked for as "NAME-2" or the like.
	NodeID func(node string) string
	// Handle gives AddVolume a volume's handle. The default is its name.
	Handle func(volume string) string
	// CounterBootIDs makes each machine number its boots from 1, as Windows does, so that two can have the same boot ID.
	CounterBootIDs bool
	// SharedSystemUUID gives every machine the same system UUID, as clones can have.
	SharedSystemUUID bool

	// LeaseDuration, in whole seconds, defaults to 40 s. A Lease is renewed every quarter
	// of it, and a node turns Unknown after one and a quarter.
	LeaseDuration time.Duration
	// EvictAfter is how long pods stay on an unreachable node. It defaults to 300 s.
	EvictAfter time.Duration
	// CollectAfter is how long pods outlive their Node. It defaults to 40 s.
	CollectAfter time.Duration
	// StatusInterval is the least time between a kubelet's reports of volumesInUse.
	// It defaults to none; a real kubelet has 10 s.
	StatusInterval time.Duration
	// StopTime is how long a deleted pod takes to stop, within its grace period.
	StopTime time.Duration
}

// Cluster is a Kubernetes cluster with no attach/detach controller.
//
// Its methods are for setting a scene, so they return no errors. It keeps them, with the
// Cloud's violations, for [Cluster.Err], [Cluster.Await] and [Cluster.Close].
// Create it inside a synctest bubble to use it there.
type Cluster struct {
	kubernetes.Interface
	config  Config
	api     *API
	backend mooring.Backend

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}

	// mu is held for whole passes of the kubelets and the control plane, API calls included.
	mu               sync.Mutex
	view             view
	kubelets         map[string]*kubelet // the latest of each name
	nodeOf           map[string]string   // machine ID to node name
	listeners        map[string]*kubelet // by address
	control          control
	serial, launched int
	errs             []error
}

// NewCluster starts a cluster with no nodes. Close it when done.
func NewCluster(config Config) *Cluster {
	config.Driver = cmp.Or(config.Driver, Driver)
	config.LeaseDuration = cmp.Or(config.LeaseDuration, defaultLeaseDuration)
	config.EvictAfter = cmp.Or(config.EvictAfter, defaultEvictAfter)
	config.CollectAfter = cmp.Or(config.CollectAfter, defaultCollectAfter)
	c := &Cluster{
		Interface: config.Server, backend: config.Backend, wake: make(chan struct{}, 1),
		kubelets: map[string]*kubelet{}, nodeOf: map[string]string{}, listeners: map[string]*kubelet{},
	}
	if config.LeaseDuration < time.Second || config.LeaseDuration%time.Second != 0 {
		c.note(fmt.Errorf("Config.LeaseDuration must be whole seconds, and is %s", config.LeaseDuration))
		config.LeaseDuration = defaultLeaseDuration
	}
	if config.NodeID == nil {
		config.NodeID = func(node string) string { return "i-" + node }
	}
	if config.Handle == nil {
		config.Handle = func(volume string) string { return volume }
	}
	if config.Cloud == nil {
		if config.Cloud = NewCloud(CloudConfig{}); config.Backend != nil {
			c.backend = witness{backend: config.Backend, cloud: config.Cloud, late: map[route]chan struct{}{}}
		}
	}
	if c.backend == nil {
		c.backend = config.Cloud
	}
	if config.Server == nil {
		c.api = NewAPI()
		c.api.dial = c.DialContext
		c.Interface = c.api.Connect(Link{})
	}
	c.config = config
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.startEngine()
	return c
}

// T is the part of testing.T that [ForTest] uses.
type T interface {
	Cleanup(func())
	Error(args ...any)
}

// ForTest is [NewCluster] for a test, which then fails on any violation or error.
func ForTest(t T, config Config) *Cluster {
	c := NewCluster(config)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// Backend is what to give the controller under test.
func (c *Cluster) Backend() mooring.Backend { return c.backend }

// Cloud holds the machines and the truth about their disks.
func (c *Cluster) Cloud() *Cloud { return c.config.Cloud }

// API is the server, for connecting a client over a faulty [Link]. It is nil if Config.Server was set.
func (c *Cluster) API() *API { return c.api }

// IsWatchListSemanticsUnSupported tells client-go's informers to list, not to stream.
func (c *Cluster) IsWatchListSemanticsUnSupported() bool { return true }

// Run calls start, such as a Controller's Start method, in a goroutine. Its context
// ends when the Cluster is closed or stop is called, and both wait for it to return.
func (c *Cluster) Run(start func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	returned := make(chan struct{})
	c.running.Go(func() {
		defer close(returned)
		if err := start(ctx); err != nil && ctx.Err() == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.note(err)
		}
	})
	return func() {
		cancel()
		<-returned
	}
}

// Await returns as soon as cond is true. It fails after timeout, or as soon as [Cluster.Err] does.
func (c *Cluster) Await(timeout time.Duration, cond func() bool) error {
	for began := time.Now(); ; {
		met, waited := cond(), time.Since(began)
		if err := c.Err(); err != nil || met {
			return err
		}
		if waited >= timeout {
			return fmt.Errorf("fake: the condition was not met within %s", timeout)
		}
		time.Sleep(min(time.Millisecond+waited/50, timeout-waited))
	}
}

// Err joins the errors of the Cluster's methods and of what it runs, and the Cloud's violations.
func (c *Cluster) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	errs := c.errs[:len(c.errs):len(c.errs)]
	for _, violation := range c.config.Cloud.Violations() {
		errs = append(errs, violation)
	}
	return errors.Join(errs...)
}

// Close stops the Cluster and all that it runs, and returns [Cluster.Err].
func (c *Cluster) Close() error {
	c.stop()
	c.running.Wait()
	return c.Err()
}

func (c *Cluster) note(err error) {
	if err != nil {
		c.errs = append(c.errs, fmt.Errorf("fake: %w", err))
	}
}

func (c *Cluster) nextSerial() int {
	c.serial++
	return c.serial
}
