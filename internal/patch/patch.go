// Package patch builds JSON merge patches from typed values, so that outside text stays text.
package patch

import (
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Merge is a JSON merge patch. Fields left zero are not touched.
type Merge struct {
	Metadata Metadata   `json:"metadata"`
	Spec     NodeSpec   `json:"spec,omitzero"`
	Status   NodeStatus `json:"status,omitzero"`
}

// Metadata changes an object's metadata, provided it is still at ResourceVersion.
type Metadata struct {
	ResourceVersion string `json:"resourceVersion,omitempty"`
	// UID, if set, makes the patch fail on a namesake.
	UID types.UID `json:"uid,omitempty"`
	// Annotations with a nil value are removed.
	Annotations map[string]*string `json:"annotations,omitempty"`
	Finalizers  *[]string          `json:"finalizers,omitempty"`
	// ManagedFields, with one empty entry, clears them.
	ManagedFields []struct{} `json:"managedFields,omitempty"`
}

// OrNil makes an empty value remove its annotation.
func OrNil(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

// NodeSpec changes a Node's spec.
type NodeSpec struct {
	Unschedulable bool        `json:"unschedulable,omitempty"`
	Taints        *[]v1.Taint `json:"taints,omitempty"`
}

// NodeStatus changes a Node's status.
type NodeStatus struct {
	VolumesAttached *[]v1.AttachedVolume `json:"volumesAttached,omitempty"`
}

// JSON encodes a struct of plain data, which cannot fail.
func JSON[T any](value T) []byte {
	data, _ := json.Marshal(value)
	return data
}
