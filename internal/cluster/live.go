package cluster

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// A watch can lag by any amount. So before anything is taken by force, what that rests on is
// read from the API server. Each function here returns once the caches know as much as its read.

// maxPodLists are read at once. With an old etcd, the API server scans all the cluster's pods for each.
const maxPodLists = 4

// Proof is what [Model.Prove] read and the caches do not keep. It is shared: read it only.
type Proof struct {
	Pods []v1.Pod
	// At is when the reads began.
	At time.Time
}

// Prove reads a node's pods, then the Node, its Lease and if need be its CSINode.
// Callers share the reads, also those under way if they began after since.
func (m *Model) Prove(ctx context.Context, node string, since time.Time) (Proof, error) {
	takeTurn := func() time.Time {
		m.podLists <- struct{}{}
		return m.Clock.Now()
	}
	return m.proofs.Since(ctx, node, since, takeTurn, func(began time.Time) (proof Proof, err error) {
		proof.At = began
		proof.Pods, err = pods.On(ctx, m.Client, node)
		if <-m.podLists; err != nil {
			return proof, err
		}
		if err := m.RefreshMachine(ctx, node); err != nil {
			return proof, err
		}
		return proof, m.confirmNodeID(ctx, node)
	})
}

// confirmNodeID fails unless the cache has the node ID that the CSINode has now. Without
// that, a successor would pass for its predecessor rebooted, and its verdict for both.
func (m *Model) confirmNodeID(ctx context.Context, node string) error {
	if !m.Get(func(s *State) bool { return s.restsOnNodeID(node) }) {
		return nil
	}
	// A list, since the attacher's role has no get.
	list, err := m.Client.StorageV1().CSINodes().List(ctx, metav1.ListOptions{FieldSelector: feed.Named(node)})
	if err != nil {
		return fmt.Errorf("read CSINode %s: %w", node, err)
	}
	return m.Get(func(s *State) error {
		for i := range list.Items {
			id, owner := nodes.ID(&list.Items[i], m.Policy.Driver)
			if present := s.Actual.Machines().Present(node); nodes.IDOf(present.NodeUID, id, owner) != present.NodeID {
				return apierr.ErrStale
			}
		}
		return nil
	})
}

// restsOnNodeID reports whether the Node speaks for a volume that may be mounted, and a new node ID would change that.
func (s *State) restsOnNodeID(node string) bool {
	for p := range s.Actual.On(node) {
		holder := s.Actual.Attachment(p).Holder()
		if holder.Mountable() && !s.Actual.KnownByBoot(holder) && s.Actual.Whereabouts(holder, s.Now).Relation.Continues() {
			return true
		}
	}
	return false
}

// RefreshMachine reads a Node and its Lease.
func (m *Model) RefreshMachine(ctx context.Context, node string) error {
	if err := m.RefreshNode(ctx, node); err != nil {
		return err
	}
	before := m.Get(func(s *State) machine.Renewal { return s.Actual.Machines().Renewal(node) })
	lease, err := machine.ReadLease(ctx, m.Client, node)
	if lease == nil {
		return err
	}
	return m.Get(func(s *State) error {
		if s.Actual.Machines().Renewal(node) != before { // the watch may be ahead of this reading
			return apierr.ErrStale
		}
		s.Actual.SetLease(lease, s.Now)
		return nil
	})
}

// RefreshNode reads a Node.
func (m *Model) RefreshNode(ctx context.Context, name string) error {
	known := m.Get(func(s *State) machine.Identity { return s.Actual.Machines().Present(name) })
	node, err := apierr.Optional(m.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
	switch {
	case err != nil:
		return fmt.Errorf("read node %s: %w", name, err)
	case node != nil:
		return m.AwaitNode(ctx, node)
	}
	return m.Await(ctx, mooring.Placement{Node: name}, func(s *State) bool {
		return !s.Actual.Node(name).Exists || s.Actual.Machines().Present(name).NodeUID != known.NodeUID
	})
}

// AwaitNode returns once the watch has delivered this version of a Node, or a later one.
func (m *Model) AwaitNode(ctx context.Context, node *v1.Node) error {
	return m.Await(ctx, mooring.Placement{Node: node.Name}, func(s *State) bool {
		return Reached(s.Actual.Node(node.Name).ResourceVersion, node.ResourceVersion) || s.Actual.Machines().Former(node.Name).NodeUID == node.UID
	})
}

// Reached reports whether a resourceVersion is the target or later.
func Reached(version, target string) bool {
	order, err := resourceversion.CompareResourceVersion(version, target)
	return version == target || err == nil && order > 0
}
