package suites

import (
	"slices"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

var (
	force   = drain.Config{Force: true}
	budgets = []string{"disruption-controller"}
)

// guarded runs the pod "old" under a budget that one more ready pod, "spare", opens.
func guarded(h *harness.H) {
	h.Start(reconciler.Config{})
	h.Running()
	h.AddBudget("guard", 1, "old", "spare")
	h.Await("the budget is in force", func() bool { return budget(h, "guard").Status.CurrentHealthy == 1 })
}

func budget(h *harness.H, name string) *policyv1.PodDisruptionBudget {
	found, err := h.PolicyV1().PodDisruptionBudgets(fake.Namespace).Get(h.Ctx(), name, metav1.GetOptions{})
	h.Must(err)
	return found
}

// Drains is the taking away of a node.
var Drains = []Case{
	{Name: "a drain that times out on a budget is retried after the interval", Controllers: budgets, Run: func(h *harness.H) {
		guarded(h)
		const timeout, interval = time.Second, 2 * time.Second
		began := time.Now()
		d := h.Drain("n0", drain.Config{Force: true, Attempts: 20, AttemptTimeout: timeout, Interval: interval})
		second := d.AwaitStep("the second attempt", func(s harness.Step) bool { return s.Attempt >= 2 })
		h.Expect(second.At.Sub(began) >= timeout+interval, "a real pause, got %s in all", second.At.Sub(began))
		h.Expect(slices.Equal(second.Pods, []drain.Pod{{Namespace: fake.Namespace, Name: "old", Reason: drain.Budget, Detail: "guard"}}),
			"the pod and its budget, got %+v", second.Pods)
		h.AddPod("spare", "n1")
		d.Succeeds(drain.Drained)
		h.Expect(h.On("data")() && h.Node("n0").Spec.Unschedulable, "a cordoned node with no volume")
	}},
	{Name: "a node that turns unreachable mid-drain stops blocking", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.Partition("n0")
		d := h.Drain("n0", force)
		d.Succeeds(drain.DrainedUnreachable)
		h.Expect(d.Steps()[0].NodeState == mooring.Live, "the drain to begin on a Live node")
		h.Expect(*h.Pod("old").DeletionGracePeriodSeconds == 1, "the grace to be cut to a second")
		h.Expect(len(h.Events("DrainingUnreachableNode")) == 1, "one Event")
	}},
	{Name: "a node that recovers mid-drain is waited for again", Controllers: budgets, Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.AddBudget("guard", 1, "old", "spare")
		h.SetUnmountsStuck("n0", true)
		h.Lose("n0")
		h.Await("the budget counts the pod as unhealthy", func() bool {
			status := budget(h, "guard").Status
			return status.DesiredHealthy == 1 && status.CurrentHealthy == 0
		})
		d := h.Drain("n0", force)
		h.Expect(d.AwaitPod(drain.Budget).NodeState == mooring.Unreachable, "budgets to hold on an unreachable node")
		h.Heal("n0")
		d.AwaitStep("the node is Live", func(s harness.Step) bool { return s.NodeState == mooring.Live })
		h.AddPod("spare", "n1")
		d.AwaitStep("the volume blocks", func(s harness.Step) bool { return len(s.Volumes) == 1 })
		h.Holds(2*aWhile, "the drain goes on", d.Going)
		h.SetUnmountsStuck("n0", false)
		d.Succeeds(drain.Drained)
	}},
	{Name: "a node that is not ready gets no shortcut", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.SetUnmountsStuck("n0", true)
		h.SetReady("n0", false)
		result, err := h.Drain("n0", drain.Config{Force: true, Attempts: 1, AttemptTimeout: 2 * aWhile}).Ends(drain.Blocked)
		h.Expect(result.NodeState == mooring.Live && strings.Contains(err.Error(), "1 volume attached: data"), "the volume to be named, got %v", err)
		h.Expect(*h.Pod("old").DeletionGracePeriodSeconds == 30, "the pod's own grace")
	}},
	{Name: "a DaemonSet's volume does not block", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.AddVolume("logs")
		h.AddWorkload(fake.DaemonSet, "agent", "n0", "logs")
		h.AwaitRuns(h.PodOf("agent"), "n0")
		result := h.Drain("n0", force).Succeeds(drain.Drained)
		h.Expect(len(result.Staying) == 1 && result.Staying[0].Name == "logs", "it to be listed, got %+v", result.Staying)
		h.Expect(h.On("data")() && h.On("logs", "n0")() && h.RunsOn(h.PodOf("agent")) == "n0", "only the DaemonSet's volume and pod to stay")
	}},
	{Name: "a new Node of the same name is left alone", Controllers: budgets, Run: func(h *harness.H) {
		guarded(h)
		d := h.Drain("n0", force)
		d.AwaitPod(drain.Budget)
		h.RecreateNode("n0")
		h.AddPod("spare", "n0")
		d.Succeeds(drain.NodeGone)
		h.AwaitRuns("spare", "n0")
		h.Expect(!h.Node("n0").Spec.Unschedulable && h.Pod("old").DeletionTimestamp == nil, "no cordon and no eviction")
	}},
}
