// Package record reads and writes everything that Mooring stores on cluster objects.
// Every later release must read all of it: docs/stored-formats.md has the formats.
//
// It keeps to encoding/json v1, whose escaping and omitempty the checksum depends on.
package record

import "strings"

const domain = "k8s-mooring.github.io"

const (
	// KeyRecord is the VolumeAttachment annotation that holds a [Saved].
	KeyRecord = domain + "/record"
	// KeyWait is the VolumeAttachment annotation that holds a [Wait].
	KeyWait = domain + "/wait"
	// KeyDown is the Node annotation that holds a [DownMark].
	KeyDown = domain + "/down"
	// KeyBridge labels, with the driver's name, a VolumeAttachment that stands in for one being replaced.
	KeyBridge = domain + "/bridge"
	// BridgeAttacher is a bridge's spec.attacher, which no real attacher answers to.
	BridgeAttacher = "bridge." + domain
	// KeyNodeID is external-attacher's VolumeAttachment annotation.
	KeyNodeID = "csi.alpha.kubernetes.io/node-id"
	// KeyManagedNode is the Node annotation by which a kubelet leaves attaching to a controller.
	KeyManagedNode = "volumes.kubernetes.io/controller-managed-attach-detach"
)

// KeyDeadMounts is the Node annotation that holds a driver's [DeadMounts].
func KeyDeadMounts(driver string) string { return "dead-mounts." + domain + "/" + driver }

// KeyVerdict is the Node annotation that holds a driver's [Verdict].
func KeyVerdict(driver string) string { return "verdict." + domain + "/" + driver }

// KeyTaint is the key of the taint that keeps pods off a lost node, and off one with a dead mount.
func KeyTaint(driver string) string { return "failover." + domain + "/" + driver }

// TaintDeadMount is that taint's value when it is only there for a dead mount. Failover's has none.
const TaintDeadMount = "dead-mount"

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
