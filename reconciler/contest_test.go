package reconciler_test

import (
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// A suspect node's Lease is read again and again, and for a moment each time its state is not known.
func TestARivalWhoseLeaseIsBeingReadChangesNothingForTheHolder(t *testing.T) {
	request := func(h *H) { h.CreateRecord(harness.Request("data", "n0")) }
	lose := func(h *H) { h.Lose("n1", "n2") }
	for name, c := range map[string]struct {
		wish, rivalsFate func(*H)
		reason           reconciler.Reason
	}{
		"a pod, and a lost rival":     {func(h *H) { h.AddPod("old", "n0", "data") }, lose, reconciler.ReasonNodeNotLive},
		"a request, and a lost rival": {request, lose, reconciler.ReasonNodeNotLive},
		"a request, and a rival that renews its Lease": {request, func(h *H) {
			h.SetStatusLost("n1", true)
			h.AwaitUnknown("n1")
		}, reconciler.ReasonStillWanted},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Bubble(t, fake.Config{EvictAfter: 24 * time.Hour}, func(h *H) {
				h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
				h.Link.Intercept = func(r fake.Request, serve func() error) error {
					if r.Resource == "leases" && r.Name == "n1" {
						time.Sleep(10 * time.Millisecond)
					}
					return serve()
				}
				h.StartWith(harness.Bare(h.Backend()), reconciler.Config{Mode: reconciler.Sidecar})
				c.wish(h)
				time.Sleep(time.Second)
				h.Lose("n0")
				c.rivalsFate(h)
				h.AddPod("rival", "n1", "data")
				time.Sleep(2 * time.Minute)
				h.Expect(len(h.Calls(fake.OpDetach)) == 0, "no detach")
				wait := h.AwaitReason("data", "n0", c.reason)
				h.Quiet(time.Hour)
				h.Expect(h.Wait("data", "n0") == wait, "the same wait, since the same time")
			})
		})
	}
}
