package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// podCase is what has been found out about a pod's volumes.
type podCase struct {
	// handles are the driver's volumes.
	handles []string
	// unfenced names a volume that the driver cannot fence, or a writable one of another kind.
	unfenced string
	// resolved is false while one of its claims leads to no PV.
	resolved bool
	toldHeld bool
}

type candidate struct {
	*v1.Pod
	*podCase
	// heldBy names the volume that keeps the pod from moving off a machine that may be running.
	heldBy string
}

// candidates returns the node's pods that use the driver's volumes and that something would
// replace, and the handles that the other pods keep there.
func (p *pass) candidates(ctx context.Context) (found []candidate, staying map[string]bool, _ error) {
	present, err := pods.On(ctx, p.client, p.name)
	if err != nil {
		return nil, nil, err
	}
	staying = map[string]bool{}
	known := make(map[types.UID]*podCase, len(present))
	for i := range present {
		pod := &present[i]
		if pods.Finished(pod) && pod.DeletionTimestamp == nil {
			continue
		}
		c := p.pods[pod.UID]
		if c == nil {
			c = &podCase{}
		}
		if !c.resolved {
			if err := p.resolve(ctx, pod, c); err != nil {
				return nil, nil, err
			}
		}
		if known[pod.UID] = c; len(c.handles) > 0 && isReplaceable(pod) {
			found = append(found, candidate{Pod: pod, podCase: c})
		} else if pod.DeletionTimestamp == nil {
			for _, handle := range c.handles {
				staying[handle] = true
			}
		}
	}
	p.pods = known
	// The pods must be this Node object's, and not those of one that took its name meanwhile.
	if len(found) > 0 {
		node, err := p.client.CoreV1().Nodes().Get(ctx, p.name, metav1.GetOptions{})
		if gone := apierr.Gone(err); err != nil && !gone {
			return nil, nil, fmt.Errorf("read the Node: %w", err)
		} else if gone != p.seen.deleted || !gone && mooring.HealthOf(node) != p.seen.health {
			return nil, nil, nil
		}
	}
	return found, staying, nil
}

// holdBack sorts out the pods that a detach would not cut off from all their volumes.
func (p *pass) holdBack(ctx context.Context, candidates []candidate, staying map[string]bool) (moving, held []candidate, _ error) {
	drivers, err := p.client.StorageV1().CSIDrivers().List(ctx, metav1.ListOptions{FieldSelector: feed.Named(p.config.Driver)})
	if err != nil {
		return nil, nil, fmt.Errorf("read the CSIDriver: %w", err)
	}
	// What is never attached is never detached either.
	neverDetached := p.seen.unmanaged || len(drivers.Items) > 0 && !ptr.Deref(drivers.Items[0].Spec.AttachRequired, true)
	kept := maps.Clone(staying)
	isHeld := func(c candidate) bool {
		c.heldBy = c.unfenced
		for _, handle := range c.handles {
			if neverDetached || kept[handle] {
				c.heldBy = handle
			}
		}
		if c.heldBy != "" {
			held = append(held, c)
			for _, handle := range c.handles {
				kept[handle] = true
			}
		}
		return c.heldBy != ""
	}
	// A pod that is held keeps its volumes there, which holds those that share them.
	moving = slices.Clone(candidates)
	for before := -1; before != len(moving); {
		before = len(moving)
		moving = slices.DeleteFunc(moving, isHeld)
	}
	return moving, held, nil
}

func isReplaceable(pod *v1.Pod) bool {
	return metav1.GetControllerOfNoCopy(pod) != nil && !pods.OwnedByDaemonSet(pod) && !pods.Mirror(pod) &&
		!optsOut(pod.Annotations) && !optsOut(pod.Labels)
}

// optsOut takes anything but a clear yes for a no, since a typo must not get a pod deleted.
func optsOut(metadata map[string]string) bool {
	value, set := metadata[OptOut]
	allowed, _ := strconv.ParseBool(strings.TrimSpace(value))
	return set && !allowed
}

func (p *pass) resolve(ctx context.Context, pod *v1.Pod, c *podCase) error {
	translator, _ := p.backend.(mooring.Translator)
	next := podCase{resolved: true, toldHeld: c.toldHeld}
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		if pods.NodeLocal(source) {
			continue
		}
		var pv *v1.PersistentVolume
		if claim := pods.ClaimName(pod, source); claim != "" {
			var err error
			if pv, err = pods.BoundVolume(ctx, p.client, pod.Namespace, claim); err != nil && !apierr.Gone(err) {
				return fmt.Errorf("find the volume of claim %s/%s: %w", pod.Namespace, claim, err)
			}
			next.resolved = next.resolved && pv != nil
		} else if translator != nil {
			pv = translator.TranslatePodVolume(source, pod.Namespace)
		}
		var volume mooring.Volume
		if pv != nil {
			volume, _ = mooring.VolumeOf(pv, translator)
		}
		ours := volume.Driver == p.config.Driver
		if ours {
			next.handles = append(next.handles, volume.Handle)
		}
		if ours && !p.backend.DetachFences(volume) || !ours && isWritable(source, volume) || pv == nil && pods.ClaimName(pod, source) != "" {
			next.unfenced = source.Name
		}
	}
	*c = next
	return nil
}

// isWritable is true when in doubt. Access modes do not count, since Kubernetes does not enforce them.
func isWritable(source *v1.Volume, volume mooring.Volume) bool {
	readOnly := volume.ReadOnly ||
		source.PersistentVolumeClaim != nil && source.PersistentVolumeClaim.ReadOnly ||
		source.CSI != nil && ptr.Deref(source.CSI.ReadOnly, false) ||
		source.NFS != nil && source.NFS.ReadOnly || source.ISCSI != nil && source.ISCSI.ReadOnly || source.FC != nil && source.FC.ReadOnly
	return !readOnly
}
