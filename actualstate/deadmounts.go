package actualstate

import (
	"maps"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
)

// deadMount is a mount whose disk was taken away by force. A kubelet would reuse it.
type deadMount struct {
	on machine.Identity
	// stored is true once the Node's annotation has it. From then on the annotation decides.
	stored bool
}

func (t *nodeTable) addDeadMount(holder *Record, now time.Time) {
	if n := t.node(holder.Node); !n.dead[holder.Handle].stored {
		// The machine may have rebooted, and mounted the volume again, since it was saved.
		n.setDead(holder.Handle, deadMount{on: t.Whereabouts(holder, now).latest})
	}
}

func (n *Node) setDead(handle string, mount deadMount) {
	if n.dead == nil {
		n.dead = map[string]deadMount{}
	}
	n.dead[handle] = mount
}

// DeadMount reports whether the node may still hold a mount of the volume from before a forced detach.
func (t *nodeTable) DeadMount(p mooring.Placement, now time.Time) bool {
	n := t.Node(p.Node)
	mount, known := n.dead[p.Handle]
	if !known || !n.Exists {
		return false
	}
	present := t.machines.Present(p.Node)
	sameNode := mount.on.NodeUID == present.NodeUID
	sameBoot := mount.on.BootID == present.BootID && (present.BootID != "" || sameNode) &&
		!machine.Restarted(mount.on, present) && machine.Relate(mount.on, present, true) != machine.Other
	// A kubelet that has registered anew may not have reported its mounts yet.
	return sameBoot && (n.InUse(p.Handle) || !sameNode && now.Before(n.Settled))
}

// DeadMountAnnotation returns what the Node's dead-mount annotation should be, or "" for none.
func (t *nodeTable) DeadMountAnnotation(node string, now time.Time) string {
	list := record.DeadMounts{Version: record.NoteVersion}
	for handle := range t.Node(node).dead {
		if t.DeadMount(mooring.Placement{Handle: handle, Node: node}, now) {
			list.Handles = append(list.Handles, handle)
		}
	}
	if len(list.Handles) == 0 {
		return ""
	}
	slices.Sort(list.Handles)
	list.BootID = t.machines.Present(node).BootID
	return record.Format(list)
}

// readDeadMounts takes in the annotation and drops the mounts that are gone. It returns the handles affected.
func (t *nodeTable) readDeadMounts(node string, list record.DeadMounts, now time.Time) []string {
	n, present := t.nodes[node], t.machines.Present(node)
	if len(list.Handles) == 0 && len(n.dead) == 0 {
		n.cleared = nil
		return nil
	}
	before, cleared := maps.Clone(n.dead), n.cleared
	n.cleared = nil
	maps.DeleteFunc(n.dead, func(_ string, mount deadMount) bool { return mount.stored })
	if list.BootID != present.BootID {
		list.Handles = nil
	}
	for _, handle := range list.Handles {
		mount, known := before[handle]
		if !known && slices.Contains(cleared, handle) { // whatever is in use now is a new mount
			n.cleared = append(n.cleared, handle)
			continue
		}
		if !known || mount.on.BootID != list.BootID {
			// Whoever stored it may have seen it under an earlier Node, so it holds until this one has settled.
			mount.on = machine.Identity{NodeID: present.NodeID, BootID: list.BootID, SystemUUID: present.SystemUUID}
			if list.BootID == "" {
				mount.on.NodeUID = present.NodeUID
			}
		}
		n.setDead(handle, deadMount{on: mount.on, stored: true})
	}
	maps.DeleteFunc(n.dead, func(handle string, mount deadMount) bool {
		gone := !t.DeadMount(mooring.Placement{Handle: handle, Node: node}, now)
		if gone && mount.stored {
			n.cleared = append(n.cleared, handle)
		}
		return gone
	})
	return difference(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(n.dead)))
}
