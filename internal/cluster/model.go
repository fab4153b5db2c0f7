// Package cluster is the one model of the cluster that the Controller and failover read.
//
// It owns the two caches and the lock that guards them. Only observations change them: watch
// events, live reads, the results of calls and the passing of time. After a write, its author
// waits for the watch to deliver it, so there is one history to reason about. Each observation
// is passed on to the subscribers as [Changes].
package cluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/flight"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
)

// Informers are borrowed from the host. The Model watches for itself each kind that is nil.
type Informers struct {
	Pods, Nodes, Claims, PersistentVolumes, CSINodes, CSIDrivers feed.Informer
}

// Model is safe for concurrent use.
type Model struct {
	Client  kubernetes.Interface
	Backend mooring.Backend
	Policy  plan.Policy
	Clock   clock.WithTicker
	// Rescues counts the work under way for lost nodes, which Events make way for.
	Rescues atomic.Int32
	// Stranded is true while a lost machine has a volume that may be rescued at any moment.
	Stranded atomic.Bool

	informers Informers
	life      life
	proofs    flight.Group[string, Proof]
	// podLists and writes have a token for each that is under way.
	podLists, writes chan struct{}
	// rearm wakes the clock's goroutine.
	rearm chan struct{}

	mu          sync.Mutex
	state       State
	subscribers []*Subscription
	// awaiting wakes those who wait for a watch. A key with no handle stands for the Node.
	awaiting index.Index[mooring.Placement, chan struct{}]
	// armed is when the clock's goroutine next wakes by itself.
	armed time.Time
}

// State is the model at one moment. It is valid only inside the function that it is passed to.
type State struct {
	plan.View
	// RecordVersion is how far the VolumeAttachment watch has come.
	RecordVersion string
	// Releasable has the PVs whose external-attacher finalizer may go once no record names them.
	Releasable map[string]struct{}

	policy plan.Policy
	// moved has when a record was seen to be put in motion, unless that was by us.
	moved map[mooring.Placement]time.Time
}

// Plan returns the decision on this State.
func (s *State) Plan() *plan.Planner { return s.policy.On(s.View) }

// New returns a Model that has started nothing. The backend completes the policy.
func New(client kubernetes.Interface, backend mooring.Backend, policy plan.Policy, clk clock.WithTicker, informers Informers) *Model {
	translator, _ := backend.(mooring.Translator)
	passive, mayBe := backend.(mooring.Passive)
	policy.DetachFences, policy.Passive = backend.DetachFences, mayBe && passive.IsPassive()
	return &Model{
		Client: client, Backend: backend, Policy: policy, Clock: clk, informers: informers,
		life:  life{synced: make(chan struct{}), stopped: make(chan struct{})},
		rearm: make(chan struct{}, 1), podLists: make(chan struct{}, maxPodLists), writes: make(chan struct{}, maxWrites),
		state: State{
			Desired: desiredstate.New(policy.Driver, translator), Actual: actualstate.New(policy.Driver, translator),
			Releasable: map[string]struct{}{}, policy: policy, moved: map[mooring.Placement]time.Time{},
		},
	}
}

// Read calls f with the lock held. It must not block, or use the Model.
func (m *Model) Read(f func(*State)) {
	m.lock()
	defer m.unlock()
	f(&m.state)
}

// Get is Read for a function with a result.
func (m *Model) Get[T any](f func(*State) T) T {
	m.lock()
	defer m.unlock()
	return f(&m.state)
}

// Observe is Read for a function that tells the caches something, and returns the placements that this bears on.
func (m *Model) Observe(f func(*State) []mooring.Placement) {
	m.Read(func(s *State) { m.publish(Changes{Placements: f(s)}) })
}

// lock brings the caches up to the present, so that nobody decides on a Lease that has run out unnoticed.
func (m *Model) lock() {
	m.mu.Lock()
	m.state.Now = m.Clock.Now()
	m.publishMachines()
}

func (m *Model) unlock() {
	m.publishMachines()
	if next := m.state.Actual.Machines().Next(); !next.IsZero() && next.Before(m.armed) {
		m.armed = next
		pause.Signal(m.rearm)
	}
	m.mu.Unlock()
}

func (m *Model) publishMachines() {
	if changed := m.state.Actual.Advance(m.state.Now); len(changed) > 0 {
		m.publish(Changes{Machines: changed})
	}
}

// locker hands the Model's lock to the feeds.
type locker struct{ *Model }

func (l locker) Lock()   { l.lock() }
func (l locker) Unlock() { l.unlock() }

// Await returns once cond is true. Changes to p's records wake it, or to the Node if p has no handle.
func (m *Model) Await(ctx context.Context, p mooring.Placement, cond func(*State) bool) error {
	m.lock()
	defer m.unlock()
	wake := make(chan struct{}, 1)
	m.awaiting.Add(p, wake)
	defer m.awaiting.Remove(p, wake)
	for ctx.Err() == nil && !cond(&m.state) {
		m.unlock()
		_ = pause.Till(ctx, m.Clock, time.Time{}, wake)
		m.lock()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("wait for the watch to catch up with the API server: %w", ctx.Err())
	}
	return nil
}

func (m *Model) wake(p mooring.Placement) {
	for waiter := range m.awaiting.Values(p) {
		pause.Signal(waiter)
	}
}
