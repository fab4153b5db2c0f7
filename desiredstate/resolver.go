package desiredstate

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// resolver is the part of the Cache that leads from a pod's spec, through claims and PVs, to volumes. It knows no pod.
type resolver struct {
	driver     string
	translator mooring.Translator
	claims     map[types.NamespacedName]*claim
	volumes    map[string]*persistentVolume // by PV name
}

// Concerns reports whether a pod could want one of the driver's volumes. It reads no
// state, and may be called at any time.
func (r *resolver) Concerns(object *v1.Pod) bool {
	if object.Spec.NodeName == "" || pods.Finished(object) && object.DeletionTimestamp == nil {
		return false
	}
	for i := range object.Spec.Volumes {
		if source := &object.Spec.Volumes[i]; source.PersistentVolumeClaim != nil || source.Ephemeral != nil || r.inline(source, object.Namespace) != nil {
			return true
		}
	}
	return false
}

func (r *resolver) digest(object *v1.Pod) *pod {
	p := &pod{node: object.Spec.NodeName, Namespace: object.Namespace, Name: object.Name, UID: object.UID, Created: object.CreationTimestamp.Time}
	for i := range object.Spec.Volumes {
		if u := r.follow(p, object, &object.Spec.Volumes[i]); u.claimName != "" || u.volume != nil {
			p.uses = append(p.uses, u)
		}
	}
	return p
}

// follow leads one entry of a pod's volumes to the driver's volume, if it is one.
func (r *resolver) follow(p *pod, object *v1.Pod, source *v1.Volume) use {
	u := use{pod: p, claimName: pods.ClaimName(object, source), ephemeral: source.Ephemeral != nil}
	if u.claimName == "" {
		u.volume, u.resolved = r.inline(source, object.Namespace), true
	} else {
		u.claim = r.claims[u.claimKey()]
		u.volume, u.resolved = u.resolve()
	}
	return u
}

func (r *resolver) inline(source *v1.Volume, namespace string) *Volume {
	if r.translator == nil || pods.NodeLocal(source) {
		return nil
	}
	pv := r.translator.TranslatePodVolume(source, namespace)
	if pv == nil {
		return nil
	}
	volume, ok := mooring.VolumeOf(pv, nil)
	if !ok || !r.owns(volume) {
		return nil
	}
	volume.PersistentVolume, volume.Migrated = "", true
	return &Volume{Volume: volume}
}

// resolve returns a nil volume, and true, for a claim on another driver's PV.
func (u *use) resolve() (_ *Volume, resolved bool) {
	if u.claim == nil || u.claim.boundTo == nil || u.ephemeral && u.claim.owner != u.pod.UID {
		return nil, false
	}
	switch volume := u.claim.boundTo.volume; {
	case !volume.isOurs():
		return nil, volume != nil
	case volume.claimUID != u.claim.uid:
		return nil, false
	default:
		return volume, true
	}
}

func (r *resolver) owns(v mooring.Volume) bool { return v.Driver == r.driver || r.driver == AnyDriver }
