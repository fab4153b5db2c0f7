package simulation

import (
	"context"
	"math/rand/v2"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/fake"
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

func onSomeNode(name string, weight int, play func(*world, string)) move {
	return move{name, weight, func(w *world, r *rand.Rand) {
		node := w.someNode(r)
		w.say("%s %s", name, node)
		play(w, node)
	}}
}

// onNode makes a move of a Cluster method.
func onNode(name string, weight int, verb func(*fake.Cluster, string)) move {
	return onSomeNode(name, weight, func(w *world, node string) { verb(w.cluster, node) })
}

// cutsOff is onNode for a verb after which the kubelet does not reach the API server.
func cutsOff(name string, weight int, verb func(*fake.Cluster, string)) move {
	return onSomeNode(name, weight, func(w *world, node string) {
		w.cutOff[node] = true
		verb(w.cluster, node)
	})
}

func (w *world) heal(node string) {
	w.cluster.Resume(node)
	w.cluster.Heal(node)
	w.cluster.SetStatusLost(node, false)
}

// cutsPower is onNode for a verb after which nothing that ran on the node's machine runs.
func cutsPower(name string, weight int, verb func(*fake.Cluster, string)) move {
	return onSomeNode(name, weight, func(w *world, node string) {
		w.losePower(node)
		verb(w.cluster, node)
	})
}

func (w *world) losePower(node string) {
	machine := w.cluster.MachineID(node)
	w.checker.locked(func() { w.checker.losePower(machine) })
}

var moves = []move{
	{"add pod", 22, (*world).addPod},
	{"delete pod", 14, (*world).deletePod},
	{"add workload", 8, (*world).addWorkload},
	{"lose claim", 2, (*world).loseClaim},
	{"restore claim", 3, (*world).restoreClaim},
	cutsOff("partition", 4, (*fake.Cluster).Partition),
	cutsOff("isolate", 4, (*fake.Cluster).Isolate),
	cutsOff("suspend", 2, (*fake.Cluster).Suspend),
	cutsOff("stop the kubelet of", 1, (*fake.Cluster).StopKubelet),
	onNode("lose the probes to", 2, func(c *fake.Cluster, node string) { c.SetProbesLost(node, true) }),
	onSomeNode("heal", 6, (*world).heal),
	cutsPower("park", 1, (*fake.Cluster).Park),
	onSomeNode("rename", 2, (*world).rename),
	onSomeNode("forget the host of", 1, (*world).forgetHost),
	{"skew a clock", 3, (*world).skewClock},
	{"lose a zone", 1, (*world).loseZone},
	{"cut the controller off", 2, (*world).cutController},
	{"restart the stock controller", 2, (*world).restartStock},
	onNode("lose the status of", 2, func(c *fake.Cluster, node string) { c.SetStatusLost(node, true) }),
	cutsPower("power off", 2, (*fake.Cluster).PowerOff),
	cutsPower("destroy", 1, (*fake.Cluster).Destroy),
	cutsPower("reboot", 3, func(c *fake.Cluster, node string) { clearOutOfService(c, node); c.Reboot(node) }),
	onNode("delete node", 3, (*fake.Cluster).DeleteNode),
	onSomeNode("restart the kubelet of", 4, (*world).restartKubelet),
	cutsPower("recreate", 2, (*fake.Cluster).RecreateNode),
	onNode("make not ready", 1, func(c *fake.Cluster, node string) { c.SetReady(node, false) }),
	onSomeNode("jam the unmounts of", 2, (*world).jam),
	cutsPower("shut down", 1, func(c *fake.Cluster, node string) { c.Shutdown(node, v1.PodFailed) }),
	cutsPower("shut down in place", 1, func(c *fake.Cluster, node string) { c.Shutdown(node, v1.PodRunning) }),
	{"lose node", 5, (*world).loseNode},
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
	{"close rivals", 4, (*world).closeRivals},
	{"drain", 2, (*world).drain},
	{"stock creates", 3, (*world).stockCreates},
	{"stock deletes", 5, (*world).stockDeletes},
	{"stock overwrites", 3, (*world).stockOverwrites},
}

var background = context.Background()
