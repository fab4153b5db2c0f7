// Package csidriver serves a fake.Cloud as a CSI driver.
package csidriver

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
)

// Driver is the identity and controller services of a CSI driver whose disks are a Cloud's.
type Driver struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
	name  string
	cloud *fake.Cloud
}

// New returns a driver with this name, such as [fake.Driver].
func New(name string, cloud *fake.Cloud) *Driver { return &Driver{name: name, cloud: cloud} }

// Serve answers gRPC calls until ctx ends, and closes the listener.
func (d *Driver) Serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	spec.RegisterIdentityServer(server, d)
	spec.RegisterControllerServer(server, d)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// GetPluginInfo implements the identity service.
func (d *Driver) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: d.name, VendorVersion: "fake"}, nil
}

// GetPluginCapabilities implements the identity service.
func (*Driver) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	service := &spec.PluginCapability_Service{Type: spec.PluginCapability_Service_CONTROLLER_SERVICE}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{{Type: &spec.PluginCapability_Service_{Service: service}}}}, nil
}

// Probe implements the identity service.
func (*Driver) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{}, nil
}

// ControllerGetCapabilities offers publishing, and listing with published nodes.
func (*Driver) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	offer := func(call spec.ControllerServiceCapability_RPC_Type) *spec.ControllerServiceCapability {
		return &spec.ControllerServiceCapability{Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: call}}}
	}
	return &spec.ControllerGetCapabilitiesResponse{Capabilities: []*spec.ControllerServiceCapability{
		offer(spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME),
		offer(spec.ControllerServiceCapability_RPC_LIST_VOLUMES),
		offer(spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES),
	}}, nil
}

// ControllerPublishVolume calls the Cloud's Attach.
func (d *Driver) ControllerPublishVolume(ctx context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetVolumeCapability() == nil {
		return nil, status.Error(codes.InvalidArgument, "volume_id and volume_capability are required")
	}
	a := d.attachment(r.GetVolumeId(), r.GetNodeId())
	if slices.Contains([]spec.VolumeCapability_AccessMode_Mode{
		spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	}, r.GetVolumeCapability().GetAccessMode().GetMode()) {
		a.Volume.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}
	}
	publishContext, err := d.cloud.Attach(ctx, a)
	return &spec.ControllerPublishVolumeResponse{PublishContext: publishContext}, withCode(err)
}

// ControllerUnpublishVolume calls the Cloud's Detach. CSI does not say whether a detach
// is forced, so each counts as forced.
func (d *Driver) ControllerUnpublishVolume(ctx context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	a := d.attachment(r.GetVolumeId(), r.GetNodeId())
	a.Force = true
	return &spec.ControllerUnpublishVolumeResponse{}, withCode(d.cloud.Detach(ctx, a))
}

func (d *Driver) attachment(handle, nodeID string) mooring.Attachment {
	return mooring.Attachment{Volume: mooring.Volume{Driver: d.name, Handle: handle}, Machine: mooring.Machine{NodeID: nodeID}}
}

// ListVolumes pages in the order of handles. A token is the handle that its page starts with.
func (d *Driver) ListVolumes(ctx context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	listed, err := d.cloud.ListAttachments(ctx)
	if err != nil {
		return nil, withCode(err)
	}
	handles := slices.Sorted(maps.Keys(listed))
	first, found := slices.BinarySearch(handles, r.GetStartingToken())
	if !found && r.GetStartingToken() != "" {
		return nil, status.Error(codes.Aborted, "unknown starting_token")
	}
	page := &spec.ListVolumesResponse{}
	for _, handle := range handles[first:] {
		if r.GetMaxEntries() > 0 && len(page.Entries) == int(r.GetMaxEntries()) {
			page.NextToken = handle
			break
		}
		page.Entries = append(page.Entries, &spec.ListVolumesResponse_Entry{
			Volume: &spec.Volume{VolumeId: handle},
			Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: listed[handle]},
		})
	}
	return page, nil
}

// withCode leaves the code of an injected gRPC error alone.
func withCode(err error) error {
	if _, coded := status.FromError(err); coded {
		return err
	}
	for kind, code := range map[error]codes.Code{
		mooring.ErrNodeFull: codes.ResourceExhausted, mooring.ErrMachineBusy: codes.Aborted,
		mooring.ErrMachineUnknown: codes.NotFound, errors.ErrUnsupported: codes.Unimplemented,
	} {
		if errors.Is(err, kind) {
			return status.Error(code, err.Error())
		}
	}
	return status.FromContextError(err).Err()
}
