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
	"github.com/k8s-mooring/mooring/internal/pods"
)

// digest returns nil for another driver's VolumeAttachment.
func (p *pass) digest(va *storagev1.VolumeAttachment) *actualstate.Record {
	records := actualstate.New(p.config.Driver, nil)
	records.SetVolumeAttachment(va)
	return records.Record(va.Name)
}

// handlesOf adds the volumes of claims that no longer lead to a PV, which only their records still know.
func (p *pass) handlesOf(ctx context.Context, c candidate) ([]string, error) {
	handles := slices.Clone(c.handles)
	if c.resolved {
		return handles, nil
	}
	attachments, err := feed.List(ctx, p.client.StorageV1().VolumeAttachments(), func(va *storagev1.VolumeAttachment) bool { return va.Spec.NodeName == p.name })
	if err != nil {
		return nil, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	claims := maps.Collect(pods.Claims(c.Pod))
	for _, va := range attachments {
		if r := p.digest(va); r != nil && r.Saved.ClaimNamespace == c.Namespace && claims[r.Saved.ClaimName] != nil {
			handles = append(handles, r.Handle)
		}
	}
	return handles, nil
}

// cutOff reports whether the records show that the pod can reach none of these volumes.
func (p *pass) cutOff(ctx context.Context, handles []string, staying map[string]bool) (bool, error) {
	attachments := p.client.StorageV1().VolumeAttachments()
	mainsClear := func() (bool, error) {
		for _, handle := range handles {
			name := mooring.AttachmentName(p.config.Driver, handle, p.name)
			va, err := attachments.Get(ctx, name, metav1.GetOptions{})
			if apierr.Gone(err) {
				continue
			}
			if err != nil {
				return false, fmt.Errorf("read VolumeAttachment %s: %w", name, err)
			}
			if harmless, err := p.isHarmless(ctx, va, staying[handle]); !harmless {
				return false, err
			}
		}
		return true, nil
	}
	if done, err := mainsClear(); !done {
		return false, err
	}
	// A record that is being replaced has a bridge instead, and may be back by the time that is gone.
	bridges, err := attachments.List(ctx, metav1.ListOptions{LabelSelector: keys.Bridge + "=" + p.config.Driver})
	if err != nil {
		return false, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	if slices.ContainsFunc(bridges.Items, func(bridge storagev1.VolumeAttachment) bool {
		return slices.ContainsFunc(handles, func(handle string) bool {
			return strings.HasPrefix(bridge.Name, mooring.AttachmentName(p.config.Driver, handle, p.name))
		})
	}) {
		return false, nil
	}
	return mainsClear()
}

// isHarmless is true of a record that was never claimed: the stock controller recreates those.
// A volume stays for another pod only on a Down node, and is harmless if it is on the machine that is off.
func (p *pass) isHarmless(ctx context.Context, va *storagev1.VolumeAttachment, stays bool) (bool, error) {
	r := p.digest(va)
	if !r.Claimed() && !va.Status.Attached {
		return true, nil
	}
	if r == nil || !stays {
		return false, nil
	}
	return p.isThisMachine(ctx, r.Saved)
}

// isThisMachine is false for a machine that had the node's name before, which may still be running the pod.
func (p *pass) isThisMachine(ctx context.Context, saved actualstate.Saved) (bool, error) {
	if saved.BootID != "" && saved.BootID == p.seen.health.BootID {
		return true, nil
	}
	id, err := p.readNodeID(ctx)
	if err != nil || id != "" {
		return err == nil && id == saved.NodeID, err
	}
	return saved.NodeUID == p.seen.health.UID, nil
}
