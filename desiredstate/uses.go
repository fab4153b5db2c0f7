package desiredstate

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/pods"
)

// Use is one entry of a pod's volumes that can outlive its node, followed to its PV.
type Use struct {
	// Source is the entry.
	Source *v1.Volume
	// Claim is zero for a volume that is written in the pod's spec.
	Claim types.NamespacedName
	// PersistentVolume is the one that the claim is bound to, if any. It may not exist.
	PersistentVolume string
	// Volume is nil unless it is the driver's.
	Volume *Volume
	// Unresolved is true of a claim that leads to no PV. What it holds is unknown.
	Unresolved bool
	// ReadOnly is false when in doubt. Access modes do not count, since Kubernetes does not enforce them.
	ReadOnly bool
}

// Uses resolves any pod, in the Cache or not, by the claims and PVs that are.
func (r *resolver) Uses(object *v1.Pod) (uses []Use) {
	p := &pod{Namespace: object.Namespace, UID: object.UID}
	for i := range object.Spec.Volumes {
		source := &object.Spec.Volumes[i]
		if pods.NodeLocal(source) {
			continue
		}
		u := r.follow(p, object, source)
		use := Use{Source: source, Volume: u.volume, Unresolved: !u.resolved, ReadOnly: u.resolved && mountsReadOnly(source)}
		if u.claimName != "" {
			use.Claim = u.claimKey()
		}
		if u.claim != nil && u.claim.boundTo != nil {
			use.PersistentVolume = u.claim.boundTo.name
			use.ReadOnly = use.ReadOnly || u.resolved && u.claim.boundTo.volume.ReadOnly
		}
		uses = append(uses, use)
	}
	return uses
}

func mountsReadOnly(source *v1.Volume) bool {
	return source.PersistentVolumeClaim != nil && source.PersistentVolumeClaim.ReadOnly ||
		source.CSI != nil && ptr.Deref(source.CSI.ReadOnly, false) ||
		source.NFS != nil && source.NFS.ReadOnly || source.ISCSI != nil && source.ISCSI.ReadOnly || source.FC != nil && source.FC.ReadOnly
}
