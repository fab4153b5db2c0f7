package mooring

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/internal/record"
)

// An operator sets AnnotationOverride on one VolumeAttachment to end a wait that
// only a person can judge. Neither value takes a mounted volume from a Live node.
const (
	AnnotationOverride = "k8s-mooring.github.io/override"
	// OverrideMachineOff says that the machine is powered off, so a detach is safe.
	OverrideMachineOff = "machine-off"
	// OverrideDetached says that the volume is off the machine, so no detach is needed.
	OverrideDetached = "detached"
)

// AnnotationDetachFences answers [Backend.DetachFences] for the volumes of a StorageClass, or else
// of the CSIDriver, that has it. Any value but "true" counts as false.
const AnnotationDetachFences = "k8s-mooring.github.io/detach-fences"

// LeaderLease names the Lease by which external-attacher elects its leader. A program that
// replaces it must elect by the same one, in the same namespace, or a rollout runs both.
func LeaderLease(driver string) string { return record.LeaderLease(driver) }

const uniqueNamePrefix = "kubernetes.io/csi/"

// UniqueName is a volume's name in a Node's volumesAttached and volumesInUse.
func UniqueName(driver, handle string) v1.UniqueVolumeName {
	return v1.UniqueVolumeName(uniqueNamePrefix + driver + "^" + handle)
}

// ParseUniqueName reverses [UniqueName]. The handle may contain any character.
func ParseUniqueName(name v1.UniqueVolumeName) (driver, handle string, ok bool) {
	rest, isCSI := strings.CutPrefix(string(name), uniqueNamePrefix)
	driver, handle, _ = strings.Cut(rest, "^")
	if !isCSI || driver == "" || handle == "" {
		return "", "", false
	}
	return driver, handle, true
}

// AttachmentName is the name under which a kubelet looks for a VolumeAttachment.
func AttachmentName(driver, handle, node string) string {
	sum := sha256.Sum256([]byte(handle + driver + node))
	return "csi-" + hex.EncodeToString(sum[:])
}
