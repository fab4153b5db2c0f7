package e2e

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/suites"
)

func TestTheSuitesThatAlsoRunOnTheFake(t *testing.T) {
	for _, c := range slices.Concat(suites.API, suites.Volumes, suites.Drains) {
		t.Run(c.Name, func(t *testing.T) {
			s := newSite(t, fake.CloudConfig{NonFencing: c.NonFencing})
			if c.Controllers != nil {
				s.lab.Manager(c.Controllers)
			}
			c.Run(s.H)
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAnAPIOutageMidDrainIsNeverSuccess(t *testing.T) {
	for name, outage := range map[string]roundTripper{
		"connections are refused": func(*http.Request) (*http.Response, error) { return nil, errors.New("connection refused") },
		"a proxy answers 404": func(r *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody, Header: http.Header{"Content-Type": {"text/html"}}, Request: r}, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, fake.CloudConfig{})
			var down atomic.Bool
			config := rest.CopyConfig(s.lab.Config)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					// The drain lists pods first, so let that through to see what it makes of the Node's 404.
					if down.Load() && r.URL.Path != "/api/v1/pods" {
						return outage(r)
					}
					return next.RoundTrip(r)
				})
			})
			s.Start(reconciler.Config{})
			s.Running()
			s.SetUnmountsStuck("n0", true)
			d := s.DrainWith(kubernetes.NewForConfigOrDie(config), "n0", drain.Config{Force: true}, nil)
			d.AwaitStep("the volume blocks", func(step harness.Step) bool { return len(step.Volumes) == 1 })

			down.Store(true)
			s.SetUnmountsStuck("n0", false)
			s.AwaitClean("data")
			d.AwaitStep("the drain reports the outage", func(step harness.Step) bool { return step.Err != nil && step.Outcome == drain.Blocked })
			s.Holds(2*time.Second, "the drain goes on", d.Going)
			down.Store(false)
			s.Expect(d.Succeeds(drain.Drained).Attempt == 1, "the outage to cost no attempt")
		})
	}
}
