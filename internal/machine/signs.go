package machine

import (
	"net"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/record"
)

// A cloud's controller puts this on stopped machines, but also on suspended and hibernated ones.
const taintCloudShutdown = "node.cloudprovider.kubernetes.io/shutdown"

// signs is what a Node object says about its machine.
type signs struct {
	// Identity has the last node ID that the driver gave under this Node, even if it has since unregistered.
	Identity
	unknown      bool // Ready=Unknown
	outOfService bool
	shutDown     bool
	// marked is true while nothing on the Node voids its MarkDown annotation.
	marked        bool
	markedRenewal time.Time
	// address is the kubelet's, with its port, or empty.
	address, zone string
}

func signsOf(object *v1.Node) signs {
	ready, info := nodes.Ready(object), object.Status.NodeInfo
	s := signs{
		NodeUID: object.UID, ProviderID: object.Spec.ProviderID, BootID: info.BootID, SystemUUID: info.SystemUUID,
		unknown: ready.Status == v1.ConditionUnknown, address: kubeletAddress(object), zone: object.Labels[v1.LabelTopologyZone],
	}
	for _, taint := range object.Spec.Taints {
		s.outOfService = s.outOfService || taint.Key == v1.TaintNodeOutOfService
		s.shutDown = s.shutDown || taint.Key == taintCloudShutdown
	}
	// A clock can step back, so any other heartbeat voids the mark, and not only a later one.
	mark := record.Parse[record.DownMark](object.Annotations[record.KeyDown])
	if mark.Version == record.NoteVersion && mark.NodeUID == s.NodeUID && mark.BootID == s.BootID && ready.LastHeartbeatTime.Time.Equal(mark.Heartbeat) {
		s.marked, s.markedRenewal = true, mark.Renewal.UTC()
	}
	return s
}

// Troubled reports whether a Node shows anything that calls for a look at its Lease.
func Troubled(object *v1.Node) bool {
	s := signsOf(object)
	return s.unknown || s.outOfService || s.marked
}

// kubeletAddress takes only an IP address, since a name that stops resolving would look like a silent machine.
func kubeletAddress(object *v1.Node) string {
	port := int(object.Status.DaemonEndpoints.KubeletEndpoint.Port)
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, address := range object.Status.Addresses {
			if address.Type == kind && port > 0 && net.ParseIP(address.Address) != nil {
				return net.JoinHostPort(address.Address, strconv.Itoa(port))
			}
		}
	}
	return ""
}
