package machine

import (
	"uuid"

	"k8s.io/apimachinery/pkg/types"
)

// Identity is all that tells one machine from another. No field does so alone: names and
// node IDs are reused, Windows counts its boots, and cloned machines share a system UUID.
type Identity struct {
	NodeID, ProviderID string
	NodeUID            types.UID
	BootID, SystemUUID string
}

// Relation is how the machine that has a node's name now relates to one that had it earlier.
type Relation string

// The relations. docs/lost-nodes.md has them as a table.
const (
	// Same is the same machine in the same boot, though perhaps under a new Node or node ID.
	Same Relation = "Same"
	// Rebooted has lost its mounts, and should have kept its disks.
	Rebooted Relation = "Rebooted"
	// Recreated has the same node ID under a new Node. The cloud may have freed its disks.
	Recreated Relation = "Recreated"
	// Unregistered is a new Node whose driver has yet to give its node ID.
	Unregistered Relation = "Unregistered"
	// Either has another node ID, and nothing to say whether it is another machine.
	Either Relation = "Either"
	// Other is another machine.
	Other Relation = "Other"
	// Gone means that no Node has the name.
	Gone Relation = "Gone"
)

// Continues reports whether what the Node shows is true of the earlier machine too.
func (r Relation) Continues() bool { return r == Same || r == Rebooted || r == Recreated }

// Displaces reports whether the earlier machine's attachments are of no use to the Node.
func (r Relation) Displaces() bool { return r == Other || r == Either }

// Relate returns the first row of the table that matches. bootVouches says that the earlier boot ID
// was read from the very machine that the earlier node ID names, so that it can vouch for a new one.
func Relate(earlier, present Identity, bootVouches bool) Relation {
	var (
		newNodeID   = differs(earlier.NodeID, present.NodeID)
		newProvider = differs(earlier.ProviderID, present.ProviderID)
		newNode     = differs(earlier.NodeUID, present.NodeUID)
		newBoot     = differs(earlier.BootID, present.BootID)
		newSystem   = differs(earlier.SystemUUID, present.SystemUUID)
	)
	switch {
	case newProvider && newSystem:
		return Other
	case (!newNodeID || bootVouches) && SameBoot(earlier, present):
		return Same
	case newNodeID && (newBoot || newNode || newSystem):
		return Other
	case newNodeID:
		return Either
	case (newNode || newSystem) && present.NodeID == "":
		return Unregistered
	case newNode || newSystem:
		return Recreated
	case newBoot:
		return Rebooted
	default:
		return Same
	}
}

// SameBoot reports whether the boot ID proves that these are one machine, which a counter cannot.
func SameBoot(earlier, present Identity) bool {
	return earlier.BootID == present.BootID && !differs(earlier.SystemUUID, present.SystemUUID) && isUUID(present.BootID)
}

// Restarted reports whether no mount can have lasted from the earlier machine to the present one.
func Restarted(earlier, present Identity) bool {
	return differs(earlier.BootID, present.BootID) || differs(earlier.SystemUUID, present.SystemUUID)
}

// differs is false if either value is missing, since that is neither the same nor another.
func differs[T ~string](a, b T) bool { return a != "" && b != "" && a != b }

func isUUID(bootID string) bool {
	id, err := uuid.Parse(bootID)
	return err == nil && id != uuid.Nil()
}
