package actualstate_test

import (
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// A relist can hide the whole life of a Node, under which another leader attached the volume.
func TestAConfirmationVoidsAnEarlierAnswerThatTheMachineIsOff(t *testing.T) {
	saving := func(change func(*actualstate.Saved)) *storagev1.VolumeAttachment {
		va, s := attached(), saved
		change(&s)
		va.Annotations = s.Annotations()
		return va
	}
	rebooted := saving(func(s *actualstate.Saved) { s.BootID = "next" })
	recreated := saving(func(s *actualstate.Saved) { s.NodeUID = "next" })
	heldBack := saving(func(s *actualstate.Saved) { s.WasAttached = true })
	pending := attached()
	unconfirm(pending)
	for name, test := range map[string]struct {
		before, after *storagev1.VolumeAttachment
		want          mooring.NodeState
	}{
		"a new record":           {nil, attached(), mooring.Vanished},
		"a confirmation":         {pending, attached(), mooring.Vanished},
		"one in another boot":    {attached(), rebooted, mooring.Vanished},
		"one under another Node": {attached(), recreated, mooring.Vanished},
		"no change":              {attached(), attached(), mooring.Down},
		"our own note":           {attached(), heldBack, mooring.Down},
		"a claim":                {nil, pending, mooring.Down},
	} {
		c := actualstate.New(driver, nil)
		machines, later := c.Machines(), now.Add(time.Hour)
		if machines.Mention("n0", now); test.before != nil {
			c.SetVolumeAttachment(test.before, now)
		}
		look, _ := machines.NextLook(mooring.Machine{NodeName: "n0", NodeID: saved.NodeID}, machine.Ask, time.Second)
		machines.SetFinding(look, machine.Missed, later, later, time.Second)
		c.SetVolumeAttachment(test.after, later)
		if got := machines.JudgeEarlier("n0", saved.NodeID, false).State; got != test.want {
			t.Errorf("after %s: got %s, want %s", name, got, test.want)
		}
	}
}
