package desiredstate

import (
	"cmp"
	"unique"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
)

// claim is a claim in phase Bound.
type claim struct {
	uid    types.UID
	owner  types.UID
	volume string
}

// SetClaim adds or updates a claim.
func (c *Cache) SetClaim(object *v1.PersistentVolumeClaim) []mooring.Placement {
	key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
	if object.Status.Phase != v1.ClaimBound || object.Spec.VolumeName == "" {
		return c.DeleteClaim(key)
	}
	next := claim{uid: object.UID, volume: object.Spec.VolumeName}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		next.owner = owner.UID
	}
	if c.claims[key] == next {
		return nil
	}
	c.claimsByVolume.Remove(c.claims[key].volume, key)
	c.claims[key] = next
	c.claimsByVolume.Add(next.volume, key)
	return c.relink(key, nil)
}

// DeleteClaim removes a claim.
func (c *Cache) DeleteClaim(key types.NamespacedName) []mooring.Placement {
	c.claimsByVolume.Remove(c.claims[key].volume, key)
	delete(c.claims, key)
	return c.relink(key, nil)
}

const annotationProvisionedBy = "pv.kubernetes.io/provisioned-by"

// These stand for every PV of another driver, of which nothing more is kept.
var foreign, foreignReadOnly = &Volume{}, &Volume{ReadOnly: true}

// SetPersistentVolume adds or updates a PV, of any driver.
func (c *Cache) SetPersistentVolume(pv *v1.PersistentVolume) []mooring.Placement {
	c.dropVolume(pv.Name)
	volume, isCSI := mooring.VolumeOf(pv, c.translator)
	switch {
	case isCSI && c.owns(volume):
		volume.Driver = cmp.Or(c.driver, volume.Driver) // one copy of the name for all volumes
		_, provisioned := pv.Annotations[annotationProvisionedBy]
		v := &Volume{Volume: volume, Deleting: pv.DeletionTimestamp != nil, provisioned: provisioned}
		if ref := pv.Spec.ClaimRef; ref != nil {
			v.Claim, v.claimUID = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}, ref.UID
		}
		v.class = unique.Make(cmp.Or(pv.Annotations[v1.BetaStorageClassAnnotation], pv.Spec.StorageClassName)).Value()
		c.volumes[pv.Name] = v
		c.volumesByHandle.Add(v.Handle, v)
	case volume.ReadOnly:
		c.volumes[pv.Name] = foreignReadOnly
	default:
		c.volumes[pv.Name] = foreign
	}
	return c.relinkVolume(pv.Name)
}

// DeletePersistentVolume removes a PV.
func (c *Cache) DeletePersistentVolume(name string) []mooring.Placement {
	c.dropVolume(name)
	return c.relinkVolume(name)
}

func (c *Cache) dropVolume(name string) {
	if old := c.volumes[name]; old != nil {
		c.volumesByHandle.Remove(old.Handle, old)
	}
	delete(c.volumes, name)
}

func (c *Cache) relinkVolume(name string) (changed []mooring.Placement) {
	for key := range c.claimsByVolume.Values(name) {
		changed = c.relink(key, changed)
	}
	return changed
}

// relink resolves every use of a claim again.
func (c *Cache) relink(key types.NamespacedName, changed []mooring.Placement) []mooring.Placement {
	for u := range c.usesByClaim.Values(key) {
		volume, _ := c.resolve(u)
		if volume == u.volume {
			continue
		}
		if u.volume != nil && (volume == nil || volume.Handle != u.volume.Handle) {
			changed = append(changed, u.placement())
		}
		c.unlink(u)
		u.volume = volume
		c.link(u)
		if volume != nil {
			changed = append(changed, u.placement())
		}
	}
	return changed
}
