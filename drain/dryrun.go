package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// Fate is what a drain would do about a pod.
type Fate string

// The fates of a pod.
const (
	// FateEvicted pods go at once, or when those of a lower order have.
	FateEvicted Fate = "Evicted"
	// FateDelayed pods go when their disruption budget allows.
	FateDelayed Fate = "Delayed"
	// FateLeaving pods are already being deleted.
	FateLeaving Fate = "Leaving"
	// FateStays pods are a DaemonSet's, mirror a static pod, or are skipped by a [Rule].
	FateStays Fate = "Stays"
	// FateBlocks pods need Config.Force or Config.DeleteEmptyDirData.
	FateBlocks Fate = "Blocks"
)

// PodFate is the fate of one pod. Its Reason is set for FateBlocks and FateDelayed.
type PodFate struct {
	Pod
	Fate Fate
	// Order is that of its [Rule].
	Order int
}

// Forecast is what a drain would do if it began now.
type Forecast struct {
	// NodeState is empty if there is no such Node.
	NodeState mooring.NodeState
	// Lost is true if neither the pods nor their volumes would be waited for.
	Lost bool
	// Pods are in the order of their eviction, and those that stay come last.
	Pods []PodFate
}

// DryRun says what would become of each pod. It only reads, and also needs list on poddisruptionbudgets.
// It cannot foresee what an admission webhook would say.
func (d *Drainer) DryRun(ctx context.Context, node Node) (Forecast, error) {
	forecast, err := d.forecast(ctx, node)
	if err != nil {
		return Forecast{}, fmt.Errorf("drain node %s: %w", node.Name, err)
	}
	return forecast, nil
}

func (d *Drainer) forecast(ctx context.Context, node Node) (f Forecast, _ error) {
	object, err := d.readNode(ctx, node.Name)
	if err != nil || object == nil || node.UID != "" && node.UID != object.UID {
		return f, err
	}
	verdict, _, err := d.machines.Judge(ctx, object)
	if err != nil {
		return f, err
	}
	present, err := pods.On(ctx, d.client, node.Name)
	if err != nil {
		return f, err
	}
	budgets, err := d.client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return f, fmt.Errorf("list the disruption budgets: %w", err)
	}
	slices.SortFunc(present, func(a, b v1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})

	// The memory is its own, so that a real drain of this node is not disturbed.
	s := &step{Drainer: d, memory: &memory{}}
	staying, batches := s.sort(present)
	f.NodeState, f.Lost = verdict.State, verdict.GivenUp()
	for _, r := range slices.Concat(batches...) {
		pod := PodFate{Namespace: r.Namespace, Name: r.Name, Reason: s.objection(r), Fate: FateEvicted, Order: r.order}
		if isLeaving(r) {
			pod.Fate = FateLeaving
		} else if pod.Reason != "" {
			pod.Fate = FateBlocks
		} else if name := spend(budgets.Items, r.Pod); name != "" {
			pod.Fate, pod.Reason, pod.Detail = FateDelayed, Budget, name
		}
		f.Pods = append(f.Pods, pod)
	}
	for _, r := range staying {
		f.Pods = append(f.Pods, PodFate{Namespace: r.Namespace, Name: r.Name, Fate: FateStays})
	}
	return f, nil
}

// spend takes a pod's eviction out of its budget, as the API server would. It returns the name of one that refuses.
func spend(budgets []policyv1.PodDisruptionBudget, pod *v1.Pod) (refuser string) {
	if pod.Status.Phase == v1.PodPending {
		return ""
	}
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
	for i := range budgets {
		b := &budgets[i]
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		if err != nil || b.Namespace != pod.Namespace || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		policy := b.Spec.UnhealthyPodEvictionPolicy
		switch {
		case !ready && (policy != nil && *policy == policyv1.AlwaysAllow || b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy):
		case b.Status.DisruptionsAllowed > 0:
			b.Status.DisruptionsAllowed--
		default:
			return b.Name
		}
	}
	return ""
}
