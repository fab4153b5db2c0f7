// Package drain empties a node and waits for its volumes to be detached, so that its
// machine can go without holding up the pods that moved.
//
// It needs only a clientset, and works with stock Kubernetes as well as with Mooring.
// [Drainer.Step] returns at once, for reconcilers. [Drainer.Run] blocks and retries.
package drain

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/machine"
)

// The values that a zero field of [Config] stands for.
const (
	DefaultAttempts          = 3
	DefaultAttemptTimeout    = 5 * time.Minute
	DefaultInterval          = 30 * time.Second
	DefaultHeartbeatInterval = 30 * time.Second
)

// Config configures a [Drainer]. The zero value evicts nothing that would be lost.
type Config struct {
	// Rules skip pods and order evictions. The first that matches a pod applies.
	// DaemonSet and mirror pods are always skipped.
	Rules []Rule
	// Force allows evicting a pod that has no controller to replace it.
	Force bool
	// DeleteEmptyDirData allows evicting a pod that has an emptyDir volume.
	DeleteEmptyDirData bool
	// GracePeriodSeconds, if set, replaces each pod's own.
	GracePeriodSeconds *int64

	// Attempts is how many times Run tries. Each try lasts up to AttemptTimeout,
	// and Interval passes between two.
	Attempts       int
	AttemptTimeout time.Duration
	Interval       time.Duration
	// HeartbeatInterval is how often Run calls Hooks.Heartbeat.
	HeartbeatInterval time.Duration

	// Logger defaults to the one in the context.
	Logger klog.Logger
	// Recorder receives Events. If it is nil they go straight to the API server.
	Recorder events.EventRecorder
	// Clock defaults to the real one, which testing/synctest also controls.
	Clock clock.WithTicker
}

// Rule says how to treat some pods.
type Rule struct {
	Match func(*v1.Pod) bool
	// Skip leaves the pods on the node. Their volumes are not waited for.
	Skip bool
	// Order holds the pods back until those of every lower order are gone, and their
	// volumes detached. A pod that no rule matches has order 0, so give a storage system's pods 1.
	Order int
}

// Node names the node to drain.
type Node struct {
	Name string
	// UID keeps the drain off a later Node of the same name. Step needs it. Run reads it if it is empty.
	UID types.UID
}

// Drainer drains nodes, any number at once. Keep one for all of them: it remembers
// what it has seen between steps, and shares its reads and watches.
type Drainer struct {
	client   kubernetes.Interface
	config   Config
	machines *machine.Reader
	watch    sharedWatch

	mu       sync.Mutex
	memories map[types.UID]*memory
}

// New returns a Drainer that has started nothing. Its error names each bad field of config.
func New(client kubernetes.Interface, config Config) (*Drainer, error) {
	var problems []error
	refuse := func(bad bool, field, why string) {
		if bad {
			problems = append(problems, fmt.Errorf("drain: %s %s", field, why))
		}
	}
	const negative = "must not be negative"
	refuse(client == nil, "the client", "is nil")
	refuse(config.Attempts < 0, "Config.Attempts", negative)
	refuse(config.AttemptTimeout < 0, "Config.AttemptTimeout", negative)
	refuse(config.Interval < 0, "Config.Interval", negative)
	refuse(config.HeartbeatInterval < 0, "Config.HeartbeatInterval", negative)
	refuse(config.GracePeriodSeconds != nil && *config.GracePeriodSeconds < 0, "Config.GracePeriodSeconds", negative)
	refuse(slices.ContainsFunc(config.Rules, func(r Rule) bool { return r.Match == nil }), "Config.Rules", "has a rule with no Match")
	if problems != nil {
		return nil, errors.Join(problems...)
	}
	config.Attempts = cmp.Or(config.Attempts, DefaultAttempts)
	config.AttemptTimeout = cmp.Or(config.AttemptTimeout, DefaultAttemptTimeout)
	config.Interval = cmp.Or(config.Interval, DefaultInterval)
	config.HeartbeatInterval = cmp.Or(config.HeartbeatInterval, DefaultHeartbeatInterval)
	if config.Clock == nil {
		config.Clock = clock.RealClock{}
	}
	return &Drainer{client: client, config: config, machines: machine.NewReader(client, config.Clock), memories: map[types.UID]*memory{}}, nil
}

// The memory of a drain outlives its last step by forgetAfter, or by doneFor if that step found it done.
const (
	forgetAfter = time.Hour
	doneFor     = time.Minute
)

// memory is what one node's drain carries from step to step.
type memory struct {
	// turn is held for a whole step. It is a channel so that a wait for it can be cancelled.
	turn chan struct{}
	used time.Time
	done atomic.Bool
	// pods is nil until the first look after the cordon.
	pods map[types.UID]*podMemory
	// chased has the controllers that have had a newcomer evicted.
	chased map[types.UID]bool
	// listed is true if the VolumeAttachments have been listed since a pod was last waited for.
	listed bool
	// toldLost is true once the Event about an unreachable node is recorded.
	toldLost bool
	// expected has the VolumeAttachments that the Node's status or a list implied, and whether each is accounted for.
	expected map[string]bool
}

type podMemory struct {
	// newcomer is true if it arrived after the cordon, and unchased if it is left alone for that.
	newcomer, unchased bool
	// deadline is the earliest deletionTimestamp seen, since a second delete can move it.
	deadline time.Time
	// awaited is true if the last step left the drain waiting for this pod to go.
	awaited bool
	// refusal is why the last eviction failed. The next may be sent at retryAt.
	refusal Pod
	retryAt time.Time
	// holds is what the pod keeps attached while it stays. It is nil until resolved.
	holds *holdings
}

// memoryOf starts afresh where this is a new drain of the node, which deals with the pods that it finds.
func (d *Drainer) memoryOf(uid types.UID, isRun bool) *memory {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.config.Clock.Now()
	isOver := func(_ types.UID, m *memory) bool { return now.Sub(m.used) > forgetAfter }
	if m := d.memories[uid]; m == nil || isOver(uid, m) || m.done.Load() && (isRun || now.Sub(m.used) > doneFor) {
		maps.DeleteFunc(d.memories, isOver)
		d.memories[uid] = &memory{turn: make(chan struct{}, 1), expected: map[string]bool{}, chased: map[types.UID]bool{}}
	}
	d.memories[uid].used = now
	return d.memories[uid]
}
