package fake

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// atOnce retries a conflict with no pause. A sleep under the Cluster's lock would stop fake time for good.
var atOnce = wait.Backoff{Steps: 100}

// view is what the kubelets and the control plane have heard from the API. It may lag,
// so a write that rests on it can lose to another, whose event brings a new pass.
type view struct {
	pods       map[types.NamespacedName]*v1.Pod
	podVersion string
	podsOn     index.Index[string, types.NamespacedName]
	nodes      map[types.NamespacedName]*v1.Node
	budgets    map[types.NamespacedName]*policyv1.PodDisruptionBudget
	// stirred has the nodes whose kubelet should look again.
	stirred map[string]struct{}
	changed bool
}

func (v *view) node(name string) *v1.Node { return v.nodes[types.NamespacedName{Name: name}] }

func (v *view) podsOf(node string) []*v1.Pod {
	var found []*v1.Pod
	for key := range v.podsOn.Values(node) {
		found = append(found, v.pods[key])
	}
	return found
}

// mirror keeps a map in step with a resource, and passes each change on. Old and next may be nil.
func mirror[T feed.Object](c *Cluster, into map[types.NamespacedName]T, changed func(old, next T)) feed.Sink[T] {
	apply := func(key types.NamespacedName, next T, present bool) {
		old := into[key]
		if delete(into, key); present {
			into[key] = next
		}
		changed(old, next)
		c.view.changed = true
		pause.Signal(c.wake)
	}
	return feed.Sink[T]{
		Lock: &c.mu,
		Set:  func(o T) { apply(feed.Key(o), o, true) },
		Delete: func(key types.NamespacedName, _ T) {
			var none T
			apply(key, none, false)
		},
	}
}

func (c *Cluster) startEngine() {
	v := &c.view
	*v = view{
		pods: map[types.NamespacedName]*v1.Pod{}, nodes: map[types.NamespacedName]*v1.Node{},
		budgets: map[types.NamespacedName]*policyv1.PodDisruptionBudget{}, stirred: map[string]struct{}{},
	}
	c.control.missingSince = map[string]time.Time{}
	podSink := mirror(c, v.pods, func(old, next *v1.Pod) {
		if old != nil {
			v.podsOn.Remove(old.Spec.NodeName, feed.Key(old))
			c.stir(old.Spec.NodeName)
		}
		if next != nil {
			v.podsOn.Add(next.Spec.NodeName, feed.Key(next))
			c.stir(next.Spec.NodeName)
		}
	})
	podSink.Advanced = func(version string, _ bool) { v.podVersion = version }
	feeds := []feed.Feed{
		feed.Pods(c, "", podSink),
		feed.Nodes(c, "", mirror(c, v.nodes, func(old, next *v1.Node) {
			if next == nil {
				next = old
			}
			c.stir(next.Name)
		})),
		feed.VolumeAttachments(c, "", feed.Sink[*storagev1.VolumeAttachment]{
			Lock:   &c.mu,
			Keep:   func(va *storagev1.VolumeAttachment) bool { return va.Status.Attached },
			Set:    func(va *storagev1.VolumeAttachment) { c.stir(va.Spec.NodeName) },
			Delete: func(types.NamespacedName, *storagev1.VolumeAttachment) {},
		}),
	}
	if c.api != nil { // a real server may have the real disruption controller
		budgets := func() feed.Client[*policyv1.PodDisruptionBudgetList] { return c.PolicyV1().PodDisruptionBudgets("") }
		feeds = append(feeds, feed.New(budgets, "", mirror(c, v.budgets, func(_, _ *policyv1.PodDisruptionBudget) {})))
	}
	for _, f := range feeds {
		c.Run(f.Run)
	}
	c.running.Go(c.runEngine)
}

func (c *Cluster) stir(node string) {
	c.view.stirred[node] = struct{}{}
	pause.Signal(c.wake)
}

// runEngine plays every kubelet and controller from one goroutine.
func (c *Cluster) runEngine() {
	period := c.config.LeaseDuration / 8
	for tick := time.Now().Add(period); ; {
		c.mu.Lock()
		if now := time.Now(); !now.Before(tick) {
			tick = now.Add(period)
			for _, k := range c.kubelets {
				k.heartbeat()
			}
			c.monitorNodes()
			c.collectPods()
			c.view.changed = true
		}
		due := c.runKubelets(tick)
		if c.view.changed {
			c.view.changed = false
			c.replacePods()
			c.schedulePods()
			c.updateBudgets()
		}
		c.mu.Unlock()
		if pause.Until(c.ctx, clock.RealClock{}, time.Until(due), c.wake) != nil {
			return
		}
	}
}

// runKubelets returns when one next has something to do, or latest.
func (c *Cluster) runKubelets(latest time.Time) time.Time {
	now := time.Now()
	for name, due := range c.control.alarms {
		if !now.Before(due) {
			delete(c.control.alarms, name)
			c.view.stirred[name] = struct{}{}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.view.stirred)) {
		if k := c.kubelets[name]; k != nil {
			k.sync()
		}
	}
	clear(c.view.stirred)
	for _, due := range c.control.alarms {
		if due.Before(latest) {
			latest = due
		}
	}
	return latest
}

func (c *Cluster) setAlarm(node string, at time.Time) {
	if c.control.alarms == nil {
		c.control.alarms = map[string]time.Time{}
	}
	if earlier, set := c.control.alarms[node]; !set || at.Before(earlier) {
		c.control.alarms[node] = at
	}
}
