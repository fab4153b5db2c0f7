package feed

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
)

// Named is the field selector for one object.
func Named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// Pods feeds the pods of every namespace.
func Pods(c kubernetes.Interface, selector string, sink Sink[*v1.Pod]) Feed {
	return New(func() Client[*v1.PodList] { return c.CoreV1().Pods("") }, selector, sink)
}

// Nodes feeds Nodes.
func Nodes(c kubernetes.Interface, selector string, sink Sink[*v1.Node]) Feed {
	return New(func() Client[*v1.NodeList] { return c.CoreV1().Nodes() }, selector, sink)
}

// Claims feeds the claims of every namespace.
func Claims(c kubernetes.Interface, selector string, sink Sink[*v1.PersistentVolumeClaim]) Feed {
	return New(func() Client[*v1.PersistentVolumeClaimList] { return c.CoreV1().PersistentVolumeClaims("") }, selector, sink)
}

// PersistentVolumes feeds PVs.
func PersistentVolumes(c kubernetes.Interface, selector string, sink Sink[*v1.PersistentVolume]) Feed {
	return New(func() Client[*v1.PersistentVolumeList] { return c.CoreV1().PersistentVolumes() }, selector, sink)
}

// CSINodes feeds CSINodes.
func CSINodes(c kubernetes.Interface, selector string, sink Sink[*storagev1.CSINode]) Feed {
	return New(func() Client[*storagev1.CSINodeList] { return c.StorageV1().CSINodes() }, selector, sink)
}

// CSIDrivers feeds CSIDrivers.
func CSIDrivers(c kubernetes.Interface, selector string, sink Sink[*storagev1.CSIDriver]) Feed {
	return New(func() Client[*storagev1.CSIDriverList] { return c.StorageV1().CSIDrivers() }, selector, sink)
}

// VolumeAttachments feeds VolumeAttachments.
func VolumeAttachments(c kubernetes.Interface, selector string, sink Sink[*storagev1.VolumeAttachment]) Feed {
	return New(func() Client[*storagev1.VolumeAttachmentList] { return c.StorageV1().VolumeAttachments() }, selector, sink)
}

// StorageClasses feeds StorageClasses.
func StorageClasses(c kubernetes.Interface, selector string, sink Sink[*storagev1.StorageClass]) Feed {
	return New(func() Client[*storagev1.StorageClassList] { return c.StorageV1().StorageClasses() }, selector, sink)
}

// NodeLeases feeds the Leases of nodes.
func NodeLeases(c kubernetes.Interface, selector string, sink Sink[*coordinationv1.Lease]) Feed {
	return New(func() Client[*coordinationv1.LeaseList] { return c.CoordinationV1().Leases(v1.NamespaceNodeLease) }, selector, sink)
}

// WithoutManagedFields is a Trim that drops the largest part of most small objects.
func WithoutManagedFields[T Object](object T) T {
	object.SetManagedFields(nil)
	return object
}

// TrimNode is a Trim that drops the bulk of a Node.
func TrimNode(node *v1.Node) *v1.Node {
	node.ManagedFields = nil
	node.Status.Images, node.Status.Capacity, node.Status.Allocatable = nil, nil, nil
	return node
}
