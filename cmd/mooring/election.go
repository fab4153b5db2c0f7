package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/k8s-mooring/mooring/internal/record"
)

var errNotLeader = errors.New("this replica does not hold the leader's Lease")

// tenure is how long this process may act. client-go notices a lost Lease only at its next
// renewal, which is too late for a process that was frozen, so every write and call checks this.
type tenure struct {
	unlimited bool
	until     atomic.Pointer[time.Time]
}

func (t *tenure) holds() bool {
	until := t.until.Load()
	return t.unlimited || until != nil && time.Now().Before(*until)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (t *tenure) guardWrites(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodGet && !t.holds() {
			return nil, errNotLeader
		}
		return next.RoundTrip(r)
	})
}

// tenureLock extends the tenure with each renewal, counted from when that was sent.
type tenureLock struct {
	resourcelock.Interface
	tenure *tenure
}

func (l tenureLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.extend(ctx, record, l.Interface.Create)
}

func (l tenureLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.extend(ctx, record, l.Interface.Update)
}

func (l tenureLock) extend(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	// A tenth is kept back for a request to arrive.
	until := time.Now().Add(time.Duration(record.LeaseDurationSeconds) * time.Second * 9 / 10)
	err := write(ctx, record)
	if err == nil && record.HolderIdentity == l.Identity() {
		l.tenure.until.Store(&until)
	}
	return err
}

type election struct {
	options  electionOptions
	lock     tenureLock
	watchdog *leaderelection.HealthzAdaptor
}

func newElection(client kubernetes.Interface, driver string, o electionOptions, t *tenure) *election {
	// Replicas on the host network share a host name.
	host, _ := os.Hostname()
	return &election{options: o, watchdog: leaderelection.NewLeaderHealthzAdaptor(20 * time.Second), lock: tenureLock{tenure: t, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.namespace, Name: record.LeaderLease(driver)},
		Client:     client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)},
		Labels:     o.labels,
	}}}
}

// run calls lead while this process is the leader. It keeps the Lease until lead has
// returned, and fails if the Lease is lost.
func (e *election) run(ctx context.Context, lead func(context.Context) error) error {
	if !e.options.enabled {
		return lead(ctx)
	}
	working, stopWork := context.WithCancelCause(ctx)
	defer stopWork(nil)
	lost := fmt.Errorf("lost the Lease %s", e.lock.Describe())
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e.lock, Name: e.lock.Describe(), WatchDog: e.watchdog, ReleaseOnCancel: e.options.releaseOnExit,
		LeaseDuration: e.options.leaseDuration, RenewDeadline: e.options.renewDeadline, RetryPeriod: e.options.retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() { stopWork(lost) },
			OnNewLeader: func(identity string) {
				if identity != e.lock.Identity() && e.lock.tenure.until.Load() != nil && !e.lock.tenure.holds() {
					stopWork(lost)
				}
			},
		},
	})
	if err != nil {
		return fmt.Errorf("leader election: %w", err)
	}
	e.watchdog.SetLeaderElection(elector)
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(electing)
	}()
	defer func() {
		resign()
		<-resigned
	}()
	select {
	case leading := <-elected:
		defer context.AfterFunc(leading, func() { stopWork(lost) })()
		err = lead(working)
	case <-working.Done():
	}
	if err == nil && ctx.Err() == nil {
		return context.Cause(working)
	}
	return err
}
