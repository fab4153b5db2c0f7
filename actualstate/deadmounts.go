package actualstate

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/patch"
)

// deadMount is a mount whose disk was taken away by force. A kubelet would reuse it.
type deadMount struct {
	// nodeUID is empty if the mount is known only from the annotation.
	nodeUID types.UID
	bootID  string
	// stored is true once the Node's annotation has it. From then on the annotation decides.
	stored bool
}

type deadMountList struct {
	Version int      `json:"v"`
	BootID  string   `json:"bootID"`
	Handles []string `json:"handles"`
}

// AddDeadMount says that a volume is about to be detached by force from the machine that was saved.
func (c *Cache) AddDeadMount(p mooring.Placement, from Saved) {
	n := c.node(p.Node)
	if n.dead == nil {
		n.dead = map[string]deadMount{}
	}
	mount := deadMount{nodeUID: from.NodeUID, bootID: from.BootID}
	// The same machine may have rebooted, and mounted the volume again, since it was saved.
	follow := func(health mooring.NodeHealth, id string) {
		if (mount.bootID == "" || health.BootID != mount.bootID) && (id == from.NodeID || id == "" && health.UID == from.NodeUID) {
			mount = deadMount{nodeUID: health.UID, bootID: health.BootID}
		}
	}
	if n.Former != nil && (!n.Exists || n.Health.UID != from.NodeUID) { // or else it is older than the record
		follow(n.Former.Health, n.Former.nodeID)
	}
	if n.Exists {
		follow(n.Health, n.ID())
	}
	if known := n.dead[p.Handle]; !known.stored {
		n.dead[p.Handle] = mount
	}
}

// DeadMount reports whether the node may still hold a mount of the volume from before a forced detach.
func (n *Node) DeadMount(handle string, now time.Time) bool {
	mount, known := n.dead[handle]
	sameBoot := mount.bootID == n.Health.BootID && (mount.bootID != "" || mount.stored || mount.nodeUID == n.Health.UID)
	// A kubelet that has registered anew may not have reported its mounts yet.
	return known && n.Exists && sameBoot && (n.InUse(handle) || mount.nodeUID != n.Health.UID && now.Before(n.Settled))
}

// DeadMountAnnotation returns what the Node's dead-mount annotation should be, "" for
// none, and whether that differs from what it is.
func (n *Node) DeadMountAnnotation(now time.Time) (value string, differs bool) {
	list := deadMountList{Version: 1, BootID: n.Health.BootID}
	for handle := range n.dead {
		if n.DeadMount(handle, now) {
			list.Handles = append(list.Handles, handle)
		}
	}
	if len(list.Handles) > 0 {
		slices.Sort(list.Handles)
		value = string(patch.JSON(list))
	}
	return value, value != n.deadAnnotation
}

// readDeadMounts takes in the annotation and drops the mounts that are gone. It returns the handles affected.
func (n *Node) readDeadMounts(annotation string, now time.Time) []string {
	n.deadAnnotation = annotation
	if annotation == "" && len(n.dead) == 0 {
		return nil
	}
	before := maps.Clone(n.dead)
	maps.DeleteFunc(n.dead, func(_ string, mount deadMount) bool { return mount.stored })
	var list deadMountList
	if json.Unmarshal([]byte(annotation), &list) == nil && list.BootID == n.Health.BootID {
		if n.dead == nil {
			n.dead = map[string]deadMount{}
		}
		for _, handle := range list.Handles {
			n.dead[handle] = deadMount{nodeUID: before[handle].nodeUID, bootID: list.BootID, stored: true}
		}
	}
	maps.DeleteFunc(n.dead, func(handle string, _ deadMount) bool { return !n.DeadMount(handle, now) })
	return difference(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(n.dead)))
}
