package csi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/k8s-mooring/mooring/internal/intree"
)

const listRestarts = 3

// ListAttachments pages through ListVolumes, and starts over if the driver aborts a page.
// It returns [errors.ErrUnsupported] unless the driver lists its published nodes.
func (b *Backend) ListAttachments(ctx context.Context) (map[string][]string, error) {
	if !b.publishes() || !b.capabilities[spec.ControllerServiceCapability_RPC_LIST_VOLUMES] ||
		!b.capabilities[spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES] {
		return nil, errors.ErrUnsupported
	}
	listed, err := b.listPages(ctx)
	for restarts := 0; status.Code(err) == codes.Aborted && restarts < listRestarts; restarts++ {
		listed, err = b.listPages(ctx)
	}
	if status.Code(err) == codes.Unimplemented {
		return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return listed, wrap(err)
}

func (b *Backend) listPages(ctx context.Context) (map[string][]string, error) {
	listed := map[string][]string{}
	add := func(handle, node string) {
		if !slices.Contains(listed[handle], node) { // pages may overlap
			listed[handle] = append(listed[handle], node)
		}
	}
	for token, seen := "", map[string]bool{}; ; {
		page, err := b.controller.ListVolumes(ctx, &spec.ListVolumesRequest{MaxEntries: b.config.MaxEntries, StartingToken: token})
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			handle := entry.GetVolume().GetVolumeId()
			// An entry with no status does not say that the volume is attached nowhere.
			if _, known := listed[handle]; !known && entry.GetStatus() != nil {
				listed[handle] = nil
			}
			for _, node := range entry.GetStatus().GetPublishedNodeIds() {
				add(handle, node)
				if b.migrated {
					for _, spelling := range intree.Spellings(b.driver, handle, node) {
						add(spelling, node)
					}
				}
			}
		}
		if token = page.GetNextToken(); token == "" {
			return listed, nil
		}
		if seen[token] {
			return nil, errors.New("csi: ListVolumes returned the same next_token twice")
		}
		seen[token] = true
	}
}
