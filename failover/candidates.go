package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// podCase is what has been found out about a pod's volumes.
type podCase struct {
	// handles are the driver's volumes. unfenced names one that a detach does not fence.
	handles  []string
	unfenced string
	// unrecorded names a writable volume of another kind, or one whose claim leads to no PV.
	unrecorded string
	// resolved is false while there is such a claim. traced is true once the records have been asked too.
	resolved, traced bool
	tenure           tenure
	toldHold         string
}

func (c *podCase) add(handle, name string, fences bool) {
	if !slices.Contains(c.handles, handle) {
		c.handles = append(c.handles, handle)
	}
	if !fences {
		c.unfenced = name
	}
}

func (c *podCase) keep(handles map[string]bool) {
	for _, handle := range c.handles {
		handles[handle] = true
	}
}

type candidate struct {
	*v1.Pod
	*podCase
	// hold says what keeps the pod from moving off a machine that may be running.
	hold string
}

// candidates returns the node's pods that use the driver's volumes and that something would
// replace, and the handles that the other pods keep there.
func (p *pass) candidates(ctx context.Context) (found []candidate, staying map[string]bool, _ error) {
	present, err := p.readPods(ctx)
	if err != nil {
		return nil, nil, err
	}
	staying = map[string]bool{}
	for _, c := range present {
		if len(c.handles) > 0 && isReplaceable(c.Pod) {
			found = append(found, c)
		} else if c.DeletionTimestamp == nil {
			c.keep(staying)
		}
	}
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

func (p *pass) readPods(ctx context.Context) (present []candidate, _ error) {
	listed, err := pods.On(ctx, p.client, p.name)
	if err != nil {
		return nil, err
	}
	known := make(map[types.UID]*podCase, len(listed))
	for i := range listed {
		pod := &listed[i]
		if pods.Finished(pod) && pod.DeletionTimestamp == nil {
			continue
		}
		c := cmp.Or(p.pods[pod.UID], &podCase{})
		if !c.resolved {
			if err := p.resolve(ctx, pod, c); err != nil {
				return nil, err
			}
		}
		known[pod.UID], present = c, append(present, candidate{Pod: pod, podCase: c})
	}
	p.pods = known
	return present, p.trace(ctx, present)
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
	resolved, unrecorded := true, ""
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
			resolved = resolved && pv != nil
		} else if translator != nil {
			pv = translator.TranslatePodVolume(source, pod.Namespace)
		}
		var volume mooring.Volume
		if pv != nil {
			volume, _ = mooring.VolumeOf(pv, translator)
		}
		if volume.Driver == p.config.Driver {
			c.add(volume.Handle, source.Name, p.backend.DetachFences(volume))
		} else if isWritable(source, volume) || pv == nil && pods.ClaimName(pod, source) != "" {
			unrecorded = source.Name
		}
	}
	c.resolved, c.unrecorded = resolved, unrecorded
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
