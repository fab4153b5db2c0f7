package examine

import (
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	// firstProbeTimeout outlasts a lost packet, which would otherwise leave a machine uncovered for a whole boot.
	firstProbeTimeout = 5 * time.Second
	liveReadTimeout   = 10 * time.Second
)

// dialer prefers the caller's, and then the client's: the fake cluster has one, so that no test dials a real address.
func dialer(model *cluster.Model, dial mooring.DialFunc) mooring.DialFunc {
	if dial != nil {
		return dial
	}
	if own, has := model.Client.(interface {
		DialContext(ctx context.Context, network, address string) (net.Conn, error)
	}); has {
		return own.DialContext
	}
	return new(net.Dialer).DialContext
}

// ourFaults are the errors of a dial that never left this machine.
var ourFaults = []error{syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.ENOMEM, syscall.EPERM, syscall.EACCES}

// probe connects and sends nothing. A refusal is an answer, since the machine is up. "No route" is not.
func (e *Examiner) probe(ctx context.Context, address string, timeout time.Duration) machine.Finding {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := e.dial(ctx, "tcp", address)
	switch {
	case err == nil:
		_ = conn.Close()
		return machine.Alive
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET):
		return machine.Alive
	case slices.ContainsFunc(ourFaults, func(fault error) bool { return errors.Is(err, fault) }):
		return machine.Failed
	}
	// One that fails at once takes its time too, so that the probes are spread over the slack.
	<-ctx.Done()
	return machine.Missed
}

// corroborate turns unanswered probes into a verdict, if a live read agrees and the fault is not ours.
func (e *Examiner) corroborate(ctx context.Context, look machine.Look) {
	var sample []string
	renewed := e.model.Get(func(s *cluster.State) bool {
		if s.Actual.Machines().OthersRenewed(look.NodeName) {
			return true
		}
		sample = s.Actual.Machines().Sample(look.NodeName)
		return false
	})
	if !renewed && !e.mostAnswer(ctx, sample) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, liveReadTimeout)
	defer cancel()
	began := e.model.Clock.Now()
	if err := e.model.RefreshMachine(ctx, look.NodeName); err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot confirm that the node is silent", "node", look.NodeName, "cause", text.Line(err.Error()))
		return
	}
	// If those reads were slow, the machine may have come back since it was probed.
	if e.model.Clock.Since(began) < e.slack {
		e.model.Read(func(s *cluster.State) { s.Actual.Machines().Corroborate(look, began, s.Now) })
	}
}

// mostAnswer returns as soon as it knows. All the machines that fall silent together share these probes,
// so ctx must be the Examiner's own, and not one that ends with a look.
func (e *Examiner) mostAnswer(ctx context.Context, addresses []string) bool {
	findings := make(chan machine.Finding, len(addresses))
	for _, address := range addresses {
		e.running.Go(func() {
			found, _ := e.witnesses.Do(ctx, address, func() (machine.Finding, error) {
				return e.probe(ctx, address, e.slack/machine.ProbesPerSlack), nil
			})
			findings <- found
		})
	}
	answered := 0
	for range addresses {
		if <-findings == machine.Alive {
			answered++
		}
		if answered*2 > len(addresses) {
			return true
		}
	}
	return false
}
