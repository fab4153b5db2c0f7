// Package nodes holds the rules about nodes that several packages share.
package nodes

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ID returns a driver's node ID from a CSINode, and the UID of the Node that owns that, if any.
func ID(csiNode *storagev1.CSINode, driver string) (id string, owner types.UID) {
	for _, registered := range csiNode.Spec.Drivers {
		if registered.Name == driver {
			id = registered.NodeID
		}
	}
	for _, ref := range csiNode.OwnerReferences {
		if ref.Kind == "Node" {
			owner = ref.UID
		}
	}
	return id, owner
}
