package fake

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// control is the memory of the controllers.
type control struct {
	alarms       map[string]time.Time
	missingSince map[string]time.Time
	workloads    []*workload
}

// monitorNodes plays the node lifecycle and taint eviction controllers.
func (c *Cluster) monitorNodes() {
	for _, k := range c.kubelets {
		node := k.ownNode()
		if node == nil {
			continue
		}
		ready := nodes.Ready(node)
		unknown := ready.Status == v1.ConditionUnknown
		switch {
		case !unknown && (k.statusLost || time.Since(k.heard) > c.config.LeaseDuration*5/4):
			c.markUnknown(node)
		case unknown != hasTaint(node, v1.TaintNodeUnreachable):
			_ = c.setTaint(node.Name, v1.TaintNodeUnreachable, unknown) // the next tick tries again
		case (unknown && k.parked) != hasTaint(node, TaintShutdown):
			_ = c.setTaint(node.Name, TaintShutdown, unknown && k.parked)
		}
		outOfService := hasTaint(node, v1.TaintNodeOutOfService)
		if !outOfService && (!unknown || time.Since(ready.LastTransitionTime.Time) < c.config.EvictAfter) {
			continue
		}
		for _, pod := range c.view.podsOf(node.Name) {
			if pod.DeletionTimestamp == nil && (outOfService || !pods.OwnedByDaemonSet(pod)) {
				_ = c.deletePod(pod, nil)
			} else if outOfService && ready.Status != v1.ConditionTrue {
				_ = c.removePod(pod)
			}
		}
	}
}

func (c *Cluster) markUnknown(node *v1.Node) {
	node = clone(node)
	setReady(node, v1.NodeCondition{
		Type: v1.NodeReady, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown", LastHeartbeatTime: nodes.Ready(node).LastHeartbeatTime,
	}, stamp())
	if _, err := c.CoreV1().Nodes().UpdateStatus(c.ctx, node, metav1.UpdateOptions{}); err != nil {
		return
	}
	_ = c.setTaint(node.Name, v1.TaintNodeUnreachable, true)
	for _, pod := range c.view.podsOf(node.Name) {
		if isReady(pod) {
			status := *pod.Status.DeepCopy()
			status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
			_ = c.setPodStatus(pod, status)
		}
	}
}

func hasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

func (c *Cluster) setTaint(name, key string, present bool) error {
	return retry.RetryOnConflict(atOnce, func() error {
		node, err := c.CoreV1().Nodes().Get(c.ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
		if present {
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoExecute})
		}
		_, err = c.CoreV1().Nodes().Update(c.ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// collectPods plays the garbage collectors, for what a deleted Node leaves behind.
func (c *Cluster) collectPods() {
	for name, k := range c.kubelets {
		if k.lease != nil && c.view.node(name) == nil && c.nodeIsGone(name) {
			k.lease = nil
			c.deleteNodeDependents(name)
		}
	}
	missing := map[string]time.Time{}
	for name := range c.view.podsOn.Keys() {
		if name == "" || c.view.node(name) != nil {
			continue
		}
		missing[name] = cmp.Or(c.control.missingSince[name], time.Now())
		if time.Since(missing[name]) >= c.config.CollectAfter && c.nodeIsGone(name) {
			for _, pod := range c.view.podsOf(name) {
				_ = c.removePod(pod)
			}
		}
	}
	c.control.missingSince = missing
}

func (c *Cluster) nodeIsGone(name string) bool {
	_, err := c.CoreV1().Nodes().Get(c.ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func (c *Cluster) deleteNodeDependents(name string) {
	// Either may be gone already.
	_ = c.StorageV1().CSINodes().Delete(c.ctx, name, metav1.DeleteOptions{})
	_ = c.CoordinationV1().Leases(v1.NamespaceNodeLease).Delete(c.ctx, name, metav1.DeleteOptions{})
}
