// Package taint owns the NoSchedule taint that keeps pods off a node that was failed over or has
// a dead mount. A replacement pod that landed there would keep the mount in use, and wait for itself.
//
// The Controller and failover each run a [Keeper], perhaps in different processes, so the taint's
// value says which of them wants it. Failover's stays for as long as the dead mount does. The
// Controller's goes after five minutes, since nobody has asked for the node to be kept out of service.
package taint

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/internal/work"
)

// Owner is who wants the taint on a node.
type Owner string

// The owners.
const (
	Nobody     Owner = "Nobody"
	Controller Owner = "Controller"
	Failover   Owner = "Failover"
)

const (
	// liveLimit is how long the Controller's taint stays on a Live node.
	liveLimit = 5 * time.Minute
	// takeOverAfter is when the Controller makes failover's taint its own, once. If
	// failover still runs, it takes it back. If it has been turned off, the taint goes in time.
	takeOverAfter = 4 * time.Minute
	workers       = 8
	conflictTries = 5
)

// facts is what the rule goes by.
type facts struct {
	present   Owner
	live      bool
	liveFor   time.Duration
	deadMount bool
	takenOver bool
}

// wanted is the rule: who should have the taint, in the eyes of one owner.
func wanted(self Owner, f facts) Owner {
	switch {
	case self == Failover && !f.live:
		return f.present
	case self == Failover && f.deadMount:
		return Failover
	case self == Failover:
		return Nobody
	case f.present == Failover && (!f.live || f.liveFor < takeOverAfter || f.takenOver):
		return Failover
	case f.present == Failover, f.deadMount && (!f.live || f.liveFor < liveLimit):
		return Controller
	default:
		return Nobody
	}
}

// Keeper applies the rule for one owner.
type Keeper struct {
	model  *cluster.Model
	self   Owner
	key    string
	warned sync.Once
	// takenOver has, for each node, when the spell of being Live began in which that was done. The model's lock guards it.
	takenOver map[string]time.Time
}

// NewKeeper returns a Keeper that has started nothing.
func NewKeeper(model *cluster.Model, self Owner) *Keeper {
	return &Keeper{model: model, self: self, key: record.KeyTaint(model.Policy.Driver), takenOver: map[string]time.Time{}}
}

// Run keeps every Node's taint in line until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	work.OnChanges(ctx, k.model, work.Queue{
		Workers: workers, Failure: "Cannot change the node's taints, will retry", Do: k.keep,
		Reads: cluster.Filter{Nodes: true, Machines: true},
		Select: func(s *cluster.State, c cluster.Changes) []string {
			return slices.DeleteFunc(cluster.Distinct(c.Nodes, c.Machines), func(name string) bool {
				f := k.facts(s, name)
				return f.present == Nobody && !f.deadMount
			})
		},
	})
}

func (k *Keeper) facts(s *cluster.State, name string) facts {
	node, verdict := s.Actual.Node(name), s.Actual.Machines().Judge(name)
	f := facts{
		present: Nobody, live: verdict.State == mooring.Live, liveFor: s.Now.Sub(verdict.Since), takenOver: k.takenOver[name].Equal(verdict.Since),
		// While one is still stored, the next leader would take a new pod's mount for it.
		deadMount: node.DeadMounts != "" || s.Actual.DeadMountAnnotation(name, s.Now) != "",
	}
	if i := slices.IndexFunc(node.Taints, k.isOurs); i >= 0 && node.Taints[i].Value == record.TaintDeadMount {
		f.present = Controller
	} else if i >= 0 {
		f.present = Failover
	} else {
		// One that is not stored yet is about to be, by a write that a detach waits for and ours would only get in the way of.
		f.deadMount = node.DeadMounts != "" && s.Actual.DeadMountAnnotation(name, s.Now) != ""
		delete(k.takenOver, name)
	}
	return f
}

func (k *Keeper) isOurs(taint v1.Taint) bool { return taint.Key == k.key }

func (k *Keeper) keep(ctx context.Context, name string) (again time.Duration, err error) {
	var last facts
	err = k.write(ctx, name, func(f facts) Owner { last = f; return wanted(k.self, f) })
	if apierrors.IsForbidden(err) {
		k.warned.Do(func() {
			klog.FromContext(ctx).Error(err, "This account may not patch nodes, so pods are not kept off a node with a dead mount; grant the roles in deploy/rbac")
		})
		return liveLimit, nil
	}
	if err == nil && k.self == Controller && last.present == Failover && wanted(k.self, last) == Controller {
		k.model.Read(func(s *cluster.State) { k.takenOver[name] = s.Actual.Machines().Judge(name).Since })
	}
	for _, limit := range []time.Duration{takeOverAfter, liveLimit} {
		if last.live && last.liveFor < limit {
			return limit - last.liveFor, err
		}
	}
	return 0, err
}

// Raise taints a lost node for failover, and returns once that is done. It reports whether that took a request.
func (k *Keeper) Raise(ctx context.Context, name string) (waited bool, _ error) {
	err := k.write(ctx, name, func(f facts) Owner {
		waited = waited || f.present != Failover
		return Failover
	})
	return waited, err
}

func (k *Keeper) write(ctx context.Context, name string, want func(facts) Owner) (err error) {
	for range conflictTries {
		var change *patch.Merge
		var owner Owner
		k.model.Read(func(s *cluster.State) {
			node, f := s.Actual.Node(name), k.facts(s, name)
			if !node.Exists {
				return
			}
			if owner = want(f); owner != f.present {
				change = &patch.Merge{Metadata: patch.Metadata{ResourceVersion: node.ResourceVersion}, Spec: patch.NodeSpec{Taints: k.with(node.Taints, owner)}}
			}
		})
		if change == nil {
			return nil
		}
		var node *v1.Node
		if node, err = k.model.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}); err == nil {
			klog.FromContext(ctx).Info("Changed the taint", "node", name, "taint", k.key, "wantedBy", owner)
			return k.model.AwaitNode(ctx, node)
		}
		if !apierr.Stale(err) || k.model.RefreshNode(ctx, name) != nil {
			break
		}
	}
	return fmt.Errorf("change the taints of node %s: %w", name, err)
}

func (k *Keeper) with(taints []v1.Taint, owner Owner) *[]v1.Taint {
	taints = slices.DeleteFunc(slices.Clone(taints), k.isOurs)
	switch owner {
	case Failover:
		taints = append(taints, v1.Taint{Key: k.key, Effect: v1.TaintEffectNoSchedule})
	case Controller:
		taints = append(taints, v1.Taint{Key: k.key, Value: record.TaintDeadMount, Effect: v1.TaintEffectNoSchedule})
	case Nobody:
	}
	return &taints
}
