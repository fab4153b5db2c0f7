package machine_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/machine"
)

const bootID = "6f1c0f0e-3c58-4d0b-9a55-0d6c3b1e7a10"

func TestEachRowOfTheMachineTable(t *testing.T) {
	type identity = machine.Identity
	for name, c := range map[string]struct {
		boot    string
		present identity
		want    machine.Relation
	}{
		"another provider ID and system":     {bootID, identify("id", "new", "uid", bootID, "new"), machine.Other},
		"another provider ID alone":          {bootID, identify("id", "new", "uid", bootID, "system"), machine.Same},
		"the same boot under new names":      {bootID, identify("new", "provider", "new", bootID, "system"), machine.Same},
		"the same boot on another system":    {bootID, identify("id", "provider", "uid", bootID, "new"), machine.Recreated},
		"the same count of boots":            {"7", identify("new", "provider", "new", "7", "system"), machine.Other},
		"a boot ID of zeros":                 {"00000000-0000-0000-0000-000000000000", identify("id", "provider", "new", "00000000-0000-0000-0000-000000000000", "system"), machine.Recreated},
		"another node ID and boot":           {bootID, identify("new", "provider", "uid", "new", "system"), machine.Other},
		"another node ID and system":         {"7", identify("new", "provider", "uid", "7", "new"), machine.Other},
		"another node ID alone":              {"7", identify("new", "provider", "uid", "7", "system"), machine.Either},
		"another Node":                       {bootID, identify("id", "provider", "new", "new", "system"), machine.Recreated},
		"another Node with no driver":        {bootID, identify("", "provider", "new", "new", "system"), machine.Unregistered},
		"another system with no driver":      {bootID, identify("", "provider", "uid", "new", "new"), machine.Unregistered},
		"another boot":                       {bootID, identify("id", "provider", "uid", "new", "system"), machine.Rebooted},
		"values that are missing at present": {bootID, identity{}, machine.Same},
		"a boot that was not saved":          {"", identify("id", "provider", "uid", bootID, "system"), machine.Same},
	} {
		if got := machine.Relate(identify("id", "provider", "uid", c.boot, "system"), c.present, true); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	if got := machine.Relate(identity{NodeID: "id", BootID: bootID}, identity{NodeID: "new", BootID: bootID}, false); got != machine.Either {
		t.Errorf("a boot ID that cannot vouch gives %s", got)
	}
}

func TestNoMountOutlastsAnotherBootOrSystem(t *testing.T) {
	earlier := machine.Identity{BootID: "7", SystemUUID: "system"}
	for present, want := range map[machine.Identity]bool{earlier: false, {}: false, {BootID: "8"}: true, {BootID: "7", SystemUUID: "new"}: true} {
		if machine.Restarted(earlier, present) != want {
			t.Errorf("%+v: restarted is not %t", present, want)
		}
	}
}

func identify(nodeID, providerID string, uid types.UID, boot, system string) machine.Identity {
	return machine.Identity{NodeID: nodeID, ProviderID: providerID, NodeUID: uid, BootID: boot, SystemUUID: system}
}

func TestWhichRelationsContinueAndWhichDisplace(t *testing.T) {
	for relation, want := range map[machine.Relation][2]bool{
		machine.Same: {true, false}, machine.Rebooted: {true, false}, machine.Recreated: {true, false},
		machine.Either: {false, true}, machine.Other: {false, true}, machine.Unregistered: {}, machine.Gone: {},
	} {
		if got := [2]bool{relation.Continues(), relation.Displaces()}; got != want {
			t.Errorf("%s: got %v, want %v", relation, got, want)
		}
	}
}
