package actualstate

import (
	"encoding/json"
	"hash/crc32"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/patch"
)

// Saved is what a VolumeAttachment keeps so that a detach works with the PV, the
// Node and the CSINode gone. It is comparable.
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

	// Rebooted is true if BootID was brought up to date on the same Node object. It may then be
	// a successor's, whose CSINode still had NodeID, so it does not vouch for a later node ID.
	Rebooted bool `json:"rebooted,omitempty"`

	// Fences is the backend's answer to DetachFences.
	Fences    bool `json:"fences,omitempty"`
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

const savedVersion = 1

// envelope carries a checksum because one wrong letter in a node ID would look
// like another machine, and so like a reason to detach by force.
type envelope struct {
	Version int `json:"v"`
	Saved
	Sum uint32 `json:"sum,omitempty"`
}

func seal(s Saved) envelope {
	e := envelope{Version: savedVersion, Saved: s}
	e.Sum = crc32.ChecksumIEEE(patch.JSON(e))
	return e
}

// Annotations returns the annotations that store s on a VolumeAttachment.
func (s Saved) Annotations() map[string]string {
	annotations := map[string]string{keys.Record: string(patch.JSON(seal(s)))}
	if s.NodeID != "" {
		annotations[keys.NodeID] = s.NodeID
	}
	return annotations
}

func parseSaved(text string) (Saved, bool) {
	var e envelope
	if json.Unmarshal([]byte(text), &e) != nil || e.Handle == "" || e != seal(e.Saved) {
		return Saved{}, false
	}
	return e.Saved, true
}
