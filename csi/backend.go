// Package csi makes a mooring.Backend of a CSI controller service, reached over gRPC or
// in the same process. It sends a driver the requests that external-attacher would.
package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/accessmodes"
	"github.com/kubernetes-csi/csi-lib-utils/connection"
	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/intree"
)

// Config has what a CSI driver cannot say of itself. The zero value is safe.
type Config struct {
	// DetachFences says that ControllerUnpublishVolume cuts off a machine that is still
	// running, as on cloud disks. With it, a volume leaves an unreachable node at once.
	// Set wrongly, as for Ceph RBD, plain iSCSI or NFS, it gives two writers.
	DetachFences bool
	// VolumeFences answers for each volume in place of DetachFences, for a driver that serves
	// both kinds of storage. It must not block.
	VolumeFences func(mooring.Volume) bool
	// MachineChecker says whether a machine runs, which CSI has no call for. With it, a machine that
	// is off is Down within seconds. Its volumes then need no fence, and leave once failover or Kubernetes deletes their pods.
	MachineChecker mooring.MachineChecker
	// DefaultFSType is for a volume whose PV names none.
	DefaultFSType string
	// MaxEntries is the page size of ListVolumes. Zero leaves it to the driver.
	MaxEntries int32
}

// Backend is a mooring.Backend, Lister, MachineChecker and Translator over a CSI driver.
type Backend struct {
	driver       string
	config       Config
	controller   controller
	capabilities map[spec.ControllerServiceCapability_RPC_Type]bool
	migrated     bool
}

// Driver is the driver's name, for reconciler.Config.
func (b *Backend) Driver() string { return b.driver }

func (b *Backend) publishes() bool {
	return b.capabilities[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
}

// IsPassive implements mooring.Passive.
func (b *Backend) IsPassive() bool { return !b.publishes() }

// Attach calls ControllerPublishVolume. For a driver without that call it succeeds at once.
func (b *Backend) Attach(ctx context.Context, a mooring.Attachment) (map[string]string, error) {
	if !b.publishes() {
		return nil, nil
	}
	if a.Machine.NodeID == "" {
		return nil, errNoNodeID
	}
	capability, err := b.capability(a.Volume)
	if err != nil {
		return nil, err
	}
	reply, err := b.controller.ControllerPublishVolume(labelled(ctx, a.Volume), &spec.ControllerPublishVolumeRequest{
		VolumeId: a.Volume.Handle, NodeId: a.Machine.NodeID, VolumeCapability: capability,
		Readonly:      a.Volume.ReadOnly && b.capabilities[spec.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		VolumeContext: maps.Clone(a.Volume.Attributes), Secrets: maps.Clone(a.Secrets),
	})
	return reply.GetPublishContext(), wrap(err)
}

// Detach calls ControllerUnpublishVolume. NotFound is an error like any other: a driver
// returns it when it cannot tell that the volume is detached.
func (b *Backend) Detach(ctx context.Context, a mooring.Attachment) error {
	if !b.publishes() {
		return nil
	}
	if a.Machine.NodeID == "" {
		return errNoNodeID
	}
	_, err := b.controller.ControllerUnpublishVolume(labelled(ctx, a.Volume), &spec.ControllerUnpublishVolumeRequest{
		VolumeId: a.Volume.Handle, NodeId: a.Machine.NodeID, Secrets: maps.Clone(a.Secrets), Reason: unpublishReason(a),
	})
	return wrap(err)
}

// unpublishReason claims out-of-service only for a machine that is known to be off, since a driver may then skip its own precautions.
func unpublishReason(a mooring.Attachment) spec.ControllerUnpublishVolumeRequest_Reason {
	switch {
	case !a.Force:
		return spec.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED
	case a.Proof.MachineOff():
		return spec.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE
	default:
		return spec.ControllerUnpublishVolumeRequest_NODE_CLEANUP_TIMEOUT
	}
}

var errNoNodeID = errors.New("csi: the node ID is empty, which would mean every node")

// DetachFences asks Config.VolumeFences, or else returns Config.DetachFences.
func (b *Backend) DetachFences(v mooring.Volume) bool {
	if b.config.VolumeFences != nil {
		return b.config.VolumeFences(v)
	}
	return b.config.DetachFences
}

// MachineState asks Config.MachineChecker. Without one it returns [errors.ErrUnsupported].
func (b *Backend) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	if b.config.MachineChecker == nil {
		return "", errors.ErrUnsupported
	}
	return b.config.MachineChecker.MachineState(ctx, m)
}

func (b *Backend) capability(v mooring.Volume) (*spec.VolumeCapability, error) {
	mode, err := accessmodes.ToCSIAccessMode(v.AccessModes, b.capabilities[spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER])
	if err != nil {
		return nil, fmt.Errorf("csi: access modes %v: %w", v.AccessModes, err)
	}
	capability := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode}}
	if v.Block {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	} else {
		capability.AccessType = &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{
			FsType: cmp.Or(v.FSType, b.config.DefaultFSType), MountFlags: slices.Clone(v.MountOptions),
		}}
	}
	return capability, nil
}

// labelled gives csi-lib-utils' metrics their "migrated" label.
func labelled(ctx context.Context, v mooring.Volume) context.Context {
	return context.WithValue(ctx, connection.AdditionalInfoKey, connection.AdditionalInfo{Migrated: strconv.FormatBool(v.Migrated)})
}

// TranslatePersistentVolume implements mooring.Translator.
func (b *Backend) TranslatePersistentVolume(pv *v1.PersistentVolume) *v1.PersistentVolume {
	if !b.migrated {
		return nil
	}
	return b.own(intree.Translator{}.TranslatePersistentVolume(pv))
}

// TranslatePodVolume implements mooring.Translator.
func (b *Backend) TranslatePodVolume(volume *v1.Volume, namespace string) *v1.PersistentVolume {
	if !b.migrated {
		return nil
	}
	return b.own(intree.Translator{}.TranslatePodVolume(volume, namespace))
}

func (b *Backend) own(pv *v1.PersistentVolume) *v1.PersistentVolume {
	if pv == nil || pv.Spec.CSI.Driver != b.driver {
		return nil
	}
	return pv
}
