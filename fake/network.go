package fake

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"syscall"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// The network can fail in one direction at a time: Partition cuts a kubelet off from the API server,
// SetProbesLost cuts the controller off from a kubelet, and Client.SetCut cuts it off from the API server.

const kubeletPort = 10250

// giveAddress takes one from a block that is set aside for tests. No packet is ever sent to it.
// A Node on a real API server gets none, since a real program might dial it.
func (k *kubelet) giveAddress() {
	if k.api == nil {
		return
	}
	n := len(k.listeners) + 1
	k.ip = net.IPv4(198, 18, byte(n>>8), byte(n)).String()
	k.listeners[net.JoinHostPort(k.ip, strconv.Itoa(kubeletPort))] = k
}

// DialContext answers the probes of early detection, in memory. A Controller whose client is the Cluster, or is
// connected to its API, uses it by itself. A machine that runs answers, or refuses if its kubelet is stopped.
// One that is off, suspended or cut off says nothing until ctx ends.
func (c *Cluster) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	c.mu.Lock()
	k := c.listeners[address]
	answers := k != nil && !k.probesLost && !k.destroyed && c.Cloud().isAwake(k.machine)
	refuses := answers && k.stopped
	if k != nil {
		k.probes++
	}
	c.mu.Unlock()
	switch {
	case refuses:
		return nil, fmt.Errorf("dial %s: %w", address, syscall.ECONNREFUSED)
	case answers:
		conn, peer := net.Pipe()
		return conn, peer.Close()
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

// Probes returns how often the machine that has the name has been dialled.
func (c *Cluster) Probes(node string) (n int) {
	c.onNode(node, func(k *kubelet) error { n = k.probes; return nil })
	return n
}

// SetProbesLost drops what the controller sends to a node, as a firewall would. Its kubelet still reaches the API server.
func (c *Cluster) SetProbesLost(node string, lost bool) {
	c.onNode(node, func(k *kubelet) error { k.probesLost = lost; return nil })
}

// Isolate cuts a node off in both directions. Heal ends that.
func (c *Cluster) Isolate(node string) {
	c.onNode(node, func(k *kubelet) error { k.isolate(); return nil })
}

func (k *kubelet) isolate() {
	k.partitioned, k.probesLost = true, true
	k.Cloud().setSilent(k.machine, true)
}

// SetZone gives nodes the label of a zone.
func (c *Cluster) SetZone(zone string, nodes ...string) {
	for _, name := range nodes {
		c.onNode(name, func(k *kubelet) error {
			k.zone = zone
			return retry.RetryOnConflict(atOnce, func() error {
				node, err := k.CoreV1().Nodes().Get(k.ctx, name, metav1.GetOptions{})
				if err == nil {
					metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelTopologyZone, zone)
					_, err = k.CoreV1().Nodes().Update(k.ctx, node, metav1.UpdateOptions{})
				}
				return err
			})
		})
	}
}

// IsolateZone is Isolate for every node of a zone at once.
func (c *Cluster) IsolateZone(zone string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.kubelets {
		if k.zone == zone {
			k.isolate()
		}
	}
}
