// Package liveness reads node Leases on demand, and keeps the outage brake. The
// reconciler, drain and failover use it to gather what mooring.Judge needs.
package liveness

import (
	"context"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/flight"
)

// The kubelet's default, for a Lease that does not say.
const defaultLeaseDuration = 40 * time.Second

// Monitor is safe for concurrent use. It runs no goroutine.
type Monitor struct {
	client  kubernetes.Interface
	clock   clock.PassiveClock
	samples flight.Group[struct{}, struct{}]

	mu     sync.Mutex
	leases map[string]mooring.Lease
	brake  brake
}

// New returns a Monitor that has been told of no node.
func New(client kubernetes.Interface, clk clock.PassiveClock) *Monitor {
	return &Monitor{client: client, clock: clk, leases: map[string]mooring.Lease{}, brake: brake{nodes: map[string]readiness{}}}
}

// Lease reads a node's Lease from the API server.
func (m *Monitor) Lease(ctx context.Context, node string) (mooring.Lease, error) {
	lease, err := m.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{})
	if apierr.Gone(err) {
		return mooring.Lease{}, nil
	}
	if err != nil {
		return mooring.Lease{}, fmt.Errorf("read the Lease of node %s: %w", node, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leases[node] = m.reading(lease)
	return m.leases[node], nil
}

// RunOutInSample returns a node's Lease if it had run out when the brake last listed them all.
func (m *Monitor) RunOutInSample(node string) (mooring.Lease, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lease, listed := m.leases[node]
	return lease, listed && lease.Expiry().Before(m.brake.sampledAt)
}

func (m *Monitor) reading(lease *coordinationv1.Lease) mooring.Lease {
	if lease.Spec.RenewTime == nil {
		return mooring.Lease{}
	}
	read := mooring.Lease{Renewed: lease.Spec.RenewTime.Time, Duration: defaultLeaseDuration, FirstSeen: m.clock.Now()}
	if seconds := ptr.Deref(lease.Spec.LeaseDurationSeconds, 0); seconds > 0 {
		read.Duration = time.Duration(seconds) * time.Second
	}
	if earlier := m.leases[lease.Name]; earlier.Renewed.Equal(read.Renewed) {
		read.FirstSeen = earlier.FirstSeen
	}
	return read
}

// Verdict is a node's state, as of one reading of its Lease.
type Verdict struct {
	State mooring.NodeState
	// Braked is true for an Unreachable node while the outage brake is on.
	Braked bool
	// Recheck, if not zero, is when the verdict may change with no change to the Node.
	Recheck time.Time
}

// Lost reports whether the node's kubelet should no longer be waited for.
func (v Verdict) Lost() bool {
	return v.State == mooring.Down || v.State == mooring.Unreachable && !v.Braked
}

// Judge completes the evidence with a fresh Lease, if that matters, and judges it.
func (m *Monitor) Judge(ctx context.Context, node string, evidence mooring.Evidence) (Verdict, error) {
	now := m.clock.Now()
	var verdict Verdict
	var err error
	if evidence.Health.Suspect() {
		if evidence.Lease, err = m.Lease(ctx, node); err != nil {
			return verdict, err
		}
		if expiry := evidence.Lease.Expiry(); expiry.After(now) {
			verdict.Recheck = expiry
		}
	}
	if verdict.State, _ = mooring.Judge(evidence, now); verdict.State == mooring.Unreachable {
		verdict.Recheck, err = m.Brake(ctx)
		verdict.Braked = !verdict.Recheck.IsZero()
	}
	return verdict, err
}
