package desiredstate

import (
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
