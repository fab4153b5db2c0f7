package simulation

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/harness"
)

// A move is one thing that happens to the world. It draws its details from a source of its own,
// so that it does the same when the moves around it are taken away.
type move struct {
	name   string
	weight int
	play   func(*world, *rand.Rand)
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// favour picks from the first few most of the time, if the history has a focus.
func (w *world) favour(r *rand.Rand, few int, from []string) string {
	if w.setting.focused && r.IntN(4) > 0 {
		from = from[:few]
	}
	return pick(r, from...)
}

func (w *world) someNode(r *rand.Rand) string   { return w.favour(r, 1, w.nodes) }
func (w *world) someVolume(r *rand.Rand) string { return w.favour(r, 2, volumes) }

// onNode makes a move of a Cluster method.
func onNode(name string, weight int, verb func(*fake.Cluster, string)) move {
	return move{name, weight, func(w *world, r *rand.Rand) {
		node := w.someNode(r)
		w.say("%s %s", name, node)
		verb(w.cluster, node)
	}}
}

var moves = []move{
	{"add pod", 22, (*world).addPod},
	{"delete pod", 14, (*world).deletePod},
	{"add workload", 4, (*world).addWorkload},
	{"lose claim", 2, (*world).loseClaim},
	{"restore claim", 3, (*world).restoreClaim},
	onNode("partition", 6, (*fake.Cluster).Partition),
	onNode("heal", 5, func(c *fake.Cluster, node string) { c.Heal(node); c.SetStatusLost(node, false) }),
	onNode("lose the status of", 2, func(c *fake.Cluster, node string) { c.SetStatusLost(node, true) }),
	onNode("power off", 2, (*fake.Cluster).PowerOff),
	onNode("destroy", 1, (*fake.Cluster).Destroy),
	onNode("reboot", 3, func(c *fake.Cluster, node string) { clearOutOfService(c, node); c.Reboot(node) }),
	onNode("delete node", 3, (*fake.Cluster).DeleteNode),
	onNode("restart the kubelet of", 4, (*fake.Cluster).RestartKubelet),
	onNode("recreate", 2, (*fake.Cluster).RecreateNode),
	onNode("make not ready", 1, func(c *fake.Cluster, node string) { c.SetReady(node, false) }),
	onNode("jam the unmounts of", 2, func(c *fake.Cluster, node string) { c.SetUnmountsStuck(node, true) }),
	onNode("shut down", 1, func(c *fake.Cluster, node string) { c.Shutdown(node, v1.PodFailed) }),
	onNode("shut down in place", 1, func(c *fake.Cluster, node string) { c.Shutdown(node, v1.PodRunning) }),
	{"replace node", 2, (*world).replaceNode},
	{"fence", 2, (*world).fence},
	{"mass outage", 1, (*world).massOutage},
	{"backend fault", 8, (*world).backendFault},
	{"drift", 2, (*world).drift},
	{"bad weather", 5, (*world).badWeather},
	{"lag", 7, (*world).lagWatch},
	{"relist", 4, (*world).relist},
	{"crash", 5, (*world).crash},
	{"second leader", 4, (*world).secondLeader},
	{"drain", 2, (*world).drain},
	{"stock creates", 3, (*world).stockCreates},
	{"stock deletes", 5, (*world).stockDeletes},
	{"stock overwrites", 3, (*world).stockOverwrites},
}

var background = context.Background()

func (w *world) someClaims(r *rand.Rand) []string {
	claims := []string{w.someVolume(r)}
	if r.IntN(4) == 0 {
		claims = append(claims, w.someVolume(r))
	}
	return slices.Compact(claims)
}

func (w *world) addPod(r *rand.Rand) {
	node, claims := w.someNode(r), w.someClaims(r)
	w.say("add a pod with %v on %s", claims, node)
	w.disturb(node)
	w.cluster.AddPod(w.name("p"), node, claims...)
}

func (w *world) disturb(node string) { w.checker.locked(func() { w.disturbed[node] = time.Now() }) }

func (w *world) addWorkload(r *rand.Rand) {
	kind, node, claims := pick(r, fake.StatefulSet, fake.StatefulSet, fake.ReplicaSet), w.someNode(r), w.someClaims(r)
	w.say("add a %s with %v on %s", kind, claims, node)
	w.disturb(node)
	w.cluster.AddWorkload(kind, w.name("w"), node, claims...)
}

func (w *world) podNames() (names []string) {
	w.checker.locked(func() { names = slices.Sorted(maps.Keys(w.checker.pods)) })
	return names
}

func (w *world) deletePod(r *rand.Rand) {
	if names := w.podNames(); len(names) > 0 {
		name, grace := pick(r, names...), pick[int64](r, 0, 1, 30)
		w.say("delete pod %s with grace %d", name, grace)
		_ = w.cluster.CoreV1().Pods(fake.Namespace).Delete(background, name, *metav1.NewDeleteOptions(grace))
	}
}

func (w *world) loseClaim(r *rand.Rand) {
	name := w.someVolume(r)
	if r.IntN(2) == 0 {
		w.say("delete claim %s", name)
		_ = w.cluster.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(background, name, metav1.DeleteOptions{})
	} else {
		w.say("delete PV %s", name)
		_ = w.cluster.CoreV1().PersistentVolumes().Delete(background, name, metav1.DeleteOptions{})
	}
}

func (w *world) restoreClaim(r *rand.Rand) { w.rebind(w.someVolume(r)) }

func (w *world) rebind(name string) {
	w.say("create claim and PV %s anew", name)
	_ = w.cluster.CoreV1().PersistentVolumeClaims(fake.Namespace).Delete(background, name, metav1.DeleteOptions{})
	_ = w.cluster.CoreV1().PersistentVolumes().Delete(background, name, metav1.DeleteOptions{})
	w.addVolume(name)
}

func (w *world) replaceNode(r *rand.Rand) {
	node := w.someNode(r)
	w.say("replace %s with a namesake", node)
	w.cluster.ReplaceNode(node)
	w.machines = append(w.machines, w.cluster.MachineID(node))
}

func clearOutOfService(c *fake.Cluster, name string) {
	if node, err := c.CoreV1().Nodes().Get(background, name, metav1.GetOptions{}); err == nil && isOutOfService(node) {
		c.SetOutOfService(name, false)
	}
}

func (w *world) fence(r *rand.Rand) { w.powerOffAndSay(w.someNode(r), r.IntN(2) == 0) }

func (w *world) powerOffAndSay(name string, byTaint bool) {
	w.say("power off %s and say so, by taint: %t", name, byTaint)
	node, err := w.cluster.CoreV1().Nodes().Get(background, name, metav1.GetOptions{})
	w.cluster.PowerOff(name)
	if err == nil && byTaint {
		w.cluster.SetOutOfService(name, true)
	} else if err == nil {
		_ = mooring.MarkDown(background, w.cluster, node) // it may lose to a controller's writes, which is safe
	}
}

func (w *world) massOutage(r *rand.Rand) {
	spared := w.nodes[:r.IntN(2)]
	w.say("partition every node but %v", spared)
	for _, node := range w.nodes[len(spared):] {
		w.cluster.Partition(node)
	}
}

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
	if machines := w.cloud.AttachedTo(handle); len(machines) > 0 && !w.setting.bare {
		w.say("unplug %s from %s", handle, machines[0])
		w.cloud.Unplug(handle, machines[0])
	}
}

func (w *world) badWeather(r *rand.Rand) {
	lasts, slow, odds := pick(r, time.Second, 10*time.Second, time.Minute), r.IntN(3) == 0, pick(r, 0.2, 0.5, 1)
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
	return pick(r, "pods", "pods", "nodes", "nodes", "volumeattachments", "volumeattachments", "persistentvolumeclaims", "persistentvolumes", "csinodes")
}

func (w *world) lagWatch(r *rand.Rand) {
	p, resource := pick(r, w.processes...), someResource(r)
	by, lasts := pick(r, 100*time.Millisecond, time.Second, 20*time.Second), pick(r, 5*time.Second, time.Minute)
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

func (w *world) drain(r *rand.Rand) {
	node, began := w.someNode(r), time.Now()
	machine := w.cluster.MachineID(node)
	w.say("drain %s", node)
	drainer, err := drain.New(w.cluster.API().Connect(fake.Link{Intercept: w.weather.intercept}), drain.Config{
		Force: true, Attempts: 2, AttemptTimeout: 45 * time.Second, Interval: 5 * time.Second, Logger: harness.Silent(),
	})
	w.must(err)
	w.undo = append(w.undo, w.cluster.Run(func(ctx context.Context) error {
		result, _ := drainer.Run(ctx, drain.Node{Name: node}, drain.Hooks{})
		w.say("the drain of %s ends: %s", node, result)
		disks := w.cloud.Disks(machine)
		w.checker.locked(func() {
			// A controller that lags may attach for a pod that is gone, after any drain.
			if result.Outcome == drain.Drained && len(disks) > 0 && w.disturbed[node].Before(began.Add(-inFlight)) && w.checker.calmSince(began.Add(-inFlight)) {
				w.checker.breach("%s counts as drained, and has %v", node, disks)
			}
		})
		_, _ = w.cluster.CoreV1().Nodes().Patch(background, node, types.MergePatchType, []byte(`{"spec":{"unschedulable":false}}`), metav1.PatchOptions{})
		w.disturb(node)
		return nil
	}))
}

// The other writer does what the stock controller does, but at any moment.

func (w *world) stockCreates(r *rand.Rand) {
	handle, node := w.someVolume(r), w.someNode(r)
	w.say("the other writer asks for %s on %s", handle, node)
	w.disturb(node)
	w.requests = append(w.requests, recordName(handle, node))
	_, _ = w.cluster.StorageV1().VolumeAttachments().Create(background, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: recordName(handle, node)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: fake.Driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &handle}},
	}, metav1.CreateOptions{})
}

func (w *world) stockDeletes(r *rand.Rand) {
	if names := w.recordNames(); len(names) > 0 {
		w.say("the other writer deletes a record")
		_ = w.cluster.StorageV1().VolumeAttachments().Delete(background, pick(r, names...), metav1.DeleteOptions{})
	}
}

func (w *world) stockOverwrites(r *rand.Rand) {
	node, err := w.cluster.CoreV1().Nodes().Get(background, w.someNode(r), metav1.GetOptions{})
	if err != nil {
		return
	}
	w.say("the other writer overwrites volumesAttached of %s", node.Name)
	node.Status.VolumesAttached = []v1.AttachedVolume{{Name: foreignEntry}}
	for _, handle := range volumes {
		if r.IntN(2) == 0 {
			node.Status.VolumesAttached = append(node.Status.VolumesAttached, v1.AttachedVolume{Name: v1.UniqueVolumeName(entryPrefix + handle), DevicePath: stockMark})
		}
	}
	_, _ = w.cluster.CoreV1().Nodes().UpdateStatus(background, node, metav1.UpdateOptions{})
}
