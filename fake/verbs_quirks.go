package fake

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
)

// TaintShutdown is what a cloud's controller puts on a Node whose machine is stopped, suspended or hibernated.
const TaintShutdown = "node.cloudprovider.kubernetes.io/shutdown"

// SetClock makes a machine's clock wrong by so much from now on. After a step back the node controller
// takes its renewals for old ones, as the real one does, so the Node turns Unknown now and then.
func (c *Cluster) SetClock(node string, offset time.Duration) {
	c.onNode(node, func(k *kubelet) error { k.clockOffset = offset; return nil })
}

func (k *kubelet) now() time.Time { return time.Now().Add(k.clockOffset) }

func (k *kubelet) stamp() metav1.Time { return metav1.NewTime(k.now().Truncate(time.Second)) }

// Suspend freezes a machine with its memory and its mounts. The backend says that it is running,
// and once the Node is Unknown it gets the cloud's shutdown taint.
func (c *Cluster) Suspend(node string) {
	c.onNode(node, func(k *kubelet) error { c.Cloud().setSuspended(k.machine, true); k.parked = true; return nil })
}

// Resume wakes a suspended machine, whose pods write on as if nothing had happened.
func (c *Cluster) Resume(node string) {
	c.onNode(node, func(k *kubelet) error { c.Cloud().setSuspended(k.machine, false); k.parked = false; return k.resume() })
}

// Park stops a machine on purpose, as an autoscaler may. Its Node stays, and gets the cloud's shutdown taint until Reboot.
func (c *Cluster) Park(node string) {
	c.onNode(node, func(k *kubelet) error { c.Cloud().StopMachine(k.machine); k.parked = true; return nil })
}

// ChangeNodeID has a running machine's node plugin register under another ID, as after an upgrade. The Cloud takes both
// until [Cloud.SetMachineUnknown] says otherwise, and lists the new one. Its other methods go on using the first.
func (c *Cluster) ChangeNodeID(node, nodeID string) {
	c.onNode(node, func(k *kubelet) error {
		c.Cloud().rename(k.machine, nodeID)
		csiNode, err := k.StorageV1().CSINodes().Get(k.ctx, node, metav1.GetOptions{})
		if k.nodeID = nodeID; err != nil || len(csiNode.Spec.Drivers) == 0 {
			return err
		}
		// A real server refuses to change an entry, so it is removed first.
		drivers := csiNode.Spec.Drivers
		csiNode.Spec.Drivers = nil
		if csiNode, err = k.StorageV1().CSINodes().Update(k.ctx, csiNode, metav1.UpdateOptions{}); err == nil {
			drivers[0].NodeID, csiNode.Spec.Drivers = nodeID, drivers
			_, err = k.StorageV1().CSINodes().Update(k.ctx, csiNode, metav1.UpdateOptions{})
		}
		return err
	})
}

// StopKubelet stops a node's kubelet, and leaves its machine and its pods running. RestartKubelet starts it again.
func (c *Cluster) StopKubelet(node string) {
	c.onNode(node, func(k *kubelet) error {
		k.stopped = true
		c.Cloud().setSilent(k.machine, true)
		return nil
	})
}

// RestartKubelet makes a running machine register again, with its boot ID and its mounts.
//
// As a real one does, the kubelet decides at its first look at its Node which of those mounts are of attached
// volumes. One that volumesAttached does not list then is reported in use only while a pod wants it.
// If the Node had to be created, that look comes 100 ms later.
func (c *Cluster) RestartKubelet(node string) {
	c.onNode(node, func(k *kubelet) error { k.mustRegister, k.stopped = true, false; return k.resume() })
}

// firstLook is a real kubelet's longest pause between tries to read its Node.
const firstLook = 100 * time.Millisecond

// reconstruct is that look.
func (k *kubelet) reconstruct(node *v1.Node) {
	k.reconstructAt = time.Time{}
	for name := range k.mounts {
		k.mounts[name] = slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
	}
}

// HiddenMounts returns the volumes that a node's kubelet has mounted and, since its restart, reports only while a pod wants them.
func (c *Cluster) HiddenMounts(node string) (handles []string) {
	c.onNode(node, func(k *kubelet) error {
		for _, name := range slices.Sorted(maps.Keys(k.mounts)) {
			if _, handle, _ := mooring.ParseUniqueName(name); !k.mounts[name] {
				handles = append(handles, handle)
			}
		}
		return nil
	})
	return handles
}
