// Package nodes holds the rules about nodes that several packages share.
package nodes

import (
	v1 "k8s.io/api/core/v1"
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

// IDOf returns the node ID that a CSINode gives a Node: none, if it is still an earlier Node's.
func IDOf(node types.UID, id string, owner types.UID) string {
	if owner != "" && owner != node {
		return ""
	}
	return id
}

// Ready returns a Node's Ready condition, which is zero if it has none.
func Ready(node *v1.Node) v1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition
		}
	}
	return v1.NodeCondition{}
}
