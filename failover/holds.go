package failover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/feed"
)

// holdBack returns the pods that a detach would cut off from all their volumes on an Unreachable node, and the others.
func (p *pass) holdBack(ctx context.Context, candidates []candidate, staying map[string]bool) (moving, held []candidate, _ error) {
	neverDetached, err := p.neverDetached(ctx)
	if err != nil {
		return nil, nil, err
	}
	kept := maps.Clone(staying)
	isHeld := func(c candidate) bool {
		volume := cmp.Or(c.unrecorded, c.unfenced)
		for _, handle := range c.handles {
			if neverDetached || kept[handle] {
				volume = handle
			}
		}
		if volume != "" {
			c.hold = "Node " + p.name + " is unreachable, and this pod cannot be cut off from volume " +
				volume + ". Power the machine off, then taint the Node " + v1.TaintNodeOutOfService + "."
			held = append(held, c)
			c.keep(kept)
		}
		return volume != ""
	}
	// A pod that is held keeps its volumes there, which holds those that share them.
	moving = slices.Clone(candidates)
	for before := -1; before != len(moving); {
		before = len(moving)
		moving = slices.DeleteFunc(moving, isHeld)
	}
	return moving, held, nil
}

// holdBackOnDown is holdBack for a Down node, which proves nothing about an earlier machine of its name.
// Records say where the driver's volumes are, but nothing does for the rest. It adds to staying.
func (p *pass) holdBackOnDown(ctx context.Context, candidates []candidate, staying map[string]bool) (moving, held []candidate, _ error) {
	if err := p.noteTenure(ctx, candidates); err != nil {
		return nil, nil, err
	}
	if !slices.ContainsFunc(candidates, p.mayRunElsewhere) {
		return candidates, nil, nil
	}
	neverDetached, err := p.neverDetached(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range candidates {
		volume := c.unrecorded
		if neverDetached {
			volume = c.handles[0]
		}
		if volume == "" || !p.mayRunElsewhere(c) {
			moving = append(moving, c)
			continue
		}
		c.hold = "Node " + p.name + " is down, but this pod may be running on an earlier machine of that name, and writing to volume " +
			volume + ". Make sure that machine is off too, then delete the pod by force."
		if held = append(held, c); c.DeletionTimestamp == nil {
			c.keep(staying)
		}
	}
	return moving, held, nil
}

// neverDetached is true if the driver's volumes are not attached here, and so are not detached either.
func (p *pass) neverDetached(ctx context.Context) (bool, error) {
	drivers, err := p.client.StorageV1().CSIDrivers().List(ctx, metav1.ListOptions{FieldSelector: feed.Named(p.config.Driver)})
	if err != nil {
		return false, fmt.Errorf("read the CSIDriver: %w", err)
	}
	return p.seen.unmanaged || len(drivers.Items) > 0 && !ptr.Deref(drivers.Items[0].Spec.AttachRequired, true), nil
}
