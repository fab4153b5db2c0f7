package simulation

import (
	"context"
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
)

func (w *world) drain(r *rand.Rand) {
	node, began := w.someNode(r), time.Now()
	machine := w.cluster.MachineID(node)
	w.say("drain %s", node)
	drainer, err := drain.New(w.cluster.API().Connect(fake.Link{Intercept: w.weather.intercept}), drain.Config{
		Force: true, Attempts: 2, AttemptTimeout: 45 * time.Second, Interval: 5 * time.Second, Logger: harness.Silent(),
	})
	w.must(err)
	w.undo = append(w.undo, w.cluster.Run(func(ctx context.Context) error {
		result, _ := drainer.Run(ctx, drain.Node{Name: node}, drain.Hooks{})
		w.say("the drain of %s ends: %s", node, result)
		disks := w.cloud.Disks(machine)
		w.checker.locked(func() {
			// A controller that lags may attach for a pod that is gone, after any drain.
			if result.Outcome == drain.Drained && len(disks) > 0 && w.disturbed[node].Before(began.Add(-inFlight)) && w.checker.calmSince(began.Add(-inFlight)) {
				w.checker.breach("%s counts as drained, and has %v", node, disks)
			}
		})
		_, _ = w.cluster.CoreV1().Nodes().Patch(background, node, types.MergePatchType, []byte(`{"spec":{"unschedulable":false}}`), metav1.PatchOptions{})
		w.disturb(node)
		return nil
	}))
}
