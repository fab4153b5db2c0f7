package csi

import (
	"context"
	"errors"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"

	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/internal/record"
)

// A listing of 100,000 volumes is far over gRPC's default of 4 MiB.
const maxListBytes = 1 << 30

// New asks the driver at the other end of conn for its name and capabilities.
// The driver must be ready; csi-lib-utils' rpc.ProbeForever waits for that.
func New(ctx context.Context, conn *grpc.ClientConn, config Config) (*Backend, error) {
	if conn == nil {
		return nil, errors.New("csi: the connection is nil")
	}
	driver, err := rpc.GetDriverName(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("csi: get the driver's name: %w", err)
	}
	services, err := rpc.GetPluginCapabilities(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("csi: get the plugin's capabilities: %w", err)
	}
	if !services[spec.PluginCapability_Service_CONTROLLER_SERVICE] {
		return newBackend(ctx, driver, nil, config)
	}
	return newBackend(ctx, driver, remote{spec.NewControllerClient(conn)}, config)
}

// NewInProcess calls a driver's controller server directly, with no socket and none of its gRPC interceptors.
func NewInProcess(ctx context.Context, driver string, server spec.ControllerServer, config Config) (*Backend, error) {
	if server == nil {
		return nil, errors.New("csi: the controller server is nil")
	}
	return newBackend(ctx, driver, server, config)
}

func newBackend(ctx context.Context, driver string, c controller, config Config) (*Backend, error) {
	if err := record.CheckDriver(driver); err != nil {
		return nil, fmt.Errorf("csi: the driver's name %w", err)
	}
	if config.MaxEntries < 0 {
		return nil, errors.New("csi: Config.MaxEntries must not be negative")
	}
	if config.DetachFences && config.VolumeFences != nil {
		return nil, errors.New("csi: set only one of Config.DetachFences and Config.VolumeFences")
	}
	b := &Backend{
		driver: driver, config: config, controller: c, migrated: intree.Migrated(driver),
		capabilities: map[spec.ControllerServiceCapability_RPC_Type]bool{},
	}
	if c != nil {
		reply, err := c.ControllerGetCapabilities(ctx, &spec.ControllerGetCapabilitiesRequest{})
		if err != nil {
			return nil, fmt.Errorf("csi: get the controller's capabilities: %w", err)
		}
		for _, capability := range reply.GetCapabilities() {
			b.capabilities[capability.GetRpc().GetType()] = true
		}
	}
	if (config.DetachFences || config.VolumeFences != nil) && !b.publishes() {
		return nil, fmt.Errorf("csi: driver %s has no ControllerUnpublishVolume, so a detach cannot fence: unset DetachFences and VolumeFences", driver)
	}
	return b, nil
}

// controller is the part of spec.ControllerServer that attaching needs.
type controller interface {
	ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error)
	ControllerPublishVolume(context.Context, *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error)
	ControllerUnpublishVolume(context.Context, *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error)
	ListVolumes(context.Context, *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error)
}

type remote struct{ client spec.ControllerClient }

func (r remote) ControllerGetCapabilities(ctx context.Context, in *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	return r.client.ControllerGetCapabilities(ctx, in)
}

func (r remote) ControllerPublishVolume(ctx context.Context, in *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	return r.client.ControllerPublishVolume(ctx, in)
}

func (r remote) ControllerUnpublishVolume(ctx context.Context, in *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	return r.client.ControllerUnpublishVolume(ctx, in)
}

func (r remote) ListVolumes(ctx context.Context, in *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	return r.client.ListVolumes(ctx, in, grpc.MaxCallRecvMsgSize(maxListBytes))
}
