package mooring

import (
	"slices"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"
)

// Volume is a disk as its driver knows it. Its identity is Driver and Handle,
// whichever PersistentVolume names it. Its slices and maps are shared: read them only.
type Volume struct {
	Driver string
	Handle string
	// PersistentVolume names the PV. It is empty for an in-tree volume written in a pod's spec.
	PersistentVolume string
	AccessModes      []v1.PersistentVolumeAccessMode
	FSType           string
	MountOptions     []string
	Attributes       map[string]string
	// SecretRef is the PV's controllerPublishSecretRef, or nil.
	SecretRef *v1.SecretReference
	// Block is true for a raw block volume.
	Block bool
	// ReadOnly comes from the PV, not from the pod.
	ReadOnly bool
	// Migrated is true for an in-tree volume that a [Translator] turned into a CSI one.
	Migrated bool
}

// MultiNode reports whether the volume may be attached to several nodes at once.
// A volume that lists no access mode may not.
func (v Volume) MultiNode() bool {
	return slices.Contains(v.AccessModes, v1.ReadWriteMany) || slices.Contains(v.AccessModes, v1.ReadOnlyMany)
}

// VolumeOf returns the volume that a PV describes, or false if it is not a CSI
// volume and the translator, which may be nil, does not make it one.
func VolumeOf(pv *v1.PersistentVolume, translator Translator) (Volume, bool) {
	name, migrated := pv.Name, pv.Spec.CSI == nil
	if migrated && translator != nil {
		pv = translator.TranslatePersistentVolume(pv)
	}
	// Neither CSI nor a JSON patch can carry a handle that is not UTF-8.
	if pv == nil || pv.Spec.CSI == nil || !utf8.ValidString(pv.Spec.CSI.VolumeHandle) {
		return Volume{}, false
	}
	source := pv.Spec.CSI
	return Volume{
		Driver:           source.Driver,
		Handle:           source.VolumeHandle,
		PersistentVolume: name,
		AccessModes:      pv.Spec.AccessModes,
		FSType:           source.FSType,
		MountOptions:     pv.Spec.MountOptions,
		Attributes:       source.VolumeAttributes,
		SecretRef:        source.ControllerPublishSecretRef,
		Block:            pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == v1.PersistentVolumeBlock,
		ReadOnly:         source.ReadOnly,
		Migrated:         migrated,
	}, true
}

// Placement is one volume on one node: the unit that is wanted, recorded and decided.
type Placement struct {
	Handle string
	Node   string
}

// Machine is the computer behind a node. Names are reused, so address it by NodeID.
type Machine struct {
	NodeName string
	// NodeID is the driver's name for the machine, from the CSINode. It is never empty in a call.
	NodeID string
	// ProviderID is the Node's spec.providerID, if it had one.
	ProviderID string
}

// Attachment is the argument of a [Backend] call.
//
// Attach gets every field. Detach must work after the PV, the Node and the
// CSINode are gone, so it can count only on Volume.Driver, Volume.Handle,
// Machine, Secrets, Force and Proof. Machine is the one that the volume was attached
// to, even if another now has its name.
type Attachment struct {
	Volume  Volume
	Machine Machine
	// Secrets is the content of Volume.SecretRef, read just before the call.
	Secrets Secrets
	// Force is set on a Detach when the node may still have the volume mounted.
	Force bool
	// Proof is the ground for Force.
	Proof Proof
}

// Secrets holds credentials. It hides its values when printed, logged or marshalled.
type Secrets map[string]string

const redacted = "[redacted]"

// String hides the values.
func (Secrets) String() string { return redacted }

// GoString hides the values from %#v.
func (Secrets) GoString() string { return redacted }

// MarshalText hides the values from JSON and from structured loggers.
func (Secrets) MarshalText() ([]byte, error) { return []byte(redacted), nil }
