package simulation

import (
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// loseNode goes all the way to a forced detach and its aftermath, which single moves seldom add up to.
func (w *world) loseNode(r *rand.Rand) {
	node := w.someNode(r)
	w.say("lose %s, and force-delete its pods", node)
	w.cutOff[node] = true
	pick(r, w.cluster.Partition, w.cluster.Isolate, w.cluster.Suspend)(node)
	time.Sleep(leaseDuration * 7 / 4)
	running, err := pods.On(background, w.cluster, node)
	w.must(err)
	for _, pod := range running {
		_ = w.cluster.CoreV1().Pods(fake.Namespace).Delete(background, pod.Name, *metav1.NewDeleteOptions(0))
	}
	time.Sleep(pick(r, 0, 20*time.Millisecond, 5*time.Second))
	for _, pod := range running {
		if next := pick(r, node, pick(r, w.nodes...), ""); next != "" {
			w.disturb(next)
			w.cluster.AddPod(w.name("p"), next, claimsOf(&pod)...)
		}
	}
	if r.IntN(3) == 0 {
		w.say("heal %s", node)
		w.heal(node)
	}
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
	w.losePower(name)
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
		w.cutOff[node] = true
		w.cluster.Partition(node)
	}
}
