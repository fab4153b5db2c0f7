package machine_test

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
)

func (c *cluster) next(way machine.Way) (machine.Look, bool) {
	return c.NextLook(c.Last("n0"), way, slack)
}

// look waits for each next look at n0, and gives it a finding. An unanswered probe takes its share of the slack.
func (c *cluster) look(way machine.Way, findings ...machine.Finding) *cluster {
	for _, found := range findings {
		look, due := c.next(way)
		if !due {
			continue
		}
		began := c.after(max(1, look.At.Sub(c.now))).now
		if way == machine.Probe && found == machine.Missed {
			c.after(slack / machine.ProbesPerSlack)
		}
		if c.SetFinding(look, found, began, c.now, slack) && c.OthersRenewed("n0") {
			c.Corroborate(look, began, c.now)
		}
	}
	return c
}

const (
	ask, probe            = machine.Ask, machine.Probe
	alive, missed, failed = machine.Alive, machine.Missed, machine.Failed
)

func known(way machine.Way) *cluster { return four().look(way, alive).after(overdue) }

func (c *cluster) unanswered() *cluster { return c.look(probe, missed, missed, missed, missed) }

func TestWhatALookAtTheMachineProves(t *testing.T) {
	reboot := func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" }
	alone := known(probe)
	alone.silent = []string{"n0", "n1", "n2"}
	expectVerdicts(t, map[string]map[string]*cluster{
		"Down MachineOff early": {
			"off twice":              known(ask).look(ask, missed, missed),
			"with an error between":  known(ask).look(ask, missed, failed, missed),
			"as its Node is deleted": four().look(ask, alive).deleted(true).look(ask, missed, missed),
		},
		"Down MachineOff": {
			"off once, and silent":              four().unknown().after(leaseDuration).look(ask, missed),
			"never seen running, and long gone": four().deleted(true).look(ask, missed).after(leaseDuration),
		},
		"Unreachable early": {"unanswered for the slack": known(probe).unanswered()},
		"Vanished":          {"never seen running, and just gone": four().deleted(true).look(ask, missed, missed)},
		"Live": {
			"off once":                       known(ask).look(ask, missed),
			"running between":                known(ask).look(ask, missed, alive, missed),
			"off, in the wrong region":       four().look(ask, missed).after(overdue).look(ask, missed, missed),
			"off, under the brake":           known(ask).brake().look(ask, missed, missed),
			"off, and renewed":               known(ask).look(ask, missed, missed).renew("n0", 0),
			"off, renewed and overdue again": known(ask).look(ask, missed, missed).renew("n0", 0).after(overdue),
			"off, and rebooted":              known(ask).look(ask, missed, missed).edit("n0", reboot),
			"unanswered three times":         known(probe).look(probe, missed, missed, missed),
			"answered between":               known(probe).look(probe, missed, missed, alive, missed, missed),
			"behind a firewall":              four().look(probe, missed).after(overdue).unanswered(),
			"unanswered, and renewed":        known(probe).unanswered().renew("n0", 0),
			"unanswered, under the brake":    known(probe).unanswered().brake(),
			"while others are silent too":    alone.renew("n0", 0).after(overdue).unanswered(),
		},
	})
}

func TestAHealthyMachineGetsOneLookInABoot(t *testing.T) {
	for _, way := range []machine.Way{ask, probe} {
		c := four()
		_, first := c.next(way)
		_, retried := c.look(way, failed).next(way)
		uncovered := c.Uncovered("n0", way)
		_, again := c.look(way, alive).renew("n0", 0).next(way)
		covered := !c.Uncovered("n0", way)
		_, rebooted := c.edit("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" }).next(way)
		if !first || !retried || !uncovered || again || !covered || !rebooted {
			t.Errorf("%s: %v", way, []bool{first, retried, uncovered, again, covered, rebooted})
		}
	}
}

func TestLooksSlowDownAsAMachineStaysSilent(t *testing.T) {
	for c, want := range map[*cluster]time.Duration{
		known(ask): slack, known(ask).after(100*time.Second - overdue): 10 * time.Second, known(ask).after(time.Hour): 30 * time.Second, known(ask).brake(): 30 * time.Second,
	} {
		if look, _ := c.look(ask, alive).next(ask); look.At.Sub(c.now).Round(time.Millisecond) != want {
			t.Errorf("the next look is in %s, want %s", look.At.Sub(c.now), want)
		}
	}
}

func TestAFindingThatARenewalHasOvertakenIsDropped(t *testing.T) {
	c := known(ask).unknown()
	look, _ := c.next(ask)
	began := c.now
	c.after(time.Second).renew("n0", 0).after(leaseDuration)
	if c.SetFinding(look, missed, began, c.now, slack); c.verdict() != "Unreachable" {
		t.Errorf("got %s", c.verdict())
	}
}

func TestAnySignOfLifeVoidsWhatWasSaidOfAnEarlierMachine(t *testing.T) {
	off := func(c *cluster) *cluster {
		look, _ := c.NextLook(mooring.Machine{NodeName: "n0", NodeID: "i-n0"}, ask, slack)
		c.after(time.Second).SetFinding(look, missed, c.now, c.now, slack)
		return c
	}
	gone := func() *cluster {
		c := four().deleted(true)
		c.SetNodeID("n0", "", "", c.now)
		return c
	}
	// The driver's registration under the new Node is never seen.
	back := func(c *cluster) *cluster { return c.edit("n0", func(n *v1.Node) { n.UID = "again" }) }
	for name, c := range map[string]*cluster{
		"none":                     off(gone()),
		"a new Node":               back(off(gone())).deleted(true),
		"a renewal with no Node":   off(gone().after(overdue)).renew("n0", 0),
		"an end that was not seen": off(four().after(overdue)).deleted(false),
		"a new boot":               off(back(gone())).edit("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" }),
		"a late renewal":           off(back(gone()).after(overdue)).renew("n0", 0),
	} {
		if down := c.after(leaseDuration).JudgeEarlier("n0", "i-n0", false).State == mooring.Down; down != (name == "none") {
			t.Errorf("%s: Down is %t", name, down)
		}
	}
}

func TestAFindingThatAConfirmationHasOvertakenIsDropped(t *testing.T) {
	c := four().deleted(true).after(leaseDuration)
	look, _ := c.next(ask)
	began := c.now
	c.after(time.Second).Attached("n0", "i-n0", c.now)
	if c.SetFinding(look, missed, began, c.now, slack); c.verdict() != "Vanished" {
		t.Errorf("got %s", c.verdict())
	}
}

func TestOnlyAnIPAddressIsProbed(t *testing.T) {
	for want, addresses := range map[string][]v1.NodeAddress{
		"":                    {{Type: v1.NodeHostName, Address: "n0"}, {Type: v1.NodeInternalIP, Address: "n0.example"}},
		"[2001:db8::1]:10250": {{Type: v1.NodeExternalIP, Address: "192.0.2.9"}, {Type: v1.NodeInternalIP, Address: "2001:db8::1"}},
		"192.0.2.9:10250":     {{Type: v1.NodeExternalIP, Address: "192.0.2.9"}},
	} {
		c := four().edit("n0", func(n *v1.Node) { n.Status.Addresses = addresses })
		if look, due := c.next(probe); look.Address != want || due == (want == "") || c.Uncovered("n0", probe) == due {
			t.Errorf("got %q, want %q", look.Address, want)
		}
	}
}

func TestTheSampleIsSpreadOverZones(t *testing.T) {
	c := newCluster(9).edit("n8", func(n *v1.Node) { n.Labels = map[string]string{v1.LabelTopologyZone: "b"} }).taint(shutdown, "n2")
	if got := c.Sample("n0"); !slices.Equal(got, []string{"192.0.2.1:10250", "192.0.2.8:10250", "192.0.2.3:10250", "192.0.2.4:10250", "192.0.2.5:10250"}) {
		t.Errorf("got %v", got)
	}
}

func TestAPublishedVerdictHoldsUntilTheNextRenewal(t *testing.T) {
	for _, leader := range []*cluster{known(ask).look(ask, missed, missed), known(probe).unanswered(), four()} {
		reader, later := four(), four().renew("n0", time.Second)
		reader.Adopt("n0", leader.Publish("n0"), reader.now)
		later.Adopt("n0", leader.Publish("n0"), later.now)
		if reader.verdict() != leader.verdict() || later.verdict() != "Live" {
			t.Errorf("%s is read as %s, and after a renewal as %s", leader.verdict(), reader.verdict(), later.verdict())
		}
	}
}

func TestWhenTheNextLookIsDue(t *testing.T) {
	for name, c := range map[string]struct {
		*cluster
		way  machine.Way
		want time.Duration
	}{
		"a first look that failed":       {four().look(ask, failed), ask, 2 * time.Second},
		"one that keeps failing":         {four().renewing().look(ask, slices.Repeat([]machine.Finding{failed}, 12)...), ask, 5 * time.Minute},
		"a probe that was answered":      {known(probe).look(probe, alive), probe, overdue / 10},
		"a probe that was not":           {known(probe).look(probe, missed), probe, 0},
		"probes that have had their say": {known(probe).unanswered(), probe, (overdue + slack) / 10},
		"a probe after an hour":          {known(probe).after(time.Hour).look(probe, alive), probe, 30 * time.Second},
		"the second answer of off":       {known(ask).after(time.Hour).look(ask, missed), ask, slack},
		"the third":                      {known(ask).after(time.Hour).look(ask, missed, missed), ask, 30 * time.Second},
		"after an error in between":      {known(ask).after(time.Hour).look(ask, missed, failed), ask, 30 * time.Second},
	} {
		if look, due := c.next(c.way); !due || look.At.Sub(c.now).Round(time.Millisecond) != c.want {
			t.Errorf("%s: the next look is in %s (%t), want %s", name, look.At.Sub(c.now), due, c.want)
		}
	}
}

func TestALookGoesToTheMachineThatHadTheNodeID(t *testing.T) {
	c := four().deleted(true).edit("n0", func(n *v1.Node) { n.UID, n.Status.Addresses[0].Address = "next", "192.0.2.9" })
	c.SetNodeID("n0", "i-next", "", c.now)
	for machineID, want := range map[mooring.Machine]string{
		{NodeName: "n0", NodeID: "i-next"}:  "192.0.2.9:10250",
		{NodeName: "n0", NodeID: "i-n0"}:    "192.0.2.0:10250",
		{NodeName: "n0", NodeID: "i-older"}: "",
	} {
		if look, _ := c.NextLook(machineID, ask, slack); look.Address != want || look.Overdue == (machineID.NodeID == "i-next") {
			t.Errorf("%+v: got %+v, want %q", machineID, look, want)
		}
	}
	for _, unknown := range []mooring.Machine{{NodeName: "n0"}, {NodeName: "other", NodeID: "i-other"}} {
		if _, due := c.NextLook(unknown, ask, slack); due {
			t.Errorf("%+v is looked at", unknown)
		}
	}
}

func TestReadyUnknownMakesALookUrgentOnlyWithNoLease(t *testing.T) {
	leaseless := func() *cluster {
		c := four()
		c.Tracker = machine.NewTracker()
		c.SetNodeID("n0", "i-n0", "", c.now)
		return c.ready(v1.ConditionTrue, "n0")
	}
	for c, want := range map[*cluster]bool{leaseless(): false, leaseless().unknown(): true, four().unknown(): false} {
		if look, _ := c.next(ask); look.Overdue != want {
			t.Errorf("got %+v", look)
		}
	}
}

func TestOneLongProbeCannotPassForSeveral(t *testing.T) {
	for probes, took := range map[int]time.Duration{1: time.Minute, 2 * machine.ProbesPerSlack: slack / 10} {
		c := known(probe)
		for range probes {
			look, _ := c.next(probe)
			began := c.now
			if c.SetFinding(look, missed, began, c.after(took).now, slack) {
				t.Errorf("%d probes of %s each are enough", probes, took)
			}
		}
	}
}

func TestOnlyAFindingThatBearsOnTheVerdictIsAChange(t *testing.T) {
	c := known(ask)
	c.TakeChanged()
	if idle, off := c.look(ask, alive).TakeChanged(), c.look(ask, missed).TakeChanged(); idle != nil || !slices.Contains(off, "n0") {
		t.Errorf("changed %v and %v", idle, off)
	}
}

func TestWhatWasSeenOfAMachineLastsUntilItsAddressChanges(t *testing.T) {
	same := known(probe).edit("n0", func(n *v1.Node) { n.Labels = map[string]string{"new": "label"} })
	same.SetNodeID("n0", "i-n0", "", same.now)
	expectVerdicts(t, map[string]map[string]*cluster{
		"Unreachable early": {"with a new label": same.unanswered()},
		"Live":              {"at a new address": known(probe).edit("n0", func(n *v1.Node) { n.Status.Addresses[0].Address = "192.0.2.9" }).unanswered()},
	})
	if _, due := four().edit("n0", func(n *v1.Node) { n.Status.DaemonEndpoints.KubeletEndpoint.Port = 0 }).next(probe); due {
		t.Error("a kubelet with no port is probed")
	}
}

func TestANamesakesNodeChangesWhenTheEarlierMachineHasBeenOffForLong(t *testing.T) {
	for found, want := range map[machine.Finding]mooring.NodeState{missed: mooring.Down, alive: mooring.Vanished} {
		c := four().renewing().edit("n0", func(n *v1.Node) { n.UID = "next" })
		c.SetNodeID("n0", "i-next", "", c.now)
		look, _ := c.NextLook(mooring.Machine{NodeName: "n0", NodeID: "i-n0"}, ask, slack)
		c.SetFinding(look, found, c.after(time.Second).now, c.now, slack)
		c.TakeChanged()
		changed := slices.Contains(c.after(leaseDuration).TakeChanged(), "n0")
		if got := c.JudgeEarlier("n0", "i-n0", true).State; got != want || changed != (want == mooring.Down) {
			t.Errorf("found %s: got %s, and changed: %t", found, got, changed)
		}
	}
}

func TestMostOtherNodesMustHaveRenewedSinceThisOneFellDue(t *testing.T) {
	with := func(size int, silent ...string) *cluster {
		c := newCluster(size)
		c.silent = append(c.silent, silent...)
		return c
	}
	stopped := with(4).after(5 * time.Second)
	stopped.silent = []string{"n0", "n1", "n2", "n3"}
	for want, clusters := range map[bool]map[string]*cluster{
		true: {
			"two of three":                     with(4, "n1").after(overdue),
			"the only one that is not stopped": with(4, "n1", "n2").taint(shutdown, "n1", "n2").after(overdue),
		},
		false: {
			"one of two":                with(3, "n1").after(overdue),
			"all, but only before":      stopped.after(overdue),
			"none since it was deleted": with(4).after(overdue).deleted(true),
		},
	} {
		for name, c := range clusters {
			if c.OthersRenewed("n0") != want {
				t.Errorf("%s: got %t", name, !want)
			}
		}
	}
}
