package fake

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/test/objects"
)

// keep is note for a caller that does not hold the lock.
func (c *Cluster) keep(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.note(err)
}

// AddVolume creates a PV and a claim bound to it. Both have this name, which is also
// the volume's handle unless Config.Handle says otherwise. It is ReadWriteOnce unless modes are given.
func (c *Cluster) AddVolume(name string, modes ...v1.PersistentVolumeAccessMode) {
	c.AddPersistentVolume(name, objects.Spec(c.config.Driver, c.config.Handle(name), modes...))
}

// AddPersistentVolume is AddVolume for any spec. It fills in the capacity and the claim.
func (c *Cluster) AddPersistentVolume(name string, spec v1.PersistentVolumeSpec) {
	if err := objects.CreateBound(c.ctx, c, name, spec); err != nil {
		c.keep(fmt.Errorf("add volume %q: %w", name, err))
	}
}

// AddPod creates a pod with no controller and the label app=NAME. An empty node leaves the choice to the scheduler.
func (c *Cluster) AddPod(name, node string, claims ...string) {
	_, err := c.CoreV1().Pods(Namespace).Create(c.ctx, objects.Pod(name, node, claims...), metav1.CreateOptions{})
	c.keep(err)
}

// DeletePod deletes a pod gracefully. It stays, terminating, until its kubelet has stopped it.
func (c *Cluster) DeletePod(name string) {
	c.keep(c.CoreV1().Pods(Namespace).Delete(c.ctx, name, metav1.DeleteOptions{}))
}

// ForceDeletePod removes a pod from the API at once, whether or not it still runs.
func (c *Cluster) ForceDeletePod(name string) {
	c.keep(c.CoreV1().Pods(Namespace).Delete(c.ctx, name, *metav1.NewDeleteOptions(0)))
}

// MovePod deletes a pod gracefully, and returns the name of a new one with the same claims on another node.
func (c *Cluster) MovePod(name, node string) string {
	pod, err := c.CoreV1().Pods(Namespace).Get(c.ctx, name, metav1.GetOptions{})
	if err != nil {
		c.keep(err)
		return ""
	}
	var claims []string
	for claim := range pods.Claims(pod) {
		claims = append(claims, claim)
	}
	c.mu.Lock()
	successor := fmt.Sprintf("%s-%d", name, c.nextSerial())
	c.mu.Unlock()
	c.DeletePod(name)
	c.AddPod(successor, node, claims...)
	return successor
}

// RunsOn returns the node whose kubelet has mounted the pod's volumes and reported it ready, or "".
func (c *Cluster) RunsOn(name string) string {
	pod, err := c.CoreV1().Pods(Namespace).Get(c.ctx, name, metav1.GetOptions{})
	if err != nil || !isReady(pod) {
		return ""
	}
	return pod.Spec.NodeName
}

// AttachedTo returns the names of the nodes whose machines really have the volume.
func (c *Cluster) AttachedTo(handle string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	nodes := c.Cloud().AttachedTo(handle)
	for i, id := range nodes {
		nodes[i] = cmp.Or(c.nodeOf[id], id)
	}
	slices.Sort(nodes)
	return nodes
}
