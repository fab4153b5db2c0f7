package fake

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/k8s-mooring/mooring/internal/pods"
)

// AddNodes starts a machine for each name. Its kubelet registers a Node, a CSINode and a Lease.
func (c *Cluster) AddNodes(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if c.kubelets[name] != nil {
			c.note(fmt.Errorf("node %q exists; ReplaceNode gives its name to another machine", name))
			continue
		}
		c.note(c.launch(name, c.config.NodeID(name)))
	}
}

func (c *Cluster) launch(name, machine string) error {
	k := &kubelet{Cluster: c, name: name, machine: machine, nodeID: machine, systemUUID: "5157e300-0000-4000-8000-000000000000"}
	if earlier := c.kubelets[name]; earlier != nil {
		if k.zone, earlier.destroyed = earlier.zone, earlier.machine == machine; earlier.destroyed {
			k.nodeID = earlier.nodeID
		}
	}
	if c.launched++; !c.config.SharedSystemUUID {
		k.systemUUID = fmt.Sprintf("5157e300-0000-4000-8000-%012d", c.launched)
	}
	k.giveAddress()
	c.kubelets[name], c.nodeOf[machine] = k, name
	k.boot()
	return k.resume()
}

// onNode runs a verb on the latest machine of that name.
func (c *Cluster) onNode(name string, verb func(*kubelet) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kubelets[name]; k != nil {
		c.note(verb(k))
		c.stir(name)
	} else {
		c.note(fmt.Errorf("there is no node %q", name))
	}
}

// MachineID returns the node ID of the machine that has the name now. The first is "i-NAME", unless Config.NodeID says otherwise.
func (c *Cluster) MachineID(node string) (id string) {
	c.onNode(node, func(k *kubelet) error { id = k.machine; return nil })
	return id
}

// Partition cuts a node off from the API server. Its pods go on running, and writing, and its port answers.
func (c *Cluster) Partition(node string) {
	c.onNode(node, func(k *kubelet) error {
		k.partitioned = true
		c.Cloud().setSilent(k.machine, true)
		return nil
	})
}

// Heal ends a partition, in both directions.
func (c *Cluster) Heal(node string) {
	c.onNode(node, func(k *kubelet) error { k.partitioned, k.probesLost = false, false; return k.resume() })
}

// PowerOff stops a machine without warning. It keeps its disks.
func (c *Cluster) PowerOff(node string) {
	c.onNode(node, func(k *kubelet) error { c.Cloud().StopMachine(k.machine); return nil })
}

// Reboot starts a machine with a new boot ID and no mounts, whether it was running,
// stopped or destroyed. Its kubelet registers, if the Node is missing.
func (c *Cluster) Reboot(node string) {
	c.onNode(node, func(k *kubelet) error {
		c.Cloud().StopMachine(k.machine)
		k.boot()
		return k.resume()
	})
}

// Destroy deletes a machine and frees its disks. The Node stays.
func (c *Cluster) Destroy(node string) {
	c.onNode(node, func(k *kubelet) error { c.Cloud().DeleteMachine(k.machine); return nil })
}

// DeleteNode deletes the Node, its CSINode and its Lease. That stops no machine.
func (c *Cluster) DeleteNode(node string) { c.onNode(node, (*kubelet).deleteNode) }

func (k *kubelet) deleteNode() error {
	if err := k.CoreV1().Nodes().Delete(k.ctx, k.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	k.nodeUID, k.lease = "", nil
	k.Cloud().setSilent(k.machine, true)
	k.deleteNodeDependents(k.name)
	return nil
}

// RecreateNode is a cloud's repair: the machine is destroyed and its Node deleted, and
// then one with the same node ID and no disks registers. The pods are left as they are.
func (c *Cluster) RecreateNode(node string) {
	c.onNode(node, func(k *kubelet) error {
		c.Cloud().DeleteMachine(k.machine)
		return errors.Join(k.deleteNode(), c.launch(node, k.machine))
	})
}

// ReplaceNode deletes the Node and gives its name to a machine with a new node ID.
// The old machine is left as it is, out of touch for good.
func (c *Cluster) ReplaceNode(node string) {
	c.onNode(node, func(k *kubelet) error {
		return errors.Join(k.deleteNode(), c.launch(node, c.config.NodeID(fmt.Sprintf("%s-%d", node, c.nextSerial()))))
	})
}

// SetReady makes a kubelet report Ready=True or Ready=False. It goes on working either way.
func (c *Cluster) SetReady(node string, ready bool) {
	c.onNode(node, func(k *kubelet) error {
		if k.notReady = "the container runtime is down"; ready {
			k.notReady = ""
		}
		return nil
	})
}

// SetStatusLost makes a Node turn Ready=Unknown although its kubelet goes on renewing its
// Lease, as when the node controller's view is stale. The kubelet's reports do not arrive.
func (c *Cluster) SetStatusLost(node string, lost bool) {
	c.onNode(node, func(k *kubelet) error { k.statusLost = lost; return nil })
}

// SetUnmountsStuck makes a kubelet's unmounts fail, as on a busy mount, or work again.
func (c *Cluster) SetUnmountsStuck(node string, stuck bool) {
	c.onNode(node, func(k *kubelet) error { k.unmountsStuck = stuck; return nil })
}

// SetOutOfService adds or removes the taint by which an operator says that a machine is off.
// Under it, the node's pods are evicted and collected.
func (c *Cluster) SetOutOfService(node string, tainted bool) {
	c.onNode(node, func(*kubelet) error { return c.setTaint(node, v1.TaintNodeOutOfService, tainted) })
}

// AnnounceShutdown is the start of a graceful node shutdown: the Node turns Ready=False.
func (c *Cluster) AnnounceShutdown(node string) { c.onNode(node, (*kubelet).announceShutdown) }

func (k *kubelet) announceShutdown() error {
	if k.notReady = "node is shutting down"; !k.online() {
		return nil
	}
	return retry.RetryOnConflict(atOnce, func() error {
		node, err := k.CoreV1().Nodes().Get(k.ctx, k.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil {
			k.fillStatus(node, node.Status.VolumesInUse)
			_, err = k.CoreV1().Nodes().UpdateStatus(k.ctx, node, metav1.UpdateOptions{})
		}
		return err
	})
}

// Shutdown is a whole graceful node shutdown. The pods get reason Terminated and the given
// phase: Failed in most releases, and Running in 1.22.0, where they restart with the
// machine. As in Kubernetes, the power goes before volumesInUse is reported again.
func (c *Cluster) Shutdown(node string, phase v1.PodPhase) {
	c.onNode(node, func(k *kubelet) error {
		defer c.Cloud().StopMachine(k.machine)
		if err := k.announceShutdown(); err != nil || !k.online() {
			return err
		}
		running, err := pods.On(c.ctx, c, node)
		for _, pod := range running {
			if status := stoppedStatus(phase); !pods.Finished(&pod) {
				status.Reason, status.Message = "Terminated", "The node is shutting down."
				_ = c.setPodStatus(&pod, status)
			}
		}
		return err
	})
}
