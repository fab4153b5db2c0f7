package simulation

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// deadMount is what a detach leaves on a machine that has the volume mounted. Its kubelet would use it again.
type deadMount struct {
	node, bootID string
	// by is the process that detached. Once the Node has been deleted, no other can know of the mount.
	by          string
	nodeDeleted bool
}

// observeMounts forgets the dead mounts that a Node shows to be gone.
func (c *checker) observeMounts(name string, is *v1.Node) {
	maps.DeleteFunc(c.dead, func(r route, mount *deadMount) bool {
		if mount.node != name {
			return false
		}
		mount.nodeDeleted = mount.nodeDeleted || is == nil
		return is != nil && (is.Status.NodeInfo.BootID != mount.bootID || !reportsInUse(is, r.handle))
	})
}

// knowsBoot is false if a deleted Node's last boot came after the attach, while the process was not watching.
func (c *checker) knowsBoot(who string, r route, n *nodeTruth) bool {
	e := c.exposed[r]
	return n.machine == r.machine && e != nil && (!n.booted.After(e.since) ||
		!slices.ContainsFunc(c.stalls, func(s *stall) bool { return s.who == who && s.resource == "nodes" && s.by == 0 && s.reaches(n.booted) }))
}

func reportsInUse(node *v1.Node, handle string) bool {
	return slices.Contains(node.Status.VolumesInUse, v1.UniqueVolumeName(entryPrefix+handle))
}

func (c *checker) checkNoDeadMount(who string, r route) {
	if mount := c.dead[r]; mount != nil && (mount.by == who || !mount.nodeDeleted) {
		c.breach("a dead mount: %s is attached to %s, which has it mounted from before a forced detach", r.handle, r.machine)
	}
}
