// Package survey reads a cluster once, for a command that has no watch and no history.
//
// A [Survey] has every VolumeAttachment and Node, and only those pods, claims and PVs that its caller
// adds, since there can be far more of them. A [Driver] puts what was read through the Controller's own decision.
package survey

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Survey is what has been read. It is not safe for concurrent use, and its fields are to be read only.
type Survey struct {
	// Now is when the reading began, so that a slow one does not age the Leases.
	Now         time.Time
	Attachments []*storagev1.VolumeAttachment
	Nodes       map[string]*v1.Node
	Pods        map[types.NamespacedName]*v1.Pod
	// Claims, Volumes and CSINodes have nil for what does not exist.
	Claims   map[types.NamespacedName]*v1.PersistentVolumeClaim
	Volumes  map[string]*v1.PersistentVolume
	CSINodes map[string]*storagev1.CSINode

	client   kubernetes.Interface
	census   machine.Census
	machines *machine.Tracker
	resolver *desiredstate.Cache
	// podsRead has the nodes whose pods have all been read.
	podsRead map[string]bool
	// pendingRead is true once every pod that may be waiting for a volume has been added.
	pendingRead bool
}

// Begin reads the VolumeAttachments, which the API cannot select by volume or by node, and the Nodes with their Leases.
func Begin(ctx context.Context, client kubernetes.Interface) (*Survey, error) {
	s := &Survey{
		Now: time.Now(), Nodes: map[string]*v1.Node{}, Pods: map[types.NamespacedName]*v1.Pod{},
		Claims: map[types.NamespacedName]*v1.PersistentVolumeClaim{}, Volumes: map[string]*v1.PersistentVolume{},
		CSINodes: map[string]*storagev1.CSINode{}, podsRead: map[string]bool{},
		client: client, machines: machine.NewTracker(), resolver: desiredstate.New(desiredstate.AnyDriver, intree.Translator{}),
	}
	err := Together(
		func() (err error) {
			s.Attachments, err = List[*storagev1.VolumeAttachment](ctx, client.StorageV1().VolumeAttachments(), "")
			return err
		},
		func() (err error) {
			s.census.Nodes, err = List[*v1.Node](ctx, client.CoreV1().Nodes(), "")
			return err
		},
		func() (err error) {
			s.census.Leases, err = List[*coordinationv1.Lease](ctx, client.CoordinationV1().Leases(v1.NamespaceNodeLease), "")
			return err
		})
	if err != nil {
		return nil, err
	}
	s.machines.Seed(s.census, s.Now)
	for _, node := range s.census.Nodes {
		s.Nodes[node.Name] = node
		for _, verdict := range notes(node, record.KeyVerdict) {
			s.machines.Adopt(node.Name, verdict, s.Now)
		}
	}
	return s, nil
}

// DriverOf returns the driver that a VolumeAttachment is for, which a bridge has in a label.
func DriverOf(va *storagev1.VolumeAttachment) string {
	return cmp.Or(va.Labels[record.KeyBridge], va.Spec.Attacher)
}

// SourceOf returns the name of a VolumeAttachment's PV, or "" if it has a spec of its own.
func SourceOf(va *storagev1.VolumeAttachment) string {
	return ptr.Deref(va.Spec.Source.PersistentVolumeName, "")
}

// Recorded reports whether Mooring has taken charge of a VolumeAttachment.
func Recorded(va *storagev1.VolumeAttachment) bool { return va.Annotations[record.KeyRecord] != "" }
