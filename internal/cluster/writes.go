package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/k8s-mooring/mooring/internal/apierr"
)

// maxWrites keep an API server busy. More would queue there ahead of the kubelets' Lease
// renewals, and when a zone is lost that could make the nodes that are left look silent.
const maxWrites = 12

// Rescuing reports whether a rescue is under way or may be about to begin, so that the API server's queue should be kept short.
func (m *Model) Rescuing() bool { return m.Rescues.Load() > 0 || m.Stranded.Load() }

// InTurn sends one write to the API server. While Rescuing, writes take turns, in order.
func (m *Model) InTurn(ctx context.Context, send func() error) error {
	if m.Rescuing() {
		select {
		case m.writes <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		makeWay := sync.OnceFunc(func() { <-m.writes })
		defer time.AfterFunc(apierr.SlowWrite, makeWay).Stop()
		defer makeWay()
	}
	return send()
}
