package mooring

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/record"
)

// ErrOtherMachine is [MarkDown]'s error when the Node has been replaced or has
// rebooted since the caller read it.
var ErrOtherMachine = errors.New("the node has been replaced or has rebooted")

// MarkDown records that the caller has powered off the machine behind node, which
// it read before doing so. Volumes that no pod wants there are then detached at
// once, by any Controller in any process, even while the Node still says Ready.
//
// Call it only after the provider confirms that the machine is off: a wrong mark
// can give two writers. A new boot ID, or another Lease renewal or heartbeat, voids
// the mark. The caller needs get and patch on nodes, and get on their Leases.
func MarkDown(ctx context.Context, client kubernetes.Interface, node *v1.Node) error {
	if client == nil || node == nil {
		return errors.New("mooring: MarkDown needs a client and a node")
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return writeDownMark(ctx, client, node) })
	if err != nil {
		return fmt.Errorf("mark node %q down: %w", node.Name, err)
	}
	return nil
}

func writeDownMark(ctx context.Context, client kubernetes.Interface, meant *v1.Node) error {
	node, err := client.CoreV1().Nodes().Get(ctx, meant.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if node.UID != meant.UID || node.Status.NodeInfo.BootID != meant.Status.NodeInfo.BootID {
		return ErrOtherMachine
	}
	mark := record.DownMark{
		Version: record.NoteVersion, NodeUID: node.UID, BootID: node.Status.NodeInfo.BootID,
		Heartbeat: nodes.Ready(node).LastHeartbeatTime.UTC(),
	}
	lease, err := client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, node.Name, metav1.GetOptions{})
	if err != nil && !apierr.Gone(err) {
		return err
	}
	if err == nil && lease.Spec.RenewTime != nil {
		mark.Renewal = lease.Spec.RenewTime.UTC()
	}
	change := patch.Merge{Metadata: patch.Metadata{
		ResourceVersion: node.ResourceVersion,
		Annotations:     map[string]*string{record.KeyDown: new(record.Format(mark))},
	}}
	_, err = client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{})
	return err
}
