package failover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// podCase is what has been found out about a pod. It is remembered because claims and records can go while the pod stays.
type podCase struct {
	// handles are the driver's volumes.
	handles []string
	// unrecorded names a writable volume of another kind, or one whose claim leads to no PV.
	unrecorded string
	// resolved is true once all its claims have led to a PV.
	resolved bool
	// held has the handles that have been seen with a claimed record that was made for this pod.
	held     []string
	deadline time.Time
	toldHold string
}

type candidate struct {
	*v1.Pod
	*podCase
	// unfenced names one of the driver's volumes that a detach does not fence.
	unfenced string
	// hold says what keeps the pod from moving.
	hold string
}

func (c *podCase) add(handle string) {
	if !slices.Contains(c.handles, handle) {
		c.handles = append(c.handles, handle)
	}
}

func (c *podCase) keep(handles map[string]bool) {
	for _, handle := range c.handles {
		handles[handle] = true
	}
}

// candidates returns the node's pods that use the driver's volumes and that something would
// replace, and the handles that the other pods keep there.
func (r *review) candidates() (found []candidate, staying map[string]bool) {
	// A claim may have been deleted or bound anew, and then only the records know what it led to.
	byClaim := map[types.NamespacedName][]string{}
	for p := range r.Actual.On(r.name) {
		if holder := r.holder(p.Handle); holder != nil {
			byClaim[holder.Saved.Claim()] = append(byClaim[holder.Saved.Claim()], p.Handle)
		}
	}
	staying = map[string]bool{}
	known := make(map[types.UID]*podCase, len(r.listed))
	for i := range r.listed {
		pod := &r.listed[i]
		if pods.Finished(pod) && pod.DeletionTimestamp == nil {
			continue
		}
		c := r.resolve(pod, cmp.Or(r.pods[pod.UID], &podCase{}), byClaim)
		if known[pod.UID] = c.podCase; len(c.handles) > 0 && isReplaceable(pod) {
			found = append(found, c)
		} else if pod.DeletionTimestamp == nil {
			c.keep(staying)
		}
	}
	r.pods = known
	return found, staying
}

func (r *review) resolve(pod *v1.Pod, known *podCase, byClaim map[types.NamespacedName][]string) candidate {
	c := candidate{Pod: pod, podCase: known}
	c.deadline = alarm.Sooner(c.deadline, pods.Deadline(pod, r.Now))
	volumes, resolved, unrecorded := map[string]*desiredstate.Volume{}, true, ""
	for _, use := range r.Desired.Uses(pod) {
		if resolved = resolved && !use.Unresolved; use.Volume != nil {
			volumes[use.Volume.Handle] = use.Volume
			c.add(use.Volume.Handle)
		} else if !use.ReadOnly {
			unrecorded = use.Source.Name
		}
		if use.Claim.Name != "" {
			for _, handle := range byClaim[use.Claim] {
				c.add(handle)
			}
		}
	}
	if resolved || !c.resolved {
		c.resolved, c.unrecorded = resolved, unrecorded
	}
	for _, handle := range c.handles {
		holder := r.holder(handle)
		if (holder != nil || volumes[handle] != nil) && !r.Plan().Fences(volumes[handle], holder) {
			c.unfenced = handle
		}
		if holder != nil && !holder.Created.Before(pod.CreationTimestamp.Time) && !slices.Contains(c.held, handle) {
			c.held = append(c.held, handle)
		}
	}
	return c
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
