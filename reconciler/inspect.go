package reconciler

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// inspection is a set of live reads that all the workers on one node share.
type inspection struct {
	node string
	// thorough adds the Node and its pods to the Lease and the outage brake.
	thorough bool
}

type findings struct{ pods []v1.Pod }

// probe carries out an Inspect step.
func (w *worker) probe() error {
	_, err := w.inspect(inspection{node: w.step.Node})
	return err
}

// prove reads from the API server all that a forced detach rests on.
func (w *worker) prove() error {
	found, err := w.inspect(inspection{node: w.step.Node, thorough: true})
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.ContainsFunc(found.pods, func(pod v1.Pod) bool { return w.desired.Overlooks(&pod, w.step.Handle, w.step.saved.Claim()) }) {
		return errStale
	}
	return nil
}

func (w *worker) inspect(i inspection) (findings, error) {
	return w.inspections.Do(w.ctx, i, func() (found findings, err error) {
		if i.thorough {
			if found.pods, err = pods.On(w.ctx, w.client, i.node); err != nil {
				return found, err
			}
			if err = w.refreshNode(w.ctx, i.node); err != nil {
				return found, err
			}
		}
		w.mu.Lock()
		asked := w.actual.Revision()
		w.mu.Unlock()
		var probe actualstate.Probe
		if probe.BrakeUntil, err = w.liveness.Brake(w.ctx); err != nil {
			return found, err
		}
		probe.At = w.config.Clock.Now()
		// Under the brake nothing is forced without a thorough look, so the API server can be spared this read.
		var sampled bool
		if probe.Lease, sampled = w.liveness.RunOutInSample(i.node); i.thorough || !sampled || probe.BrakeUntil.IsZero() {
			if probe.Lease, err = w.liveness.Lease(w.ctx, i.node); err != nil {
				return found, err
			}
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.actual.SetProbe(i.node, asked, probe)
		w.replanNode(i.node)
		return found, nil
	})
}

// refreshNode returns once the cache knows the Node as well as a live read does.
func (c *Controller) refreshNode(ctx context.Context, name string) error {
	c.mu.Lock()
	known := c.actual.Node(name).Health.UID
	c.mu.Unlock()
	node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierr.Gone(err) {
		return c.await(ctx, mooring.Placement{Node: name}, func() bool {
			cached := c.actual.Node(name)
			return !cached.Exists || cached.Health.UID != known
		})
	}
	if err != nil {
		return fmt.Errorf("read node %s: %w", name, err)
	}
	return c.awaitNode(ctx, node)
}

func (c *Controller) awaitNode(ctx context.Context, node *v1.Node) error {
	return c.await(ctx, mooring.Placement{Node: node.Name}, func() bool {
		cached := c.actual.Node(node.Name)
		return reached(cached.ResourceVersion, node.ResourceVersion) || cached.Former != nil && cached.Former.Health.UID == node.UID
	})
}
