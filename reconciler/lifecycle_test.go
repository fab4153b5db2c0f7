package reconciler_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes"
	clientsetfake "k8s.io/client-go/kubernetes/fake"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

func quietController(t *testing.T, client kubernetes.Interface) *reconciler.Controller {
	t.Helper()
	controller, err := reconciler.New(client, fake.NewCloud(fake.CloudConfig{}), reconciler.Config{Driver: fake.Driver, Logger: harness.Silent()})
	if err != nil {
		t.Fatal(err)
	}
	return controller
}

func TestStartSaysWhyItCannotFollowAWarmupThatHasEnded(t *testing.T) {
	bubble(t, func(h *H) {
		controller := quietController(t, h.Connect())
		ctx, cancel := context.WithCancel(h.Ctx())
		h.Must(controller.Warmup(ctx))
		cancel()
		synctest.Wait()
		err := controller.Start(h.Ctx())
		h.Expect(err != nil && strings.Contains(err.Error(), "Warmup"), "an error that names Warmup, got %v", err)
	})
}

func TestStartOutlastsAListThatIsUnderWay(t *testing.T) {
	bubble(t, func(h *H) {
		var listing atomic.Int64
		h.Link.Intercept = func(_ fake.Request, serve func() error) error {
			listing.Add(1)
			defer listing.Add(-1)
			time.Sleep(time.Minute)
			return serve()
		}
		stop := h.Start(defaults)
		synctest.Wait()
		stop()
		h.Expect(listing.Load() == 0, "no request to be left, got %d", listing.Load())
	})
}

func TestClientGosFakeClientsetIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := quietController(t, clientsetfake.NewClientset(objects.Node("n0"))).Start(t.Context())
		if err == nil || !strings.Contains(err.Error(), "mooring/fake") {
			t.Errorf("got %v", err)
		}
	})
}
