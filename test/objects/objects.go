// Package objects builds the plain Kubernetes objects that the fake, the tests and the benchmarks share.
package objects

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/record"
)

const (
	// Namespace holds the pods and claims.
	Namespace = metav1.NamespaceDefault
	// AppLabel has a pod's name, or its workload's.
	AppLabel = "app"
)

// Pod mounts each of the claims.
func Pod(name, node string, claims ...string) *v1.Pod {
	pod := &v1.Pod{Namespace: Namespace, Name: name, Labels: map[string]string{AppLabel: name}}
	app := v1.Container{Name: "app", Image: "example.invalid/app"}
	for i, claim := range claims {
		volume := v1.Volume{Name: fmt.Sprintf("data-%d", i),
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		app.VolumeMounts = append(app.VolumeMounts, v1.VolumeMount{Name: volume.Name, MountPath: "/" + volume.Name})
	}
	pod.Spec.NodeName, pod.Spec.Containers = node, []v1.Container{app}
	return pod
}

// Spec is that of a CSI volume, ReadWriteOnce unless modes are given.
func Spec(driver, handle string, modes ...v1.PersistentVolumeAccessMode) v1.PersistentVolumeSpec {
	if len(modes) == 0 {
		modes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	}
	spec := v1.PersistentVolumeSpec{AccessModes: modes,
		CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}
	return spec
}

// Bound returns a PV and a claim of one name, bound to each other. The claim's UID is its name.
func Bound(name string, spec v1.PersistentVolumeSpec) (*v1.PersistentVolume, *v1.PersistentVolumeClaim) {
	spec.Capacity = v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}
	claim := &v1.PersistentVolumeClaim{
		Namespace: Namespace, Name: name, UID: types.UID(name), Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, AccessModes: spec.AccessModes, Capacity: spec.Capacity},
	}
	claim.Spec.VolumeName, claim.Spec.VolumeMode = name, spec.VolumeMode
	claim.Spec.AccessModes, claim.Spec.Resources.Requests = spec.AccessModes, spec.Capacity
	spec.ClaimRef = &v1.ObjectReference{Namespace: Namespace, Name: name, UID: claim.UID}
	return &v1.PersistentVolume{Name: name, Spec: spec}, claim
}

// CreateBound stores what Bound returns.
func CreateBound(ctx context.Context, client kubernetes.Interface, name string, spec v1.PersistentVolumeSpec) error {
	pv, claim := Bound(name, spec)
	claim.UID = ""
	claims := client.CoreV1().PersistentVolumeClaims(Namespace)
	stored, err := claims.Create(ctx, claim, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pv.Spec.ClaimRef.UID, stored.Status = stored.UID, claim.Status
	if _, err = client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err == nil {
		_, err = claims.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
	}
	return err
}

// Request is the VolumeAttachment that Kubernetes would create for a PV named after its handle.
func Request(driver, handle, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		Name: mooring.AttachmentName(driver, handle, node),
		Spec: storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &handle}},
	}
}

// Node is ready, and leaves attaching to a controller.
func Node(name string) *v1.Node {
	node := &v1.Node{Name: name, Annotations: map[string]string{record.KeyManagedNode: "true"}}
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	node.Status.NodeInfo.BootID = "boot-" + name
	return node
}

// CSINode registers one driver.
func CSINode(name, driver, nodeID string) *storagev1.CSINode {
	node := &storagev1.CSINode{Name: name}
	node.Spec.Drivers = []storagev1.CSINodeDriver{{Name: driver, NodeID: nodeID}}
	return node
}

// Lease is a node's.
func Lease(node string, renewed time.Time, duration time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		Namespace: v1.NamespaceNodeLease, Name: node,
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &node, LeaseDurationSeconds: new(int32(duration / time.Second)),
			RenewTime: new(metav1.NewMicroTime(renewed.Truncate(time.Microsecond))),
		},
	}
}

// CreateNode stores a Node with no kubelet behind it, and its CSINode, whose node ID is "i-NAME".
func CreateNode(ctx context.Context, client kubernetes.Interface, name, driver string) error {
	if _, err := client.CoreV1().Nodes().Create(ctx, Node(name), metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := client.StorageV1().CSINodes().Create(ctx, CSINode(name, driver, "i-"+name), metav1.CreateOptions{})
	return err
}
