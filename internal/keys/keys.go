// Package keys names everything that Mooring stores on cluster objects. Later
// releases must read all of it: docs/stored-formats.md has the formats.
package keys

import "strings"

const domain = "k8s-mooring.github.io"

const (
	// Record is the VolumeAttachment annotation that holds what a detach needs.
	Record = domain + "/record"
	// Wait is the VolumeAttachment annotation that says what it waits for.
	Wait = domain + "/wait"
	// Down is the Node annotation that MarkDown writes.
	Down = domain + "/down"
	// Bridge labels, with the driver's name, a VolumeAttachment that stands in for one being replaced.
	Bridge = domain + "/bridge"
	// BridgeAttacher is a bridge's spec.attacher, which no real attacher answers to.
	BridgeAttacher = "bridge." + domain
	// NodeID is external-attacher's VolumeAttachment annotation.
	NodeID = "csi.alpha.kubernetes.io/node-id"
	// ManagedNode is the Node annotation by which a kubelet leaves attaching to a controller.
	ManagedNode = "volumes.kubernetes.io/controller-managed-attach-detach"
)

// DeadMounts is the Node annotation that lists a driver's volumes that were detached by force.
func DeadMounts(driver string) string { return "dead-mounts." + domain + "/" + driver }

// FailoverTaint is the key of the taint that keeps pods off a node that was failed over.
func FailoverTaint(driver string) string { return "failover." + domain + "/" + driver }

// Finalizer is external-attacher's finalizer, on VolumeAttachments and PVs.
func Finalizer(driver string) string { return "external-attacher/" + sanitize(driver) }

// LeaderLease names external-attacher's leader-election Lease.
func LeaderLease(driver string) string { return sanitize("external-attacher-leader-" + driver) }

func sanitize(name string) string {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, name)
	if strings.HasSuffix(name, "-") {
		return name + "X"
	}
	return name
}
