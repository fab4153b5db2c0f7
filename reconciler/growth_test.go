package reconciler_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/objects"
)

// countingDecisions is asked about fencing once for each placement that is decided.
type countingDecisions struct {
	mooring.Backend
	decided atomic.Int64
}

func (c *countingDecisions) DetachFences(mooring.Volume) bool { return c.decided.Add(1) > 0 }

func TestStartUpIsLinearInTheNodesThatContestAVolume(t *testing.T) {
	const nodes = 640
	bubble(t, func(h *H) {
		h.AddVolume("contested")
		for i := range nodes { // with no CSINode, so that none of them gets it
			name := fmt.Sprint("rival", i)
			_, err := h.CoreV1().Nodes().Create(h.Ctx(), objects.Node(name), metav1.CreateOptions{})
			h.Must(err)
			_, err = h.CoreV1().Pods(fake.Namespace).Create(h.Ctx(), objects.Pod(name, name, "contested"), metav1.CreateOptions{})
			h.Must(err)
		}
		backend := &countingDecisions{Backend: h.Backend()}
		h.StartWith(backend, defaults)
		synctest.Wait()
		decided := backend.decided.Load()
		h.Expect(decided >= nodes && decided <= 3*nodes, "a few decisions for each node, got %d in all", decided)
	})
}
