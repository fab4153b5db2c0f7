package record

import (
	"encoding/json"
	"hash/crc32"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/patch"
)

// Saved is what a VolumeAttachment keeps so that a detach works with the PV, the
// Node and the CSINode gone. It is comparable.
//
// A new field must be omitempty, so that the checksums of older records still hold.
type Saved struct {
	Handle         string `json:"handle"`
	ClaimNamespace string `json:"claimNamespace,omitempty"`
	ClaimName      string `json:"claimName,omitempty"`
	// SecretNamespace and SecretName locate the secret. Its value is never saved.
	SecretNamespace string `json:"secretNamespace,omitempty"`
	SecretName      string `json:"secretName,omitempty"`

	NodeID     string    `json:"nodeID,omitempty"`
	ProviderID string    `json:"providerID,omitempty"`
	NodeUID    types.UID `json:"nodeUID,omitempty"`
	BootID     string    `json:"bootID,omitempty"`
	SystemUUID string    `json:"systemUUID,omitempty"`
	// FormerNodeID is what the driver called this same machine before it took NodeID.
	FormerNodeID string `json:"formerNodeID,omitempty"`

	// Rebooted is true if BootID was brought up to date on the same Node object. It may then be
	// a successor's, whose CSINode still had NodeID, so it does not vouch for a later node ID.
	Rebooted bool `json:"rebooted,omitempty"`
	// HeldBack is true if only a reboot speaks against an attachment that was confirmed.
	HeldBack bool `json:"heldBack,omitempty"`
	// StandsFor is the boot in which the driver refused to attach again, so that the attachment stands as it was.
	StandsFor string `json:"standsFor,omitempty"`

	// Fences says whether a detach cuts a running machine off.
	Fences bool `json:"fences,omitempty"`
	// ByClass is true if the StorageClass said so, which is remembered in case that is deleted.
	ByClass   bool `json:"byClass,omitempty"`
	MultiNode bool `json:"multiNode,omitempty"`
	// Owned is true if a pod wanted the volume here, so Mooring removes the record when none does.
	Owned bool `json:"owned,omitempty"`
	// WasAttached is true if the attachment was once confirmed, whatever the status now says.
	WasAttached bool `json:"wasAttached,omitempty"`
}

// Claim is the claim that the volume was attached for.
func (s Saved) Claim() types.NamespacedName {
	return types.NamespacedName{Namespace: s.ClaimNamespace, Name: s.ClaimName}
}

// Each version only adds fields, so one type reads them all.
const savedVersion = 2

// envelope carries a checksum because one wrong letter in a node ID would look
// like another machine, and so like a reason to detach by force.
type envelope struct {
	Version int `json:"v"`
	Saved
	Sum uint32 `json:"sum,omitempty"`
}

func seal(version int, s Saved) envelope {
	e := envelope{Version: version, Saved: s}
	e.Sum = crc32.ChecksumIEEE(patch.JSON(e))
	return e
}

// Annotations returns the annotations that store s on a VolumeAttachment.
func (s Saved) Annotations() map[string]string {
	annotations := map[string]string{KeyRecord: string(patch.JSON(seal(savedVersion, s)))}
	if s.NodeID != "" {
		annotations[KeyNodeID] = s.NodeID
	}
	return annotations
}

// ParseSaved reads the [KeyRecord] annotation. It returns false for one that is damaged.
func ParseSaved(text string) (Saved, bool) {
	var e envelope
	if json.Unmarshal([]byte(text), &e) != nil || e.Handle == "" || e.Version < 1 || e.Version > savedVersion || e != seal(e.Version, e.Saved) {
		return Saved{}, false
	}
	return e.Saved, true
}
