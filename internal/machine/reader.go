package machine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/flight"
	"github.com/k8s-mooring/mooring/internal/nodes"
)

// censusLife is how long one list of all Nodes and Leases serves every verdict. It
// spares a control plane in trouble: each list can hold 5,000 objects.
const censusLife = 5 * time.Second

// Reader judges nodes for a drain, which has no watch on Leases. It is safe for concurrent use.
type Reader struct {
	client  kubernetes.Interface
	clock   clock.PassiveClock
	listing flight.Group[struct{}, bool]

	mu sync.Mutex
	// subjects has the nodes that were asked about. Its own brake means nothing.
	subjects *Tracker
	// census has all nodes as they were at countedAt. Time does not pass in it, or every Lease would run out.
	census    *Tracker
	countedAt time.Time
}

// NewReader returns a Reader that has read nothing.
func NewReader(client kubernetes.Interface, clk clock.PassiveClock) *Reader {
	return &Reader{client: client, clock: clk, subjects: NewTracker(), census: NewTracker()}
}

// Judge returns the verdict on a Node that was just read, and when that may change although the Node does not.
// It reads the Lease only if the Node is [Troubled], and the other nodes only if the brake could matter.
func (r *Reader) Judge(ctx context.Context, object *v1.Node) (verdict Verdict, recheck time.Time, _ error) {
	if !Troubled(object) {
		return Verdict{State: mooring.Live}, recheck, nil
	}
	lease, err := ReadLease(ctx, r.client, object.Name)
	if err != nil {
		return verdict, recheck, err
	}
	r.mu.Lock()
	if r.subjects.SetNode(object, r.clock.Now()); lease != nil {
		r.subjects.SeedLease(lease, r.clock.Now())
	}
	r.subjects.TakeChanged()
	verdict, recheck = r.subjects.Judge(object.Name), r.subjects.find(object.Name).lease.next()
	r.mu.Unlock()
	if verdict.State != mooring.Unreachable {
		return verdict, recheck, nil
	}
	if verdict.Braked, err = r.listing.Do(ctx, struct{}{}, func() (bool, error) { return r.braked(ctx) }); err != nil {
		return Verdict{}, recheck, fmt.Errorf("check for a cluster-wide outage: %w", err)
	}
	return verdict, recheck, nil
}

// braked runs once at a time.
func (r *Reader) braked(ctx context.Context) (bool, error) {
	if r.clock.Since(r.countedAt) < censusLife {
		return r.census.brake.on, nil
	}
	census, err := ReadCensus(ctx, r.client)
	if err != nil {
		return false, err
	}
	earlier, next, now := r.census, NewTracker(), r.clock.Now()
	if now.Sub(r.countedAt) < defaultLeaseDuration {
		for name, n := range earlier.nodes {
			next.node(name, now).lease = n.lease
			if next.brake.heldTo = alarm.Later(next.brake.heldTo, earlier.brake.heldTo); earlier.brake.total.isOutage() {
				next.brake.heldTo = alarm.Later(next.brake.heldTo, now.Add(n.lease.span()))
			}
		}
	}
	next.Seed(census, now)
	r.census, r.countedAt = next, now
	return next.brake.on, nil
}

// ReadLease returns nil if the node has no Lease.
func ReadLease(ctx context.Context, client kubernetes.Interface, name string) (*coordinationv1.Lease, error) {
	lease, err := apierr.Optional(client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return nil, fmt.Errorf("read the Lease of node %s: %w", name, err)
	}
	return lease, nil
}

// Census is every Node and node Lease.
type Census struct {
	Nodes  []*v1.Node
	Leases []*coordinationv1.Lease
}

// ReadCensus lists them.
func ReadCensus(ctx context.Context, client kubernetes.Interface) (c Census, err error) {
	if c.Nodes, err = feed.List(ctx, client.CoreV1().Nodes(), func(node *v1.Node) bool { return feed.TrimNode(node) != nil }); err != nil {
		return c, err
	}
	c.Leases, err = feed.List[*coordinationv1.Lease](ctx, client.CoordinationV1().Leases(v1.NamespaceNodeLease), nil)
	return c, err
}

// Seed fills a Tracker that has no history. The brake is held for an outage that the Nodes show to have just ended.
func (t *Tracker) Seed(c Census, now time.Time) {
	for _, lease := range c.Leases {
		t.SeedLease(lease, now)
	}
	var recoveries []time.Time
	for _, object := range c.Nodes {
		t.SetNode(object, now)
		n, changed := t.nodes[object.Name], nodes.Ready(object).LastTransitionTime.Time
		if n.tally == (tally{nodes: 1}) && changed.Sub(object.CreationTimestamp.Time) > defaultLeaseDuration && !changed.After(now) {
			recoveries = append(recoveries, changed.Add(n.lease.span()))
		}
	}
	slices.SortFunc(recoveries, time.Time.Compare)
	then := t.brake.total
	for _, heldTo := range slices.Backward(recoveries) {
		if then.silent++; then.isOutage() && !t.brake.total.isOutage() {
			t.brake.heldTo = alarm.Later(t.brake.heldTo, heldTo)
			break
		}
	}
	t.applyBrake(now)
}
