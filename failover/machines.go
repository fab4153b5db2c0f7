package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/kinship"
	"github.com/k8s-mooring/mooring/internal/text"
)

// tenure is what a pod's records have shown of how long the node's present machine has had its name.
// It is remembered because a detach takes the records away.
type tenure struct {
	// heldAt is when the oldest record was made for this boot of the machine, under an earlier Node object.
	heldAt time.Time
	// displacedAt is when a record was last seen to name another machine.
	displacedAt time.Time
	// readFor is the machine that the records were read for. They can say nothing new until it changes.
	readFor *incarnation
}

type incarnation struct{ nodeID, bootID string }

// noteTenure reads the records of the pods that Down alone does not cut off: those with a volume that has no record.
func (p *pass) noteTenure(ctx context.Context, candidates []candidate) error {
	for _, c := range candidates {
		if c.unrecorded == "" {
			continue
		}
		node, err := p.describeNode(ctx)
		if err != nil {
			return err
		}
		present := incarnation{node.ID(), node.Health.BootID}
		if ptr.Equal(c.tenure.readFor, &present) {
			continue
		}
		for _, handle := range c.handles {
			va, err := p.readRecord(ctx, handle)
			if err != nil {
				return err
			}
			if va != nil {
				c.tenure.note(p.digest(va), node, p.config.Clock.Now())
			}
		}
		c.tenure.readFor = &present
	}
	return nil
}

func (t *tenure) note(r *actualstate.Record, node *actualstate.Node, now time.Time) {
	if !r.Mountable() {
		return
	}
	switch saved, kin := kinship.Of(r, node); {
	case kin == kinship.OtherMachine:
		t.displacedAt = now
	case kin == kinship.SameMachine && !kinship.SameObject(r, saved, node) && (t.heldAt.IsZero() || r.Created.Before(t.heldAt)):
		t.heldAt = r.Created
	}
}

// mayRunElsewhere reports whether the pod has not started since the present machine is known to have the node's name.
func (p *pass) mayRunElsewhere(c candidate) bool {
	started := lastStart(c.Pod)
	vouchedFor := !c.tenure.heldAt.IsZero() && !started.Before(c.tenure.heldAt)
	return p.predatesNode(c.Pod) && !vouchedFor || !started.After(c.tenure.displacedAt)
}

func (p *pass) predatesNode(pod *v1.Pod) bool { return lastStart(pod).Unix() < p.seen.created }

// lastStart is when a container of the pod last started, or else when it was given its node.
func lastStart(pod *v1.Pod) time.Time {
	times := []time.Time{pod.CreationTimestamp.Time}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionTrue {
			times = append(times, condition.LastTransitionTime.Time)
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, state := range []v1.ContainerState{status.State, status.LastTerminationState} {
			if state.Running != nil {
				times = append(times, state.Running.StartedAt.Time)
			} else if state.Terminated != nil {
				times = append(times, state.Terminated.StartedAt.Time)
			}
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// machineOff asks the backend about the node's present machine, or its last if the Node is deleted.
func (p *pass) machineOff(ctx context.Context) bool {
	if _, able := p.backend.(mooring.MachineChecker); able && p.node != nil {
		node, err := p.describeNode(ctx)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot learn the machine's state", "node", p.name)
			return false
		}
		p.machine = mooring.Machine{NodeName: p.name, ProviderID: node.ProviderID, NodeID: node.ID()}
	}
	return p.isOff(ctx, p.machine)
}

// isOff is false unless the backend says otherwise.
func (p *pass) isOff(ctx context.Context, machine mooring.Machine) bool {
	checker, able := p.backend.(mooring.MachineChecker)
	if !able || machine.NodeID == "" {
		return false
	}
	if off, asked := p.off[machine]; asked {
		return off
	}
	state, err := checker.MachineState(ctx, machine)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		klog.FromContext(ctx).Error(errors.New(text.Line(err.Error())), "Cannot learn the machine's state", "node", p.name)
	}
	p.off[machine] = err == nil && state.Off()
	return p.off[machine]
}

// describeNode returns the node as a reconciler knows it.
func (p *pass) describeNode(ctx context.Context) (*actualstate.Node, error) {
	if p.described != nil {
		return p.described, nil
	}
	// A list, because the Controller's role does not allow a get.
	found, err := p.client.StorageV1().CSINodes().List(ctx, metav1.ListOptions{FieldSelector: feed.Named(p.name)})
	if err != nil {
		return nil, fmt.Errorf("read the CSINode: %w", err)
	}
	cache := actualstate.New(p.config.Driver, nil)
	for i := range found.Items {
		cache.SetCSINode(&found.Items[i])
	}
	if p.node != nil {
		cache.SetNode(p.node, p.config.Clock.Now())
	}
	p.described = cache.Node(p.name)
	return p.described, nil
}
