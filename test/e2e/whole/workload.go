package whole

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/objects"
)

// Workload is a StatefulSet in the default namespace, whose one pod writes to its disk fifty times a second.
type Workload struct {
	// Name is also that of its claim, its PV and its disk.
	Name    string
	Disk    *Disk
	cluster *Cluster
}

// StartWorkload returns once the pod is bound to this machine. Later pods may go anywhere.
func (c *Cluster) StartWorkload(name string, on *Machine) *Workload {
	c.T.Helper()
	w, ctx := &Workload{Name: name, Disk: c.newDisk(name), cluster: c}, c.T.Context()
	// The real controller does the binding.
	pv, claim := objects.Bound(name, objects.Spec(fake.Driver, name))
	pv.Spec.ClaimRef, claim.UID, claim.Annotations = nil, "", nil
	_, err := c.Client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	c.Must(err)
	// A claim that comes before its PV is looked at again only after fifteen seconds.
	c.Await(Patience, "the PV is available", func() bool {
		pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		return err == nil && pv.Status.Phase == v1.VolumeAvailable
	})
	_, err = c.Client.CoreV1().PersistentVolumeClaims(fake.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	c.Must(err)

	pod := objects.Pod(name, "", name)
	app := &pod.Spec.Containers[0]
	app.Image, app.Args = writerImage, []string{app.VolumeMounts[0].MountPath + "/" + deviceFile}
	set := &appsv1.StatefulSet{Name: name, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		Template: v1.PodTemplateSpec{Labels: pod.Labels, Spec: pod.Spec},
	}}
	defer c.cordonAllBut(on)()
	_, err = c.Client.AppsV1().StatefulSets(fake.Namespace).Create(ctx, set, metav1.CreateOptions{})
	c.Must(err)
	w.deleteUntilOn(on)
	return w
}

// MoveTo deletes the pod, unless it is on this machine, and has its replacement go there.
func (w *Workload) MoveTo(m *Machine) {
	w.cluster.T.Helper()
	defer w.cluster.cordonAllBut(m)()
	w.deleteUntilOn(m)
}

// cordonAllBut steers a pod without putting anything in its spec that would tie it to the machine.
func (c *Cluster) cordonAllBut(m *Machine) (undo func()) {
	others := "--selector=" + v1.LabelHostname + "!=" + m.Name
	c.Kubectl("cordon", others)
	return func() { c.Kubectl("uncordon", others) }
}

// deleteUntilOn also copes with a scheduler that is late to hear of a cordon.
func (w *Workload) deleteUntilOn(m *Machine) {
	c := w.cluster
	c.T.Helper()
	c.Await(Patience, w.PodName()+" is bound to "+m.Name, func() bool {
		pod := w.Pod()
		if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			return false
		}
		if pod.Spec.NodeName != m.Name {
			c.Must(c.Client.CoreV1().Pods(fake.Namespace).Delete(c.T.Context(), pod.Name, metav1.DeleteOptions{}))
		}
		return pod.Spec.NodeName == m.Name
	})
}

// PodName is the same for the pod and its replacements.
func (w *Workload) PodName() string { return w.Name + "-0" }

// Pod is nil while there is none.
func (w *Workload) Pod() *v1.Pod {
	c := w.cluster
	pod, err := c.Client.CoreV1().Pods(fake.Namespace).Get(c.T.Context(), w.PodName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	c.Must(err)
	return pod
}

// AwaitReplacement waits for a pod other than this one, and returns when it was first seen.
func (w *Workload) AwaitReplacement(old types.UID) time.Time {
	w.cluster.T.Helper()
	w.cluster.Await(Patience, w.PodName()+" is replaced", func() bool {
		pod := w.Pod()
		return pod != nil && pod.UID != old
	})
	return time.Now()
}

// AwaitWriteFrom waits for a new write from this machine.
func (w *Workload) AwaitWriteFrom(m *Machine) Stint {
	w.cluster.T.Helper()
	return w.awaitWrite(m.Name+" writes", func(writer *Machine) bool { return writer == m })
}

// AwaitWriteElsewhere waits for a new write from any machine but this one.
func (w *Workload) AwaitWriteElsewhere(m *Machine) Stint {
	w.cluster.T.Helper()
	return w.awaitWrite("a machine other than "+m.Name+" writes", func(writer *Machine) bool { return writer != m })
}

func (w *Workload) awaitWrite(what string, fits func(*Machine) bool) (current Stint) {
	w.cluster.T.Helper()
	asked := time.Now()
	w.cluster.Await(Patience, what+" to "+w.Name, func() bool {
		if stints := w.Disk.Stints(); len(stints) > 0 {
			current = stints[len(stints)-1]
		}
		return current.Last.After(asked) && fits(current.Machine)
	})
	return current
}
