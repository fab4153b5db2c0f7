package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/kinship"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// digest returns nil for another driver's VolumeAttachment.
func (p *pass) digest(va *storagev1.VolumeAttachment) *actualstate.Record {
	records := actualstate.New(p.config.Driver, nil)
	records.SetVolumeAttachment(va)
	return records.Record(va.Name)
}

// readRecord returns nil if the volume has no VolumeAttachment on the node.
func (p *pass) readRecord(ctx context.Context, handle string) (*storagev1.VolumeAttachment, error) {
	name := mooring.AttachmentName(p.config.Driver, handle, p.name)
	va, err := p.client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	if apierr.Gone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read VolumeAttachment %s: %w", name, err)
	}
	return va, nil
}

// trace gives pods the volumes that their claims led to once, which only the records still know.
func (p *pass) trace(ctx context.Context, present []candidate) error {
	if !slices.ContainsFunc(present, func(c candidate) bool { return !c.traced }) {
		return nil
	}
	attachments, err := p.unexplained(ctx, present)
	if err != nil {
		return err
	}
	var claimed []*actualstate.Record
	for _, va := range attachments {
		if r := p.digest(va); r.Claimed() {
			claimed = append(claimed, r)
		}
	}
	for _, c := range present {
		claims := maps.Collect(pods.Claims(c.Pod))
		for _, r := range claimed {
			if r.Saved.ClaimNamespace == c.Namespace && claims[r.Saved.ClaimName] != nil && !slices.Contains(c.handles, r.Handle) {
				c.add(r.Handle, r.Saved.ClaimName, r.Saved.Fences)
			}
		}
		c.traced = true
	}
	return nil
}

// unexplained returns at least the node's records that may be mounted and that no claim leads to.
// The API cannot select them by node, so it lists them all only if a claim is known to be amiss,
// or if the Node is too new to have reported what a pod mounted.
func (p *pass) unexplained(ctx context.Context, present []candidate) (found []*storagev1.VolumeAttachment, err error) {
	if slices.ContainsFunc(present, func(c candidate) bool { return !c.traced && (!c.resolved || p.predatesNode(c.Pod)) }) {
		if found, err = feed.List(ctx, p.client.StorageV1().VolumeAttachments(), func(va *storagev1.VolumeAttachment) bool { return va.Spec.NodeName == p.name }); err != nil {
			return nil, fmt.Errorf("list VolumeAttachments: %w", err)
		}
		return found, nil
	}
	for _, name := range p.mounted {
		driver, handle, _ := mooring.ParseUniqueName(name)
		if driver != p.config.Driver || slices.ContainsFunc(present, func(c candidate) bool { return slices.Contains(c.handles, handle) }) {
			continue
		}
		if va, err := p.readRecord(ctx, handle); err != nil {
			return nil, err
		} else if va != nil {
			found = append(found, va)
		}
	}
	return found, nil
}

// cutOff reports whether the records show that a pod can reach none of the driver's volumes.
func (p *pass) cutOff(ctx context.Context, c candidate, staying map[string]bool) (bool, error) {
	mainsAreHarmless := func() (bool, error) {
		for _, handle := range c.handles {
			va, err := p.readRecord(ctx, handle)
			if err != nil {
				return false, err
			}
			if harmless, err := p.isHarmless(ctx, c, va, staying[handle]); !harmless {
				return false, err
			}
		}
		return true, nil
	}
	if harmless, err := mainsAreHarmless(); !harmless {
		return false, err
	}
	// A record that is being replaced has a bridge instead, and may be back by the time that is gone.
	bridges, err := p.client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{LabelSelector: keys.Bridge + "=" + p.config.Driver})
	if err != nil {
		return false, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	for _, handle := range c.handles {
		for i := range bridges.Items {
			if bridge := &bridges.Items[i]; strings.HasPrefix(bridge.Name, mooring.AttachmentName(p.config.Driver, handle, p.name)) {
				if harmless, err := p.isHarmless(ctx, c, bridge, staying[handle]); !harmless {
					return false, err
				}
			}
		}
	}
	return mainsAreHarmless()
}

// isHarmless is true of a record that was never claimed: the stock controller recreates those. A volume stays
// for another pod only on a Down node, and is harmless unless it is on an earlier machine of that name.
func (p *pass) isHarmless(ctx context.Context, c candidate, va *storagev1.VolumeAttachment, stays bool) (bool, error) {
	if va == nil {
		return true, nil
	}
	r := p.digest(va)
	if !r.Claimed() || !stays {
		return !r.Claimed() && !va.Status.Attached, nil
	}
	node, err := p.describeNode(ctx)
	if err != nil {
		return false, err
	}
	saved, kin := kinship.Of(r, node)
	if kin != kinship.Undecided {
		return kin <= kinship.Restarted, nil
	}
	// The reconciler keeps this record until the driver registers, which it cannot on a machine that is off.
	if p.isOff(ctx, mooring.Machine{NodeName: p.name, NodeID: saved.NodeID, ProviderID: saved.ProviderID}) {
		return true, nil
	}
	p.tellHold(ctx, c, "Node "+p.name+" is down, but volume "+r.Handle+" stays for another pod, on what may be an earlier machine of that name. "+
		"Make sure that machine is off too, then delete the pod by force.")
	return false, nil
}
