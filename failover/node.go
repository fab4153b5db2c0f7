package failover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/patch"
)

const (
	// While pods are on their way out, a node is looked at every tenth of the time that has taken, within these bounds.
	busyPoll = 100 * time.Millisecond
	idlePoll = 30 * time.Second
)

// pass is one look at one node. All that it acts on is read from the API server.
type pass struct {
	*Controller
	*nodeCase
	name string
	seen signs
	// mounted is the last volumesInUse of the Node.
	mounted []v1.UniqueVolumeName
	// node is nil if it has been deleted.
	node *v1.Node
	// described and off keep answers that each of the node's pods may need.
	described *actualstate.Node
	off       map[mooring.Machine]bool
	events    []eventsink.Event
}

func (c *Controller) signsOf(node *v1.Node) signs {
	_, deadMounts := node.Annotations[keys.DeadMounts(c.config.Driver)]
	_, managed := node.Annotations[keys.ManagedNode]
	ready := nodes.Ready(node)
	return signs{
		health: mooring.HealthOf(node), created: node.CreationTimestamp.Unix(), deadMounts: deadMounts, unmanaged: !managed,
		tainted:      slices.ContainsFunc(node.Spec.Taints, c.isOurs),
		shuttingDown: c.config.OnShutdown && ready.Status == v1.ConditionFalse && strings.Contains(ready.Message, "node is shutting down"),
	}
}

func (c *Controller) isOurs(taint v1.Taint) bool {
	return taint.Key == keys.FailoverTaint(c.config.Driver)
}

// run returns when to look again, or zero to wait for the Node to change.
func (p *pass) run(ctx context.Context) (again time.Duration, _ error) {
	node, err := p.client.CoreV1().Nodes().Get(ctx, p.name, metav1.GetOptions{})
	switch gone := apierr.Gone(err); {
	case err != nil && !gone:
		return 0, fmt.Errorf("read the Node: %w", err)
	case gone != p.seen.deleted || !gone && node.UID != p.seen.health.UID:
		return 0, nil // the watch has news on the way
	case gone && p.liveAs == p.seen.health:
		return 0, nil // it has vanished
	case !gone:
		p.node, p.seen, p.mounted = node, p.signsOf(node), node.Status.VolumesInUse
	}
	verdict, err := p.liveness.Judge(ctx, p.name, mooring.Evidence{Health: p.seen.health, Deleted: p.seen.deleted})
	if err != nil {
		return 0, err
	}
	p.liveAs = mooring.NodeHealth{}
	if verdict.State == mooring.Live || verdict.State == mooring.Vanished {
		p.movingSince, p.liveAs = time.Time{}, p.seen.health
		if p.seen.shuttingDown && p.node != nil {
			err = p.deleteForShutdown(ctx)
		} else if !p.seen.deadMounts {
			err = p.setTaint(ctx, false)
		}
		return p.until(verdict.Recheck, 0), err
	}
	left, err := p.movePods(ctx, verdict.State == mooring.Down, verdict.Braked)
	if left == 0 && p.seen.deleted {
		return 0, err
	}
	again = idlePoll
	if !p.movingSince.IsZero() {
		again = min(max(busyPoll, p.config.Clock.Since(p.movingSince)/10), idlePoll)
	}
	return p.until(verdict.Recheck, again), err
}

// until returns the sooner of two times to look again, where zero means never.
func (p *pass) until(recheck time.Time, otherwise time.Duration) time.Duration {
	if left := max(time.Millisecond, recheck.Sub(p.config.Clock.Now())); !recheck.IsZero() && (otherwise == 0 || left < otherwise) {
		return left
	}
	return otherwise
}

func (p *pass) setTaint(ctx context.Context, tainted bool) error {
	if p.node == nil || p.seen.tainted == tainted {
		return nil
	}
	taints := slices.DeleteFunc(slices.Clone(p.node.Spec.Taints), p.isOurs)
	if tainted {
		taints = append(taints, v1.Taint{Key: keys.FailoverTaint(p.config.Driver), Effect: v1.TaintEffectNoSchedule})
	}
	change := patch.Merge{Metadata: patch.Metadata{ResourceVersion: p.node.ResourceVersion}, Spec: patch.NodeSpec{Taints: &taints}}
	if _, err := p.client.CoreV1().Nodes().Patch(ctx, p.name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("change the Node's taints: %w", err)
	}
	p.seen.tainted = tainted
	klog.FromContext(ctx).Info("Changed the failover taint", "node", p.name, "tainted", tainted)
	return nil
}
