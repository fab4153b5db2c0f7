package liveness

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/nodes"
)

const (
	outagePercent  = 55
	outageMinNodes = 3
	// sampleLife is how long one Lease list serves every decision.
	sampleLife = time.Second
	// outageRecheck spares a control plane in trouble: a list can hold 5,000 Leases.
	outageRecheck = 5 * time.Second
)

type brake struct {
	// watched is true if a node feed keeps nodes current; otherwise each sample lists the Nodes.
	watched      bool
	nodes        map[string]readiness
	unknownCount int
	sampledAt    time.Time
	// outage is true from any sign of one until a sample finds none.
	outage  bool
	endedAt time.Time
	hold    time.Duration
}

func isOutage(lost, nodes int) bool { return lost >= outageMinNodes && lost*100 > nodes*outagePercent }

// Watched says that the caller will report every Node through SetNode and DeleteNode.
func (m *Monitor) Watched() *Monitor {
	m.brake.watched = true
	return m
}

type readiness struct {
	unknown bool
	// recovered is when Ready last changed, unless it is Unknown or the node was still joining.
	recovered time.Time
}

func readinessOf(node *v1.Node) readiness {
	ready := nodes.Ready(node)
	r := readiness{unknown: ready.Status == v1.ConditionUnknown}
	if !r.unknown && ready.LastTransitionTime.Sub(node.CreationTimestamp.Time) > defaultLeaseDuration {
		r.recovered = ready.LastTransitionTime.Time
	}
	return r
}

// lastOutageEnd works out from the Nodes alone when an outage ended that nobody here saw.
func lastOutageEnd(all map[string]readiness, now time.Time) time.Time {
	var recoveries []time.Time
	lost := 0
	for _, r := range all {
		if r.unknown {
			lost++
		} else if !r.recovered.IsZero() && !r.recovered.After(now) {
			recoveries = append(recoveries, r.recovered)
		}
	}
	slices.SortFunc(recoveries, time.Time.Compare)
	for _, recovered := range slices.Backward(recoveries) {
		if lost++; isOutage(lost, len(all)) {
			return recovered
		}
	}
	return time.Time{}
}

// SetNode notes a Node's Ready condition, so that an outage is remembered even
// if nothing asked for the brake while it lasted.
func (m *Monitor) SetNode(node *v1.Node) {
	m.recount(node.Name, func() { m.brake.nodes[node.Name] = readinessOf(node) })
}

// DeleteNode forgets a Node.
func (m *Monitor) DeleteNode(name string) {
	m.recount(name, func() {
		delete(m.brake.nodes, name)
		delete(m.leases, name)
	})
}

// Synced says that every Node has been reported. Part of a list can look like an outage.
func (m *Monitor) Synced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.brake.endedAt = lastOutageEnd(m.brake.nodes, m.clock.Now())
}

func (m *Monitor) recount(name string, change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := &m.brake
	before := isOutage(b.unknownCount, len(b.nodes))
	if b.nodes[name].unknown {
		b.unknownCount--
	}
	change()
	if b.nodes[name].unknown {
		b.unknownCount++
	}
	if before && !isOutage(b.unknownCount, len(b.nodes)) {
		b.endedAt = m.clock.Now()
	}
}

// Brake returns the zero time if the outage brake is off, and otherwise when to ask again.
func (m *Monitor) Brake(ctx context.Context) (time.Time, error) {
	if !m.sampleIsFresh() {
		_, err := m.samples.Do(ctx, struct{}{}, func() (struct{}, error) { return struct{}{}, m.sample(ctx) })
		if err != nil {
			return time.Time{}, fmt.Errorf("check for a cluster-wide outage: %w", err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	b, now := &m.brake, m.clock.Now()
	if b.outage || isOutage(b.unknownCount, len(b.nodes)) {
		return now.Add(min(outageRecheck, b.hold)), nil
	}
	if release := b.endedAt.Add(b.hold); release.After(now) {
		return release, nil
	}
	return time.Time{}, nil
}

func (m *Monitor) sampleIsFresh() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	age := m.clock.Since(m.brake.sampledAt)
	return age < sampleLife || m.brake.outage && age < min(outageRecheck, m.brake.hold)
}

func (m *Monitor) sample(ctx context.Context) error {
	if m.sampleIsFresh() {
		return nil
	}
	asked := m.clock.Now()
	leases, err := feed.List[*coordinationv1.Lease](ctx, m.client.CoordinationV1().Leases(v1.NamespaceNodeLease), nil)
	if err != nil {
		return err
	}
	listed := map[string]readiness{}
	if !m.brake.watched {
		_, err = feed.List(ctx, m.client.CoreV1().Nodes(), func(node *v1.Node) bool {
			listed[node.Name] = readinessOf(node)
			return false
		})
		if err != nil {
			return err
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	b := &m.brake
	if b.watched {
		listed = b.nodes
	} else if ended := lastOutageEnd(listed, asked); ended.After(b.endedAt) {
		b.endedAt = ended
	}
	readings := make(map[string]mooring.Lease, len(leases))
	b.hold = 0
	for _, lease := range leases {
		readings[lease.Name] = m.reading(lease)
		b.hold = max(b.hold, readings[lease.Name].Duration)
	}
	if b.hold == 0 {
		b.hold = defaultLeaseDuration
	}
	lost := 0
	for node, r := range listed {
		if lease := readings[node]; r.unknown || !lease.Renewed.IsZero() && !asked.Before(lease.Expiry()) {
			lost++
		}
	}
	now := m.clock.Now()
	// An outage that nobody has asked about for a Lease duration is long over, or SetNode saw it end.
	if b.outage && now.Sub(b.sampledAt) < b.hold+outageRecheck {
		b.endedAt = now
	}
	m.leases, b.sampledAt, b.outage = readings, now, isOutage(lost, len(listed))
	return nil
}
