package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/pods"
)

const (
	evictionsAtOnce = 32
	evictionRetry   = 2 * time.Second
	// admissionTimeout outlasts the API server's own limit for a request and its webhooks, which is 34 s.
	admissionTimeout = 40 * time.Second
	// retriesTimeout runs from the first answer. It cuts short client-go's own retries, which a new budget can hold for minutes.
	retriesTimeout = 5 * time.Second
	// On a lost node a pod gets lostGrace seconds, and is waited for lostPatience beyond its deadline.
	lostGrace    = 1
	lostPatience = time.Second
)

// resident is a pod on the node.
type resident struct {
	*v1.Pod
	*podMemory
	order int
}

func isLeaving(r resident) bool { return r.DeletionTimestamp != nil }

// sort returns the pods that stay, and the others in batches by order. Finished pods
// are in neither: they run nothing and hold nothing.
func (s *step) sort(present []v1.Pod) (staying []resident, batches [][]resident) {
	byOrder := map[int][]resident{}
	remembered := make(map[types.UID]*podMemory, len(present))
	for i := range present {
		r := resident{Pod: &present[i], podMemory: s.pods[present[i].UID]}
		if r.podMemory == nil {
			r.podMemory = &podMemory{newcomer: s.pods != nil, unchased: s.pods != nil && s.wouldComeBack(r.Pod)}
		}
		remembered[r.UID], r.awaited = r.podMemory, false
		r.deadline = alarm.Sooner(r.deadline, pods.Deadline(r.Pod, s.config.Clock.Now()))
		var rule Rule
		if match := slices.IndexFunc(s.config.Rules, func(rule Rule) bool { return rule.Match(r.Pod) }); match >= 0 {
			rule = s.config.Rules[match]
		}
		switch r.order = rule.Order; {
		case pods.Finished(r.Pod):
		case rule.Skip || pods.OwnedByDaemonSet(r.Pod) || pods.Mirror(r.Pod):
			staying = append(staying, r)
		case r.unchased && !isLeaving(r):
			staying = append(staying, r)
			s.result.Newcomers = append(s.result.Newcomers, Pod{Namespace: r.Namespace, Name: r.Name, Reason: IgnoresCordon})
		default:
			byOrder[r.order] = append(byOrder[r.order], r)
		}
	}
	s.pods = remembered
	for _, order := range slices.Sorted(maps.Keys(byOrder)) {
		batches = append(batches, byOrder[order])
	}
	return staying, batches
}

// wouldComeBack is for a pod that arrived after the cordon. Unless the scheduler was merely late, its replacement would arrive too.
func (s *step) wouldComeBack(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && s.chased[owner.UID] || slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool {
		return (t.Key == "" || t.Key == v1.TaintNodeUnschedulable) && (t.Effect == "" || t.Effect == v1.TaintEffectNoSchedule) &&
			(t.Operator == v1.TolerationOpExists || t.Key != "" && t.Value == "")
	})
}

func (s *step) lowestOrder() (lowest int) {
	for _, rule := range s.config.Rules {
		lowest = min(lowest, rule.Order)
	}
	return lowest
}

func (s *step) block(residents []resident, reason PodReason) {
	for _, r := range residents {
		pod := Pod{Namespace: r.Namespace, Name: r.Name, Reason: reason}
		if isLeaving(r) {
			pod.Reason = Terminating
		}
		s.result.Pods = append(s.result.Pods, pod)
	}
}

// objection is why evicting the pod would lose something that the caller has not given up.
func (s *step) objection(r resident) PodReason {
	switch {
	case isLeaving(r):
		return ""
	case !s.config.Force && metav1.GetControllerOfNoCopy(r.Pod) == nil:
		return NoController
	case !s.config.DeleteEmptyDirData && slices.ContainsFunc(r.Spec.Volumes, func(v v1.Volume) bool { return v.EmptyDir != nil }):
		return EmptyDir
	default:
		return ""
	}
}

// evict adds the batch's pods that still block to the result, and returns those that it may not evict.
func (s *step) evict(batch []resident) (refused []resident) {
	now := s.config.Clock.Now()
	var waited []resident
	var requests sync.WaitGroup
	slots := make(chan struct{}, evictionsAtOnce)
	for _, r := range batch {
		if reason := s.objection(r); reason != "" {
			s.block([]resident{r}, reason)
			refused = append(refused, r)
			continue
		}
		due := !isLeaving(r) || s.lost && ptr.Deref(r.DeletionGracePeriodSeconds, 0) > lostGrace
		if !due {
			r.refusal = Pod{}
		} else if !now.Before(r.retryAt) {
			slots <- struct{}{}
			requests.Go(func() {
				s.requestEviction(r)
				<-slots
			})
		}
		waited, r.awaited, s.listed = append(waited, r), true, false
		if owner := metav1.GetControllerOfNoCopy(r.Pod); r.newcomer && owner != nil {
			s.chased[owner.UID] = true
		}
	}
	requests.Wait()

	for _, r := range waited {
		giveUp := r.deadline.Add(lostPatience)
		switch {
		case s.lost && isLeaving(r) && !now.Before(giveUp):
		case r.refusal.Reason != "":
			s.result.Pods = append(s.result.Pods, r.refusal)
			s.retryAt(r.retryAt)
		default:
			if s.block([]resident{r}, Terminating); s.lost {
				s.retryAt(now.Add(lostPatience))
			}
			if s.lost && isLeaving(r) {
				s.retryAt(giveUp)
			}
		}
	}
	return refused
}

// requestEviction writes only to the pod's own memory.
func (s *step) requestEviction(r resident) {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &r.UID}, GracePeriodSeconds: s.config.GracePeriodSeconds}
	// A grace of zero would remove the pod from the API while it may still run.
	if s.lost || ptr.Deref(cmp.Or(options.GracePeriodSeconds, r.Spec.TerminationGracePeriodSeconds), lostGrace) < lostGrace {
		options.GracePeriodSeconds = new(int64(lostGrace))
	}
	ctx, cancel := context.WithTimeout(s.ctx, admissionTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { time.AfterFunc(retriesTimeout, cancel) }})
	err := s.client.CoreV1().Pods(r.Namespace).EvictV1(ctx, &policyv1.Eviction{
		Namespace: r.Namespace, Name: r.Name, DeleteOptions: options,
	})
	r.retryAt = s.config.Clock.Now().Add(evictionRetry) // after a success too, which a watch may not show yet
	if err == nil || apierr.Gone(err) {
		r.refusal = Pod{}
		return
	}
	r.refusal = Pod{Namespace: r.Namespace, Name: r.Name, Reason: EvictionFailed, Detail: err.Error()}
	if cause, budgeted := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); budgeted {
		// The API names the budget only in prose. The rest of it has counts, which would make the message flicker.
		r.refusal.Reason, r.refusal.Detail = Budget, cause.Message
		_, _ = fmt.Sscanf(cause.Message, "The disruption budget %s", &r.refusal.Detail)
	}
}
