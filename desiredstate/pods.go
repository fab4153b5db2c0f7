package desiredstate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/pods"
)

type pod struct {
	Pod
	node string
	uses []use
	// statedStart is [pods.LastStart] in Unix seconds, and startSeen when that value was first seen.
	statedStart int64
	startSeen   time.Time
}

// use is one entry of a pod's volumes: a claim, or an in-tree volume written inline.
type use struct {
	pod       *pod
	claimName string // empty for an inline volume
	// claim is what is known under that name. Only a pod that is not in the Cache can have none.
	claim     *claim
	ephemeral bool
	// resolved is false if the claim leads to no PV.
	resolved bool
	volume   *Volume // nil unless it resolves to a volume of our driver
	last     *Volume // what it last resolved to, which the pod may still have mounted
}

func (u *use) claimKey() types.NamespacedName {
	return types.NamespacedName{Namespace: u.pod.Namespace, Name: u.claimName}
}

func (u *use) placement() mooring.Placement {
	return mooring.Placement{Handle: u.volume.Handle, Node: u.pod.node}
}

// SetPod adds or updates a pod. One with a new UID replaces its namesake.
func (c *Cache) SetPod(object *v1.Pod, now time.Time) []mooring.Placement {
	key := types.NamespacedName{Namespace: object.Namespace, Name: object.Name}
	if object.Spec.NodeName == "" || pods.Terminated(object) {
		return c.DeletePod(key, now)
	}
	// A pod's node and volumes never change.
	if known := c.pods[key]; known != nil && known.UID == object.UID && known.node == object.Spec.NodeName {
		before := known.Pod
		if known.update(object, now); known.Pod == before {
			return nil
		}
		return known.placements(nil)
	}
	changed := c.DeletePod(key, now)
	p := c.digest(object)
	p.update(object, now)
	if len(p.uses) == 0 {
		return changed
	}
	c.pods[key] = p
	for i := range p.uses {
		u := &p.uses[i]
		if u.claimName == "" {
			c.usesByPlacement.Describe(u.volume.Handle, u.volume)
		} else {
			u.claim = c.openClaim(u.claimKey())
			u.claim.uses.Add(u)
		}
		c.link(u)
	}
	return p.placements(changed)
}

// update keeps the earliest deadline, since a second delete can move it.
func (p *pod) update(object *v1.Pod, now time.Time) {
	if stated := pods.LastStart(object).Unix(); stated != p.statedStart {
		p.statedStart, p.startSeen = stated, now
	}
	p.Started = object.Status.Phase == v1.PodRunning
	p.Deadline = alarm.Sooner(p.Deadline, pods.Deadline(object, now))
}

// DeletePod removes a pod.
func (c *Cache) DeletePod(key types.NamespacedName, now time.Time) (changed []mooring.Placement) {
	p := c.pods[key]
	if p == nil {
		return nil
	}
	delete(c.pods, key)
	for i := range p.uses {
		u := &p.uses[i]
		if u.claimName == "" {
			c.usesByPlacement.Undescribe(u.volume.Handle, u.volume)
		} else {
			u.claim.uses.Remove(u)
			c.closeClaim(u.claimKey(), u.claim)
		}
		if c.unlink(u); u.last != nil {
			left := mooring.Placement{Handle: u.last.Handle, Node: p.node}
			c.vacated[left], changed = now, append(changed, left)
		}
	}
	return changed
}

// LastStart is when a pod last started a container, or else was given its node. A node's clock may run
// ahead, so it is never later than when the Cache first saw that start.
func (c *Cache) LastStart(object *v1.Pod) time.Time {
	stated := pods.LastStart(object)
	if p := c.pods[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}]; p != nil && p.UID == object.UID && p.statedStart == stated.Unix() {
		return alarm.Sooner(stated, p.startSeen)
	}
	return stated
}

// Overlooks reports whether a pod that was read from the API server uses the volume,
// or names its claim, and has yet to reach the Cache.
func (c *Cache) Overlooks(object *v1.Pod, handle string, claim types.NamespacedName) bool {
	p := c.digest(object)
	if known := c.pods[p.NamespacedName]; known != nil && known.UID == p.UID || pods.Terminated(object) {
		return false
	}
	return slices.ContainsFunc(p.uses, func(u use) bool {
		return u.volume != nil && u.volume.Handle == handle || u.claimKey() == claim
	})
}

func (p *pod) placements(to []mooring.Placement) []mooring.Placement {
	for i := range p.uses {
		if u := &p.uses[i]; u.volume != nil {
			to = append(to, u.placement())
		}
	}
	return to
}

func (c *Cache) link(u *use) {
	if !u.resolved {
		c.unresolved[u.pod.node]++
	}
	if u.volume == nil {
		return
	}
	p := u.placement()
	u.volume.uses++
	u.last = u.volume
	c.usesByPlacement.Set(p, append(c.usesByPlacement.Get(p), u))
}

func (c *Cache) unlink(u *use) {
	if node := u.pod.node; !u.resolved {
		if c.unresolved[node]--; c.unresolved[node] == 0 {
			delete(c.unresolved, node)
		}
	}
	if u.volume == nil {
		return
	}
	p := u.placement()
	u.volume.uses--
	if left := slices.DeleteFunc(c.usesByPlacement.Get(p), func(other *use) bool { return other == u }); len(left) > 0 {
		c.usesByPlacement.Set(p, left)
	} else {
		c.usesByPlacement.Delete(p)
	}
}
