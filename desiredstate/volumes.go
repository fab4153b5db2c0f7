package desiredstate

import (
	"cmp"
	"unique"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// persistentVolume is what is known under a PV's name, while that exists or a claim is bound to it.
type persistentVolume struct {
	name string
	// volume is nil if it does not exist.
	volume *Volume
	claims index.Set[*claim]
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
