// Ownloop uses only the two caches and the decision: no Controller, no API server and no
// goroutine. It plays the rest of the cluster itself, and moves one volume between nodes.
//
// A real loop also owes the ordering that each reconciler.Action describes.
package main

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/reconciler"
)

const driver, handle = "disk.example.com", "vol-1"

type loop struct {
	desired *desiredstate.Cache
	actual  *actualstate.Cache
}

// settle carries out each step, feeds the result back, and decides again.
func (l loop) settle(changed []mooring.Placement) {
	for ; len(changed) > 0; changed = changed[1:] {
		for _, step := range reconciler.Decide(l.desired, l.actual, reconciler.Policy{Driver: driver}, changed[0].Handle, time.Now()) {
			l.actual.SetTimers(step.Placement, step.Timers)
			if step.Action != reconciler.None {
				changed = append(changed, l.carryOut(step)...)
				break
			}
			if step.Wait.Reason != "" {
				fmt.Printf("  %s waits: %s\n", step.Node, step.Wait.Message)
			}
		}
	}
}

func (l loop) carryOut(step reconciler.Step) []mooring.Placement {
	fmt.Printf("  %s %s, machine %s\n", step.Action, step.Handle, step.Attachment.Machine.NodeID)
	record := step.VolumeAttachment()
	if step.Action == reconciler.Detach {
		l.actual.Release(step.Placement)
		return l.actual.DeleteVolumeAttachment(record.Name)
	}
	record.UID, record.Status.Attached = types.UID(step.Node), true
	return l.actual.SetVolumeAttachment(record)
}

func (l loop) setNode(name string, inUse ...v1.UniqueVolumeName) {
	node := &v1.Node{ObjectMeta: named(name), Status: v1.NodeStatus{VolumesInUse: inUse}}
	node.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	l.actual.SetCSINode(&storagev1.CSINode{
		ObjectMeta: named(name), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: "i-" + name}}},
	})
	changed, _ := l.actual.SetNode(node, time.Now())
	l.settle(append(changed, l.desired.SetNode(node)...))
}

func (l loop) addVolume() {
	pv := &v1.PersistentVolume{ObjectMeta: named("pv"), Spec: v1.PersistentVolumeSpec{ClaimRef: &v1.ObjectReference{Name: "claim", UID: "claim"}}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}
	l.actual.SetPersistentVolume(pv)
	l.desired.SetPersistentVolume(pv)
	l.desired.SetClaim(&v1.PersistentVolumeClaim{
		ObjectMeta: named("claim"), Spec: v1.PersistentVolumeClaimSpec{VolumeName: "pv"}, Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound},
	})
}

func pod(name, node string) *v1.Pod {
	claim := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}}
	return &v1.Pod{ObjectMeta: named(name), Spec: v1.PodSpec{NodeName: node, Volumes: []v1.Volume{{VolumeSource: claim}}}}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name, UID: types.UID(name)} }

func main() {
	l := loop{desiredstate.New(driver, nil), actualstate.New(driver, nil)}
	l.setNode("n0")
	l.setNode("n1")
	l.addVolume()

	fmt.Println("A pod comes to n0, whose kubelet mounts its volume.")
	l.settle(l.desired.SetPod(pod("first", "n0")))
	l.setNode("n0", mooring.UniqueName(driver, handle))

	fmt.Println("It is replaced by one on n1.")
	l.desired.DeletePod(types.NamespacedName{Name: "first"})
	l.settle(l.desired.SetPod(pod("second", "n1")))

	fmt.Println("The kubelet of n0 unmounts.")
	l.setNode("n0")
}
