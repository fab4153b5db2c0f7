package failover

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// holdBack returns the pods that a detach would cut off from all their volumes on an Unreachable node, and the others.
func (r *review) holdBack(candidates []candidate, staying map[string]bool) (moving, held []candidate) {
	kept := maps.Clone(staying)
	isHeld := func(c candidate) bool {
		volume := cmp.Or(c.unrecorded, c.unfenced)
		for _, handle := range c.handles {
			if r.neverDetached() || kept[handle] {
				volume = handle
			}
		}
		if volume != "" {
			c.hold = "Node " + r.name + " is unreachable, and this pod cannot be cut off from volume " +
				volume + ". Power the machine off, then taint the Node " + v1.TaintNodeOutOfService + "."
			held = append(held, c)
			c.keep(kept)
		}
		return volume != ""
	}
	// A pod that is held keeps its volumes there, which holds those that share them.
	moving = slices.Clone(candidates)
	for before := -1; before != len(moving); {
		before = len(moving)
		moving = slices.DeleteFunc(moving, isHeld)
	}
	return moving, held
}

// holdBackOnDown is holdBack for a Down node, which proves nothing about an earlier machine of its name.
// Records say where the driver's volumes are, but nothing does for the rest. It adds to staying.
func (r *review) holdBackOnDown(candidates []candidate, staying map[string]bool) (moving, held []candidate) {
	for _, c := range candidates {
		volume := c.unrecorded
		if r.neverDetached() {
			volume = c.handles[0]
		}
		if volume == "" || !r.mayRunElsewhere(c.Pod) {
			moving = append(moving, c)
			continue
		}
		c.hold = "Node " + r.name + " is down, but this pod may be running on an earlier machine of that name, and writing to volume " +
			volume + ". Make sure that machine is off too, then delete the pod by force."
		if held = append(held, c); c.DeletionTimestamp == nil {
			c.keep(staying)
		}
	}
	return moving, held
}

// neverDetached is true if the driver's volumes are not attached here, and so are not detached either.
func (r *review) neverDetached() bool {
	return !r.Actual.Node(r.name).Managed || !r.Desired.AttachRequired()
}
