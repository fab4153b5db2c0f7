package fake

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/pods"
)

var (
	podResource    = v1.Resource("pods")
	budgetResource = policyv1.Resource("poddisruptionbudgets")
)

// gracePeriod is zero for all but a pod that a kubelet has to stop.
func gracePeriod(o object, options metav1.DeleteOptions) int64 {
	pod, isPod := o.(*v1.Pod)
	if !isPod || pod.Spec.NodeName == "" || pods.Finished(pod) && pod.DeletionTimestamp == nil {
		return 0
	}
	own := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds)
	return ptr.Deref(options.GracePeriodSeconds, ptr.Deref(pod.DeletionGracePeriodSeconds, own))
}

func (a *API) bind(t *table, key types.NamespacedName, node string) error {
	old, err := t.get(key)
	if err != nil {
		return err
	}
	pod := clone(old.(*v1.Pod))
	if pod.Spec.NodeName != "" {
		return apierrors.NewConflict(t.resource, key.Name, errors.New("it is already bound"))
	}
	pod.Spec.NodeName = node
	a.commit(t, old, pod, false)
	return nil
}

func (a *API) evict(t *table, key types.NamespacedName, options metav1.DeleteOptions) error {
	found, err := t.get(key)
	if err != nil {
		return err
	}
	pod := found.(*v1.Pod)
	if err := check(t, pod, options.Preconditions); err != nil {
		return err
	}
	if pod.DeletionTimestamp == nil && !pods.Finished(pod) && pod.Status.Phase != v1.PodPending {
		if err := a.spendBudget(pod); err != nil {
			return err
		}
	}
	return a.delete(t, key, options)
}

func (a *API) spendBudget(pod *v1.Pod) error {
	t := a.table(budgetResource)
	var budgets []*policyv1.PodDisruptionBudget
	for _, o := range t.objects {
		if budget := o.(*policyv1.PodDisruptionBudget); covers(budget, pod) {
			budgets = append(budgets, budget)
		}
	}
	if len(budgets) == 0 {
		return nil
	}
	if len(budgets) > 1 {
		return apierrors.NewInternalError(errors.New("the pod has more than one PodDisruptionBudget"))
	}
	budget, status := budgets[0], budgets[0].Status
	alwaysAllow := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	if !isReady(pod) && (alwaysAllow || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
		return nil
	}
	if status.DisruptionsAllowed <= 0 {
		refusal := apierrors.NewTooManyRequests("the eviction would violate the pod's disruption budget", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type:    policyv1.DisruptionBudgetCause,
			Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy),
		}}
		return refusal
	}
	spent := clone(budget)
	spent.Status.DisruptionsAllowed--
	if spent.Status.DisruptedPods == nil {
		spent.Status.DisruptedPods = map[string]metav1.Time{}
	}
	spent.Status.DisruptedPods[pod.Name] = stamp()
	a.commit(t, budget, spent, false)
	return nil
}

func covers(budget *policyv1.PodDisruptionBudget, pod *v1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && budget.Namespace == pod.Namespace && selector.Matches(labels.Set(pod.Labels))
}

func isReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
	})
}
