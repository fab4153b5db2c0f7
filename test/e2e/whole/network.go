package whole

import "fmt"

// The machines and the control plane share one switch. Each machine routes for its own pods.
// No namespace has a default route but a pod's, which leads to its machine.
const (
	// serviceRange starts at the control plane, so the "kubernetes" Service works without kube-proxy.
	serviceRange = "10.200.0.0/28"
	controlPlane = "10.200.0.1"
	cloudAddress = controlPlane + ":7000"
	cniPlugins   = "/usr/lib/cni"
)

// outerNetwork gives the switch a fixed address, which would otherwise change as cables are pulled.
const outerNetwork = `
mount -t tmpfs tmpfs /run
ip link set lo up
ip link add switch address 02:00:00:00:00:01 up type bridge
ip address add ` + controlPlane + `/24 dev switch
`

// Address is the machine's InternalIP.
func (m *Machine) Address() string { return fmt.Sprintf("10.200.0.%d", 100+m.index) }

func (m *Machine) podRange() string { return fmt.Sprintf("10.201.%d.0/24", m.index) }

func (m *Machine) cniConfig() string {
	return fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
		"ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}`, m.podRange())
}

func (c *Cluster) ip(args ...string) string {
	c.T.Helper()
	return c.Run("ip", args...)
}

// wire makes the machine's network namespace, and a cable from it to the switch. Both have its name.
func (m *Machine) wire() {
	c, hardware := m.cluster, fmt.Sprintf("02:00:00:00:01:%02x", m.index)
	c.ip("netns", "add", m.Name)
	c.ip("link", "add", m.Name, "master", "switch", "up", "type", "veth", "peer", "eth0", "address", hardware, "netns", m.Name)
	c.ip("-n", m.Name, "address", "add", m.Address()+"/24", "dev", "eth0")
	c.ip("-n", m.Name, "link", "set", "eth0", "up")
	c.ip("route", "replace", m.podRange(), "via", m.Address())
	for _, other := range c.Machines {
		if other != m {
			c.ip("-n", m.Name, "route", "add", other.podRange(), "via", other.Address())
		}
	}
}

func (m *Machine) unwire() {
	m.cluster.ip("link", "delete", m.Name)
	m.cluster.ip("netns", "delete", m.Name)
}

// Partition drops every packet to and from the machine. It still reaches its disks.
func (m *Machine) Partition() { m.cluster.ip("link", "set", m.Name, "nomaster") }

// Reconnect ends a partition.
func (m *Machine) Reconnect() { m.cluster.ip("link", "set", m.Name, "master", "switch") }
