package markdown

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/pause"
)

const pollInterval = 250 * time.Millisecond

// ErrAlive means that the node's Lease was renewed, so its machine is not off.
var ErrAlive = errors.New("its Lease is being renewed, so its machine is running")

// awaitSilence watches the Lease until two renewals are overdue, unless the node is already lost.
// An old renewTime alone proves nothing, since the node's clock may be behind.
func (p *Plan) awaitSilence(ctx context.Context, tell func(string)) error {
	lease, err := machine.ReadLease(ctx, p.client, p.Node.Name)
	if err != nil || lease == nil || lease.Spec.RenewTime.IsZero() {
		return err
	}
	p.renewal = lease.Spec.RenewTime.Time
	if p.Node.State.Lost() && !p.Node.Early && p.renewal.Equal(p.Node.LastRenewal) {
		return nil
	}
	history := machine.NewTracker()
	history.SetLease(lease, time.Now())
	// One request that hangs costs a healthy kubelet a whole renewal, so it gets two.
	overdue := time.Now().Add(2 * time.Until(history.Next()))
	tell(fmt.Sprintf("watching the Lease of node %s for %s, in case it is renewed", p.Node.Name, time.Until(overdue).Round(time.Second)))
	for time.Now().Before(overdue) {
		if pause.For(ctx, clock.RealClock{}, pollInterval) != nil {
			return context.Cause(ctx)
		}
		if err := p.checkSilence(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkSilence fails if the Lease has changed since it was found silent.
func (p *Plan) checkSilence(ctx context.Context) error {
	lease, err := machine.ReadLease(ctx, p.client, p.Node.Name)
	if lease != nil && !lease.Spec.RenewTime.IsZero() && !lease.Spec.RenewTime.Time.Equal(p.renewal) {
		return fmt.Errorf("node %s: %w", p.Node.Name, ErrAlive)
	}
	return err
}
