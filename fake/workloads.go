package fake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/test/objects"
)

// WorkloadKind is the kind of controller that owns a pod.
type WorkloadKind string

// The kinds of workload, and how each replaces its pod.
const (
	// StatefulSet names its pod NAME-0, and replaces it only once it is gone from the API.
	StatefulSet WorkloadKind = "StatefulSet"
	// ReplicaSet makes a pod with a new name as soon as the old one is deleted or has finished.
	ReplicaSet WorkloadKind = "ReplicaSet"
	// DaemonSet replaces its pod on the same node, once it is gone.
	DaemonSet WorkloadKind = "DaemonSet"
)

type workload struct {
	kind       WorkloadKind
	name, node string
	claims     []string
	// pod is the latest, as it was created.
	pod *v1.Pod
}

// AddWorkload keeps one pod running with these claims, at first on the given node.
// Its pods have the label app=NAME. [Cluster.PodOf] names the latest.
func (c *Cluster) AddWorkload(kind WorkloadKind, name, node string, claims ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &workload{kind: kind, name: name, node: node, claims: claims}
	if err := c.createReplica(w, node); err != nil {
		c.note(err)
		return
	}
	c.control.workloads = append(c.control.workloads, w)
}

// StopWorkloads ends the replacement of pods. Those that exist stay.
func (c *Cluster) StopWorkloads() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.control.workloads = nil
}

// PodOf returns the name of a workload's latest pod.
func (c *Cluster) PodOf(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.control.workloads, func(w *workload) bool { return w.name == name }); i >= 0 {
		return c.control.workloads[i].pod.Name
	}
	c.note(fmt.Errorf("there is no workload %q", name))
	return ""
}

func (c *Cluster) createReplica(w *workload, node string) error {
	name := w.name + "-0"
	if w.kind != StatefulSet {
		name = fmt.Sprintf("%s-%d", w.name, c.nextSerial())
	}
	pod := objects.Pod(name, node, w.claims...)
	pod.Labels[objects.AppLabel] = w.name
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: "apps/v1", Kind: string(w.kind), Name: w.name, UID: types.UID("workload-" + w.name), Controller: new(true),
	}}
	created, err := c.CoreV1().Pods(Namespace).Create(c.ctx, pod, metav1.CreateOptions{})
	if err == nil {
		w.pod = created
	}
	return err
}

func (c *Cluster) replacePods() {
	for _, w := range c.control.workloads {
		if order, _ := resourceversion.CompareResourceVersion(c.view.podVersion, w.pod.ResourceVersion); order < 0 || c.view.podVersion == "" {
			continue // the view has yet to see the pod
		}
		pod, node := c.view.pods[feed.Key(w.pod)], ""
		if w.kind == DaemonSet {
			if node = w.node; c.view.node(node) == nil {
				continue
			}
		}
		if pod == nil || w.kind == ReplicaSet && (pod.DeletionTimestamp != nil || pods.Finished(pod)) {
			_ = c.createReplica(w, node) // the next pass tries again
		} else if pods.Finished(pod) && pod.DeletionTimestamp == nil {
			_ = c.deletePod(pod, nil)
		}
	}
}

// schedulePods binds each pod with no node to the ready, untainted and uncordoned node with the fewest pods.
func (c *Cluster) schedulePods() {
	placed := map[string]int{}
	load := func(node *v1.Node) int { return c.view.podsOn.Len(node.Name) + placed[node.Name] }
	for _, pod := range c.view.podsOf("") {
		open := slices.DeleteFunc(slices.Collect(maps.Values(c.view.nodes)), isClosed)
		if len(open) == 0 {
			return
		}
		best := slices.MinFunc(open, func(a, b *v1.Node) int { return cmp.Or(load(a)-load(b), cmp.Compare(a.Name, b.Name)) })
		// The view may not show what a verb has just done. That change will bring another pass.
		if live, err := c.CoreV1().Nodes().Get(c.ctx, best.Name, metav1.GetOptions{}); err != nil || isClosed(live) {
			return
		}
		binding := &v1.Binding{Namespace: pod.Namespace, Name: pod.Name, Target: v1.ObjectReference{Kind: "Node", Name: best.Name}}
		if c.CoreV1().Pods(pod.Namespace).Bind(c.ctx, binding, metav1.CreateOptions{}) == nil {
			placed[best.Name]++
		}
	}
}

func isClosed(node *v1.Node) bool {
	return node.Spec.Unschedulable || len(node.Spec.Taints) > 0 || nodes.Ready(node).Status != v1.ConditionTrue
}

// AddBudget creates a disruption budget over the pods and workloads with these names.
// On a Config.Server, its status is up to the real disruption controller.
func (c *Cluster) AddBudget(name string, minAvailable int32, over ...string) {
	_, err := c.PolicyV1().PodDisruptionBudgets(Namespace).Create(c.ctx, &policyv1.PodDisruptionBudget{
		Name: name,
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(minAvailable)),
			Selector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: objects.AppLabel, Operator: metav1.LabelSelectorOpIn, Values: over},
			}},
		},
	}, metav1.CreateOptions{})
	c.keep(err)
}

// updateBudgets plays the disruption controller. It takes the pods that a budget covers for all that are expected.
func (c *Cluster) updateBudgets() {
	for _, budget := range c.view.budgets {
		var status policyv1.PodDisruptionBudgetStatus
		for _, pod := range c.view.pods {
			if !covers(budget, pod) {
				continue
			}
			status.ExpectedPods++
			evictedAt, evicted := budget.Status.DisruptedPods[pod.Name]
			switch {
			case pod.DeletionTimestamp != nil || !isReady(pod):
			case evicted && !evictedAt.Before(&pod.CreationTimestamp) && time.Since(evictedAt.Time) < evictionEcho:
				if status.DisruptedPods == nil {
					status.DisruptedPods = map[string]metav1.Time{}
				}
				status.DisruptedPods[pod.Name] = evictedAt
			default:
				status.CurrentHealthy++
			}
		}
		scaled := func(value *intstr.IntOrString) int32 {
			n, _ := intstr.GetScaledValueFromIntOrPercent(value, int(status.ExpectedPods), true)
			return int32(n)
		}
		if status.DesiredHealthy = scaled(budget.Spec.MinAvailable); budget.Spec.MaxUnavailable != nil {
			status.DesiredHealthy = max(0, status.ExpectedPods-scaled(budget.Spec.MaxUnavailable))
		}
		status.DisruptionsAllowed = max(0, status.CurrentHealthy-status.DesiredHealthy)
		if !equality.Semantic.DeepEqual(status, budget.Status) {
			budget = clone(budget)
			budget.Status = status
			_, _ = c.PolicyV1().PodDisruptionBudgets(budget.Namespace).UpdateStatus(c.ctx, budget, metav1.UpdateOptions{})
		}
	}
}

// evictionEcho is how long an evicted pod that still looks healthy is taken to be an old view of it.
const evictionEcho = 2 * time.Second
