// Package kinship relates the machine that a record was made for to the one that now
// has its node's name. The reconciler and failover share it.
package kinship

import "github.com/k8s-mooring/mooring/actualstate"

// Kin is that relation. Up to Restarted, what the Node shows is true of the record's machine.
type Kin uint8

// The relations, from the closest.
const (
	SameMachine Kin = iota
	// Restarted has the same node ID and another boot. The cloud may have freed its disks.
	Restarted
	// Undecided is a new Node object whose driver has not registered yet.
	Undecided
	// OtherMachine has taken the name.
	OtherMachine
	// NoMachine means that the Node is gone.
	NoMachine
)

// Of returns what a claimed record saved, completed from the node, and how the two relate.
func Of(holder *actualstate.Record, node *actualstate.Node) (actualstate.Saved, Kin) {
	saved := identity(holder, node)
	health, id, sameObject := node.Health, node.ID(), SameObject(holder, saved, node)
	newID := id != "" && id != saved.NodeID
	switch {
	case !node.Exists:
		return saved, NoMachine
	// An attach that never worked, or that followed a reboot, may have been aimed at a stale ID.
	case saved.BootID != "" && saved.BootID == health.BootID && (!newID || holder.Mountable() && !saved.Rebooted):
		return saved, SameMachine
	case newID:
		return saved, OtherMachine
	case sameObject && (saved.BootID == "" || health.BootID == ""):
		return saved, SameMachine
	case !sameObject && id == "":
		return saved, Undecided
	default:
		return saved, Restarted
	}
}

// identity completes a record that external-attacher made, or has since rewritten.
func identity(holder *actualstate.Record, node *actualstate.Node) actualstate.Saved {
	saved, id := holder.Saved, node.ID()
	saved.Handle = holder.Handle
	if id == "" {
		return saved
	}
	if saved.NodeID != id && (holder.AnnotatedNodeID == id || saved.NodeID == "") {
		saved.NodeID, saved.NodeUID, saved.BootID = id, "", ""
	}
	if saved.NodeID == id && saved.NodeUID == "" && !holder.Created.Before(node.Created) {
		return OnMachine(saved, node)
	}
	return saved
}

// OnMachine returns saved with the machine that the node is now.
func OnMachine(saved actualstate.Saved, node *actualstate.Node) actualstate.Saved {
	saved.NodeID, saved.ProviderID = node.ID(), node.ProviderID
	saved.NodeUID, saved.BootID = node.Health.UID, node.Health.BootID
	return saved
}

// SameObject reports whether the record was made for this Node object.
func SameObject(holder *actualstate.Record, saved actualstate.Saved, node *actualstate.Node) bool {
	return saved.NodeUID == node.Health.UID || saved.NodeUID == "" && !holder.Created.Before(node.Created)
}
