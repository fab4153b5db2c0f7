package desiredstate

import (
	"cmp"
	"unique"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// claim is what is known under a claim's name, while that is Bound or a pod names it.
type claim struct {
	binding
	uses index.Set[*use]
}

// binding is zero unless the claim's phase is Bound.
type binding struct {
	uid, owner types.UID
	boundTo    *persistentVolume
}

// persistentVolume is what is known under a PV's name, while that exists or a claim is bound to it.
type persistentVolume struct {
	name string
	// volume is nil if it does not exist.
	volume *Volume
	claims index.Set[*claim]
}

// SetClaim adds or updates a claim.
func (c *Cache) SetClaim(object *v1.PersistentVolumeClaim) []mooring.Placement {
	key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
	if object.Status.Phase != v1.ClaimBound || object.Spec.VolumeName == "" {
		return c.DeleteClaim(key)
	}
	next := binding{uid: object.UID, boundTo: c.openVolume(object.Spec.VolumeName)}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		next.owner = owner.UID
	}
	return c.bind(key, next)
}

// DeleteClaim removes a claim.
func (c *Cache) DeleteClaim(key types.NamespacedName) []mooring.Placement {
	return c.bind(key, binding{})
}

func (c *Cache) bind(key types.NamespacedName, next binding) []mooring.Placement {
	known := c.openClaim(key)
	defer c.closeClaim(key, known)
	if known.binding == next {
		return nil
	}
	if old := known.boundTo; old != nil && old != next.boundTo {
		old.claims.Remove(known)
		c.closeVolume(old)
	}
	if known.binding = next; next.boundTo != nil {
		next.boundTo.claims.Add(known)
	}
	return c.relink(known, nil)
}

func (c *Cache) openClaim(key types.NamespacedName) *claim {
	known := c.claims[key]
	if known == nil {
		known = &claim{}
		c.claims[key] = known
	}
	return known
}

// closeClaim forgets a name that nothing needs.
func (c *Cache) closeClaim(key types.NamespacedName, known *claim) {
	if known.boundTo == nil && known.uses.Len() == 0 {
		delete(c.claims, key)
	}
}

const annotationProvisionedBy = "pv.kubernetes.io/provisioned-by"

// These stand for every PV of another driver, of which nothing more is kept.
var foreign, foreignReadOnly = &Volume{}, &Volume{ReadOnly: true}

// SetPersistentVolume adds or updates a PV, of any driver.
func (c *Cache) SetPersistentVolume(pv *v1.PersistentVolume) []mooring.Placement {
	return c.setVolume(pv.Name, c.volumeOf(pv))
}

// DeletePersistentVolume removes a PV.
func (c *Cache) DeletePersistentVolume(name string) []mooring.Placement {
	return c.setVolume(name, nil)
}

func (c *Cache) volumeOf(pv *v1.PersistentVolume) *Volume {
	volume, isCSI := mooring.VolumeOf(pv, c.translator)
	switch {
	case isCSI && c.owns(volume):
	case volume.ReadOnly:
		return foreignReadOnly
	default:
		return foreign
	}
	volume.Driver = cmp.Or(c.driver, volume.Driver) // one copy of the name for all volumes
	_, provisioned := pv.Annotations[annotationProvisionedBy]
	v := &Volume{Volume: volume, Deleting: pv.DeletionTimestamp != nil, provisioned: provisioned}
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Claim, v.claimUID = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}, ref.UID
	}
	v.class = unique.Make(cmp.Or(pv.Annotations[v1.BetaStorageClassAnnotation], pv.Spec.StorageClassName)).Value()
	return v
}

func (v *Volume) isOurs() bool { return v != nil && v != foreign && v != foreignReadOnly }

func (c *Cache) setVolume(name string, next *Volume) (changed []mooring.Placement) {
	known := c.openVolume(name)
	defer c.closeVolume(known)
	if old := known.volume; old.isOurs() {
		c.usesByPlacement.Undescribe(old.Handle, old)
	}
	if known.volume = next; next.isOurs() {
		c.usesByPlacement.Describe(next.Handle, next)
	}
	for bound := range known.claims.Values() {
		changed = c.relink(bound, changed)
	}
	return changed
}

func (c *Cache) openVolume(name string) *persistentVolume {
	known := c.volumes[name]
	if known == nil {
		known = &persistentVolume{name: name}
		c.volumes[name] = known
	}
	return known
}

// closeVolume forgets a name that nothing needs.
func (c *Cache) closeVolume(known *persistentVolume) {
	if known.volume == nil && known.claims.Len() == 0 {
		delete(c.volumes, known.name)
	}
}

// relink resolves every use of a claim again.
func (c *Cache) relink(known *claim, changed []mooring.Placement) []mooring.Placement {
	for u := range known.uses.Values() {
		volume, resolved := u.resolve()
		if volume == u.volume && resolved == u.resolved {
			continue
		}
		if u.volume != nil && (volume == nil || volume.Handle != u.volume.Handle) {
			changed = append(changed, u.placement())
		}
		c.unlink(u)
		u.volume, u.resolved = volume, resolved
		c.link(u)
		if volume != nil {
			changed = append(changed, u.placement())
		}
	}
	return changed
}
