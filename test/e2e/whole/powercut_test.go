package whole_test

import (
	"testing"

	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

// The machine takes Mooring's leader with it, so the standby does the work.
func TestAfterAPowerCutAnotherMachineWritesAlone(t *testing.T) {
	c := whole.Start(t, whole.Config{})
	expectPodsReachKubelets(c)
	victim := c.Deploy(failoverFlags...).Victim(true)
	db := c.StartWorkload("db", victim)
	db.AwaitWriteFrom(victim)

	victim.CutPower()
	heir := db.AwaitWriteElsewhere(victim).Machine

	// A machine that comes back must not take up its old work.
	victim.PowerOn()
	victim.AwaitReady()
	db.AwaitWriteFrom(heir)
	stints := db.Disk.Stints()
	if len(stints) != 2 || stints[0].Machine != victim || stints[1].Machine != heir {
		t.Errorf("the disk's log is %v, want %s and then %s", stints, victim.Name, heir.Name)
	}
	for _, m := range c.Machines {
		if refused := db.Disk.Refused(m); refused > 0 {
			t.Errorf("%s tried %d writes without having the disk", m.Name, refused)
		}
	}
	t.Log(stints)
}
