package simulation

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/fake"
)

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
	if r.IntN(4) == 0 {
		claims = append(claims, foreignClaim)
	}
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
