package simulation

import (
	"math/rand/v2"
	"time"

	"github.com/k8s-mooring/mooring/fake"
)

// longTrouble is still going on when a node that is lost meanwhile has been noticed.
const longTrouble = 3 * time.Minute

func (w *world) backendFault(r *rand.Rand) {
	fault := fake.Fault{
		Op:     pick(r, "", "", fake.OpAttach, fake.OpDetach, fake.OpList, fake.OpMachineState),
		Kind:   pick(r, fake.FailBefore, fake.FailAfter, fake.LoseReply, fake.Hang, fake.LateEffect),
		Delay:  pick(r, time.Second, 20*time.Second, 90*time.Second),
		Times:  pick(r, 1, 1, 3, 0),
		Handle: pick(r, "", "", "a", "b"),
	}
	w.say("inject %+v", fault)
	w.undo = append(w.undo, w.cloud.Inject(fault))
}

func (w *world) drift(r *rand.Rand) {
	handle := w.someVolume(r)
	// Without a listing nothing can notice, and a pod that has yet to mount would wait unexplained.
	if machines := w.cloud.AttachedTo(handle); len(machines) > 0 && !w.setting.bare && !misleads(w.setting.habits) && w.setting.habits.Listing != fake.ListsNothing {
		w.drifted = true
		w.say("unplug %s from %s", handle, machines[0])
		w.cloud.Unplug(handle, machines[0])
	}
}

func (w *world) badWeather(r *rand.Rand) {
	lasts, slow, odds := pick(r, time.Second, 10*time.Second, time.Minute, longTrouble), r.IntN(3) == 0, pick(r, 0.2, 0.5, 1)
	w.say("API trouble for %s: slow=%t, or else errors at odds %v", lasts, slow, odds)
	if slow {
		w.checker.locked(func() { w.checker.slowUntil = time.Now().Add(lasts) })
	}
	w.weather.mu.Lock()
	defer w.weather.mu.Unlock()
	if slow {
		w.weather.slowUntil = time.Now().Add(lasts)
	} else {
		w.weather.errorUntil, w.weather.errorOdds = time.Now().Add(lasts), odds
	}
}

func someResource(r *rand.Rand) string {
	return pick(r, "pods", "pods", "nodes", "nodes", "volumeattachments", "volumeattachments", "persistentvolumeclaims", "persistentvolumes", "csinodes", "leases", "leases")
}

func (w *world) lagWatch(r *rand.Rand) {
	p, resource := pick(r, w.processes...), someResource(r)
	by, lasts := pick(r, 100*time.Millisecond, time.Second, 20*time.Second), pick(r, 5*time.Second, time.Minute, longTrouble)
	w.say("%s sees %s %s late, for %s", p.name, resource, by, lasts)
	p.lag(resource, by, lasts)
}

func (w *world) relist(r *rand.Rand) {
	p, resource := pick(r, w.processes...), someResource(r)
	w.say("%s must relist %s", p.name, resource)
	p.relist(resource)
}

func (w *world) crash(*rand.Rand) {
	w.say("%s crashes", w.processes[0].name)
	w.processes[0].kill()
	if w.processes = w.processes[1:]; len(w.processes) == 0 {
		w.secondLeader(nil)
	}
}

func (w *world) secondLeader(*rand.Rand) {
	if len(w.processes) < 2 {
		name := w.name("L")
		w.say("%s starts", name)
		w.processes = append(w.processes, w.spawn(name, nil))
	}
}

// closeRivals keeps two leaders within a head start of each other.
func (w *world) closeRivals(r *rand.Rand) {
	w.secondLeader(nil)
	late, by := pick(r, w.processes...), pick(r, 20*time.Millisecond, 100*time.Millisecond, 230*time.Millisecond)
	resources := append([]string{"volumeattachments"}, pick(r, nil, nil, []string{"nodes"}, []string{"nodes", "csinodes"})...)
	w.say("%s sees %v %s late, for %s", late.name, resources, by, longTrouble)
	for _, resource := range resources {
		late.lag(resource, by, longTrouble)
	}
}
