package simulation

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// someHabits gives half of the histories an ideal driver.
func someHabits(r *rand.Rand) (h fake.Habits) {
	if r.IntN(2) == 0 {
		return h
	}
	sometimes := func() bool { return r.IntN(5) == 0 }
	h = fake.Habits{
		Listing: pick(r, "", "", fake.ListsNothing, fake.ListsNowhere, fake.ListsNowhere, fake.ListsEmptyIDs, fake.ListsReplicas, fake.ListsOtherSpelling, fake.ListsFirstOnly),
		// It is less than the 30 s that the promises assume, even with a slow listing.
		ListingLag:          pick(r, 0, 0, 20*time.Second),
		RefusesSecondAttach: sometimes(), StealsVolumes: sometimes(), FailsIdleDetach: sometimes(),
		FailsDetachFromGone: sometimes(), KeepsBusyDisks: sometimes(), HidesErrorKinds: sometimes(),
		RepeatsErrorsFor: pick(r, 0, 0, 0, 20*time.Second),
		CallsPerMachine:  pick(r, 0, 0, 1, 2),
		Quota:            pick(r, 0, 0, 0, 2), QuotaPeriod: 10 * time.Second,
		BatchWindow: pick(r, 0, 0, 0, time.Second),
	}
	return h
}

// misleads is true of a listing that may not show an attachment that exists.
func misleads(h fake.Habits) bool {
	return h.Listing != "" && h.Listing != fake.ListsEmptyIDs && h.Listing != fake.ListsNothing
}

func (w *world) skewClock(r *rand.Rand) {
	node, by := w.someNode(r), pick(r, -10*time.Minute, -10*time.Minute, -3*time.Second, 10*time.Minute)
	w.say("the clock of %s is wrong by %s", node, by)
	w.checker.locked(func() { w.checker.clockAhead = w.checker.clockAhead || by > 0 })
	w.cluster.SetClock(node, by)
}

// restartKubelet leaves out the one case in which S2 cannot be kept: a kubelet that
// has stopped reporting a mount, for want of its entry, and cannot unmount it either.
func (w *world) restartKubelet(node string) {
	var steady bool
	w.checker.locked(func() {
		n := w.checker.nodes[node]
		steady = n.node != nil && time.Since(n.renewed) < renewalPeriod
	})
	w.cluster.SetUnmountsStuck(node, w.jammed[node] && steady && !w.cutOff[node])
	w.cluster.RestartKubelet(node)
	if !steady || w.cutOff[node] || len(w.cluster.HiddenMounts(node)) > 0 {
		w.neverJams[node] = true
		w.cluster.SetUnmountsStuck(node, false)
	}
}

func (w *world) jam(node string) {
	w.jammed[node] = !w.neverJams[node]
	w.cluster.SetUnmountsStuck(node, w.jammed[node])
}

const renamedSuffix = "/renamed"

// physical is the machine behind a node ID.
func physical(nodeID string) string { return strings.TrimSuffix(nodeID, renamedSuffix) }

// rename is for a machine whose boot ID can vouch for it. Any other rightly passes for a successor.
func (w *world) rename(node string) {
	var calm bool
	w.checker.locked(func() {
		n := w.checker.nodes[node]
		calm = w.checker.calmSince(time.Now().Add(-time.Second)) && n.node != nil && n.boots == 1 && n.objects == 1
	})
	w.weather.mu.Lock()
	calm = calm && time.Now().After(w.weather.errorUntil)
	w.weather.mu.Unlock()
	if calm && !w.setting.counterBoots && w.setting.maxCalls == 0 && len(w.undo) == 0 && w.setting.habits.Quota == 0 && w.setting.slowList == "" {
		w.cluster.ChangeNodeID(node, w.cluster.MachineID(node)+renamedSuffix)
		time.Sleep(30 * time.Second)
	}
}

// forgetHost is for a machine that has nothing, since no array forgets a host that it still serves.
func (w *world) forgetHost(node string) {
	machine := w.cluster.MachineID(node)
	var exposed bool
	w.checker.locked(func() {
		for r := range w.checker.exposed {
			exposed = exposed || r.machine == machine
		}
		if !exposed {
			w.cloud.SetMachineUnknown(machine, true)
		}
	})
	w.undo = append(w.undo, func() { w.cloud.SetMachineUnknown(machine, false) })
}

func (w *world) loseZone(r *rand.Rand) {
	zone := pick(r, "a", "b")
	w.say("zone %s is cut off", zone)
	for _, node := range w.nodes {
		w.cutOff[node] = true
	}
	w.cluster.IsolateZone(zone)
}

// cutController cuts one process off from the API server, and leaves its watches open.
func (w *world) cutController(r *rand.Rand) {
	p, lasts := pick(r, w.processes...), pick(r, 5*time.Second, 20*time.Second, time.Minute)
	w.say("%s is cut off from the API server for %s", p.name, lasts)
	w.checker.locked(func() {
		for _, resource := range watched {
			w.checker.stalls.add(stall{who: p.name, resource: resource, since: w.checker.horizon(p.name, resource), until: time.Now().Add(lasts + 25*time.Second)})
		}
	})
	p.client.SetCut(true)
	w.cluster.Run(func(ctx context.Context) error {
		_ = pause.For(ctx, clock.RealClock{}, lasts)
		p.client.SetCut(false)
		return nil
	})
}

func (w *world) restartStock(*rand.Rand) {
	if w.stopStock != nil {
		w.say("the stock controller restarts")
		w.stopStock()
		w.stopStock = w.cluster.Run(w.runStock)
	}
}
