// Command nodeplugin is the CSI node plugin of a machine in the whole cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"syscall"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/k8s-mooring/mooring/test/e2e/lab/nodeplugin"
)

type plugin struct {
	nodeplugin.Base
	devices string
}

func main() {
	var p plugin
	flag.StringVar(&p.Driver, "driver", "", "the driver's name")
	flag.StringVar(&p.NodeID, "node-id", "", "the machine's ID in the cloud")
	flag.StringVar(&p.devices, "devices", "", "has a folder to mount for each volume")
	flag.Parse()
	log.Fatal(nodeplugin.Serve(context.Background(), &p))
}

func (p *plugin) NodePublishVolume(_ context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	source, target := filepath.Join(p.devices, r.GetVolumeId()), r.GetTargetPath()
	if isSame(source, target) {
		return &spec.NodePublishVolumeResponse{}, nil
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return nil, err
	}
	return &spec.NodePublishVolumeResponse{}, syscall.Mount(source, target, "", syscall.MS_BIND, "")
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	target := r.GetTargetPath()
	if isSame(filepath.Join(p.devices, r.GetVolumeId()), target) {
		if err := syscall.Unmount(target, 0); err != nil {
			return nil, err
		}
	}
	if err := os.Remove(target); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &spec.NodeUnpublishVolumeResponse{}, nil
}

func isSame(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
