// Package nodeplugin is the part of a CSI node plugin that introduces it to a kubelet.
package nodeplugin

import (
	"context"
	"net"
	"os"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// socket is in the folder that the kubelet watches.
const socket = "/var/lib/kubelet/plugins_registry/test.sock"

// Base is embedded by a plugin, which adds the calls that mount and unmount.
type Base struct {
	spec.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	Driver, NodeID string
	// Stages says that the plugin has NodeStageVolume and NodeUnstageVolume.
	Stages bool
}

// Plugin is a type that embeds Base.
type Plugin interface {
	spec.NodeServer
	registration.RegistrationServer
}

// Serve answers the kubelet until ctx ends.
func Serve(ctx context.Context, plugin Plugin) error {
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	spec.RegisterNodeServer(server, plugin)
	registration.RegisterRegistrationServer(server, plugin)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// GetInfo implements the registration service.
func (b *Base) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: b.Driver, Endpoint: socket, SupportedVersions: []string{"1.0.0"}}, nil
}

// NotifyRegistrationStatus implements the registration service.
func (*Base) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

// NodeGetInfo implements the node service.
func (b *Base) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: b.NodeID}, nil
}

// NodeGetCapabilities implements the node service.
func (b *Base) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	if !b.Stages {
		return &spec.NodeGetCapabilitiesResponse{}, nil
	}
	stages := &spec.NodeServiceCapability_RPC{Type: spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &spec.NodeGetCapabilitiesResponse{Capabilities: []*spec.NodeServiceCapability{{Type: &spec.NodeServiceCapability_Rpc{Rpc: stages}}}}, nil
}
