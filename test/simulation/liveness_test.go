package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// settling covers detection, eviction, a late effect, the longest backoff of a kubelet, and a drift check.
const settling = 7 * time.Minute

// endFaults leaves lost nodes lost.
func (w *world) endFaults() {
	w.say("the faults stop")
	for _, undo := range w.undo {
		undo()
	}
	for len(w.processes) > 1 {
		w.crash(nil)
	}
	for _, node := range w.nodes {
		w.cluster.SetUnmountsStuck(node, false)
		w.cluster.SetStatusLost(node, false)
		w.cluster.SetClock(node, time.Hour) // later than any time that it has written
	}
	// A driver's habits stay, but for those that only add to a fault.
	habits := w.setting.habits
	habits.Quota, habits.RepeatsErrorsFor = 0, 0
	w.cloud.SetHabits(habits)
	time.Sleep(settling)
}

// checkSettled is L1 and L3: every volume is where it is wanted and nowhere else, or waits for a reason
// that is true and that L3 allows. Then writes and calls stop.
func (w *world) checkSettled() {
	// Attaches that only a listing calls for come ever more rarely, and the first few may have failed.
	for patience := 20; w.drifted && patience > 0 && w.unsettled() != ""; patience-- {
		time.Sleep(2 * time.Minute)
	}
	if problem := w.unsettled(); problem != "" {
		w.fail("%s", problem)
		return
	}
	var before, after [2]int
	w.checker.locked(func() { before = [2]int{w.checker.writes, w.checker.calls} })
	retrying, began := w.retriesRightly(), time.Now()
	time.Sleep(150 * time.Second)
	w.checker.locked(func() {
		after = [2]int{w.checker.writes, w.checker.calls}
		// The stock controller has timers of its own, and what it writes needs a repair or an Event.
		retrying = retrying || w.stockWrote.After(began.Add(-time.Minute))
	})
	// Each attachment that a listing never shows is tried ever more rarely: twice at most in this time.
	// And a volume whose record has just gone may still be listed there, which is reported once.
	var allowed, reports int
	if misleads(w.setting.habits) || w.drifted {
		allowed, reports = 2*len(w.recordNames()), len(volumes)
	}
	if (after[0]-before[0] > allowed+reports || after[1]-before[1] > allowed) && !retrying && !w.retriesRightly() {
		w.fail("L1: %d writes and %d calls came after everything had settled", after[0]-before[0], after[1]-before[1])
	}
}

func (w *world) unsettled() string {
	var pods []*v1.Pod
	live := map[string]bool{}
	w.checker.locked(func() {
		pods = slices.Collect(maps.Values(w.checker.pods))
		for name, n := range w.checker.nodes {
			w.checker.judge(n)
			live[name] = !n.liveSince.IsZero()
		}
	})
	for _, handle := range volumes {
		waits, has := map[string]reconciler.Wait{}, w.cluster.AttachedTo(handle)
		for _, e := range w.processes[0].controller.Explain(handle) {
			waits[e.Node] = e.Wait
		}
		for node, wait := range waits {
			// With two holders, a node may be told of the one that the other waits for. That one's own wait is judged instead.
			if cause := waits[wait.Node]; wait.Reason == reconciler.ReasonHeldElsewhere && cause.Reason != "" && cause.Reason != wait.Reason {
				continue
			}
			if wait.Reason != "" && !w.isTrue(handle, wait, pods, live) {
				return fmt.Sprintf("L3: %s on %s waits for no good reason: %s", handle, node, wait)
			}
		}
		for _, node := range w.nodes {
			wanted := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return wants(pod, handle, node) })
			named := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node && slices.Contains(claimsOf(pod), handle) })
			switch there := slices.Contains(has, node); {
			case !live[node] && !named && w.isUnclaimed(handle, node):
				return fmt.Sprintf("L1: a request for %s on lost node %s outlives its pods", handle, node)
			case waits[node].Reason != "":
			// After a reboot, a refused Attach leaves the attachment as it was, although a full machine has lost it.
			case w.setting.attachLimit > 0 && w.stands(handle, node):
			// So does one on a machine that has filled up since the disk was pulled, unless the absence is credible.
			case w.drifted && w.isFull(node):
			case wanted && live[node] && w.resolves(handle) && (!there || !w.isUsable(handle, node)):
				return fmt.Sprintf("L1: %s is wanted on %s, is not usable there, and waits for nothing", handle, node)
			case there && !wanted && w.landedLate(handle, node):
			case there && !wanted && !w.isRequested(handle, node) && !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return lingers(pod, handle, node, live) }):
				return fmt.Sprintf("L1: %s is on %s, is not wanted there, and waits for nothing", handle, node)
			}
		}
	}
	return ""
}

// landedLate is true of a volume that came to a machine after its record had gone. Mooring only reports that.
func (w *world) landedLate(handle, node string) (late bool) {
	r := route{handle: handle, machine: w.cluster.MachineID(node)}
	w.checker.locked(func() {
		late = slices.Contains(w.checker.landsLate, r) && w.checker.records[recordName(handle, node)] == nil
	})
	return late
}

func (w *world) isUnclaimed(handle, node string) (unclaimed bool) {
	w.checker.locked(func() {
		va := w.checker.records[recordName(handle, node)]
		unclaimed = va != nil && len(va.Finalizers) == 0 && !va.Status.Attached
	})
	return unclaimed
}

func (w *world) stands(handle, node string) (stands bool) {
	w.checker.locked(func() {
		va := w.checker.records[recordName(handle, node)]
		stands = va != nil && strings.Contains(va.Annotations[record.KeyRecord], `"standsFor"`)
	})
	return stands
}

func (w *world) isFull(node string) bool {
	return w.setting.attachLimit > 0 && len(w.cloud.Disks(w.cluster.MachineID(node))) == w.setting.attachLimit
}

func wants(pod *v1.Pod, handle, node string) bool {
	return pod.Spec.NodeName == node && holdsVolumes(pod) && slices.Contains(claimsOf(pod), handle)
}

// lingers is a terminating pod that only a kubelet can finish, on a node that counts as Live.
func lingers(pod *v1.Pod, handle, node string, live map[string]bool) bool {
	return pod.Spec.NodeName == node && live[node] && pod.DeletionTimestamp != nil && slices.Contains(claimsOf(pod), handle)
}

func (w *world) resolves(handle string) bool {
	_, noClaim := w.cluster.CoreV1().PersistentVolumeClaims(fake.Namespace).Get(background, handle, metav1.GetOptions{})
	_, noVolume := w.cluster.CoreV1().PersistentVolumes().Get(background, handle, metav1.GetOptions{})
	return noClaim == nil && noVolume == nil
}

func (w *world) isUsable(handle, node string) (usable bool) {
	w.checker.locked(func() {
		record, n := w.checker.records[recordName(handle, node)], w.checker.nodes[node].node
		usable = record != nil && record.Status.Attached && record.DeletionTimestamp == nil &&
			slices.ContainsFunc(n.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return string(v.Name) == entryPrefix+handle })
	})
	return usable
}

func (w *world) isRequested(handle, node string) bool {
	return w.setting.mode == reconciler.Sidecar && (slices.Contains(w.requests, recordName(handle, node)) || w.setting.stock != "")
}

// retriesRightly is true if a full node or a driver's habit refuses a call: those faults have not stopped.
func (w *world) retriesRightly() bool {
	return w.setting.habits.RefusesSecondAttach || slices.ContainsFunc(volumes, func(handle string) bool {
		return slices.ContainsFunc(w.processes[0].controller.Explain(handle), func(e reconciler.Explanation) bool {
			return w.stands(handle, e.Node) && w.isFull(e.Node) || e.Wait.Reason == reconciler.ReasonNodeFull ||
				e.Wait.Reason == reconciler.ReasonAttachFailed || e.Wait.Reason == reconciler.ReasonDetachFailed
		})
	})
}

func (w *world) isTrue(handle string, wait reconciler.Wait, pods []*v1.Pod, live map[string]bool) bool {
	node := wait.Node
	named := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node && slices.Contains(claimsOf(pod), handle) })
	var inUse, outage, renamed bool
	w.checker.locked(func() {
		n, record := w.checker.nodes[node].node, w.checker.records[recordName(handle, node)]
		inUse = n != nil && reportsInUse(n, handle)
		renamed = n != nil && record != nil && !strings.HasSuffix(n.Spec.ProviderID, "/"+physical(record.Annotations[nodeIDKey]))
		outage = w.checker.mayBeOutage
	})
	switch wait.Reason {
	case reconciler.ReasonCannotFence:
		return slices.Contains(w.setting.unfenced, handle) && (!live[node] || renamed)
	case reconciler.ReasonOutageBrake:
		return outage
	case reconciler.ReasonStillWanted, reconciler.ReasonHeldElsewhere:
		return !isShared(handle) && named || w.isRequested(handle, node)
	case reconciler.ReasonNodeNotLive:
		return !live[node]
	case reconciler.ReasonDeadMount, reconciler.ReasonMounted:
		return inUse && named
	case reconciler.ReasonClaimUnresolved, reconciler.ReasonUnknownVolume:
		return !w.resolves(handle)
	case reconciler.ReasonNodeFull:
		return w.isFull(node)
	// The stock stack is stuck in these too, or attaches past the Detach that failed.
	case reconciler.ReasonDetachFailed:
		return w.setting.habits.FailsIdleDetach || w.setting.habits.FailsDetachFromGone || w.setting.habits.KeepsBusyDisks
	case reconciler.ReasonQueued, reconciler.ReasonAttachFailed:
		// Calls that go on being refused can be in each other's way.
		crowded := w.setting.habits.CallsPerMachine > 0 && (w.setting.habits.RefusesSecondAttach || w.setting.attachLimit > 0)
		return crowded || w.setting.habits.RefusesSecondAttach && slices.Contains(w.cluster.AttachedTo(handle), node) ||
			w.setting.habits.HidesErrorKinds && w.isFull(node)
	default:
		return false
	}
}

// checkIndependence is L2: a volume whose calls hang does not delay another on the same node.
func (w *world) checkIndependence() {
	w.say("one volume hangs, and another comes")
	defer w.cloud.Inject(fake.Fault{Handle: "stuck", Kind: fake.Hang})()
	w.cluster.StopWorkloads()
	// Pods that wait for a node would take the spare one's slots.
	_ = w.cluster.CoreV1().Pods(fake.Namespace).DeleteCollection(background, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	// Another node may lift the brake, and what that sets off goes first.
	w.addNode("spare")
	time.Sleep(time.Minute)
	w.cluster.AddVolume("stuck")
	w.cluster.AddVolume("free")
	w.cluster.AddPod("stuck", "spare", "stuck")
	time.Sleep(time.Second)
	w.cluster.AddPod("free", "spare", "free")
	// Under the smallest cap, it may have to wait for one ordinary call. On a machine that has been
	// learned to take one at a time, it waits until the hanging call has taken twice the usual time.
	call := w.setting.latency + w.setting.habits.BatchWindow
	patience := 2*call + 500*time.Millisecond
	if w.setting.habits.CallsPerMachine > 0 || w.setting.habits.RefusesSecondAttach { // both answer that the machine is busy
		patience += 3 * call
	}
	asked := time.Now()
	time.Sleep(patience)
	// Under that cap, an Attach that a listing asked for may be ahead of it too, and a retry has its turn after each.
	for _, c := range w.cloud.Calls() {
		if w.setting.maxCalls == 2 && c.Op == fake.OpAttach && c.Handle != "stuck" && c.Handle != "free" && c.At.Add(call).After(asked) {
			time.Sleep(2 * call)
		}
	}
	if !w.isUsable("free", "spare") {
		w.fail("L2: a volume that hangs has delayed another")
	}
}

// checkNothingLeaks takes every wish away, confirms that every lost machine is off, and expects nothing to be left.
func (w *world) checkNothingLeaks() {
	w.say("everything is deleted")
	w.cloud.SetHabits(fake.Habits{})
	for _, name := range w.podNames() {
		_ = w.cluster.CoreV1().Pods(fake.Namespace).Delete(background, name, *metav1.NewDeleteOptions(0))
	}
	for _, name := range w.requests {
		_ = w.cluster.StorageV1().VolumeAttachments().Delete(background, name, metav1.DeleteOptions{})
	}
	current := map[string]bool{}
	for _, node := range w.nodes {
		clearOutOfService(w.cluster, node)
		w.cluster.Heal(node)
		w.losePower(node)
		w.cluster.Reboot(node)
		current[w.cluster.MachineID(node)] = true
	}
	for _, machine := range w.machines {
		if !current[machine] {
			w.checker.locked(func() { w.checker.losePower(machine) })
			w.cloud.StopMachine(machine)
		}
	}
	if time.Sleep(130 * time.Second); w.setting.stock != "" {
		w.awaitStockWithdrawals()
		// One that it has lost track of, it finds again only at its next start.
		if len(w.recordNames()) > 0 {
			w.restartStock(nil)
			time.Sleep(2 * stockWait)
		}
	}
	// A backend that can neither fence nor see machines needs an operator's word for one that lost its name.
	for _, name := range w.recordNames() {
		if w.setting.bare && len(w.setting.unfenced) > 0 {
			w.must(harness.Override(w.cluster, name, mooring.OverrideMachineOff))
		}
	}
	if time.Sleep(w.setting.latency*10 + 5*time.Second); w.setting.stock != "" {
		w.awaitStockWithdrawals() // a request that stood behind such a volume is served first
	}
	for _, machine := range w.machines {
		if disks := w.cloud.Disks(machine); len(disks) > 0 {
			w.fail("S3: %v leaked on %s", disks, machine)
		}
	}
	if names := w.recordNames(); len(names) > 0 {
		w.fail("L1: %d records are left", len(names))
	}
	w.checker.locked(func() {
		for name, n := range w.checker.nodes {
			if slices.ContainsFunc(n.node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return !isForeign(v) }) ||
				slices.ContainsFunc(n.node.Spec.Taints, func(t v1.Taint) bool { return strings.HasPrefix(t.Key, "failover.") }) {
				w.checker.breach("L1: node %s still has an entry or a taint of ours", name)
			}
		}
	})
}

// awaitStockWithdrawals lets the stock controller give up its requests, which it does one at a time, each after its wait.
func (w *world) awaitStockWithdrawals() {
	for range 2 * len(w.nodes) {
		if len(w.recordNames()) > 0 {
			time.Sleep(stockWait)
		}
	}
}

func (w *world) recordNames() (names []string) {
	w.checker.locked(func() { names = slices.Sorted(maps.Keys(w.checker.records)) })
	return names
}
