package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/record"
)

const (
	// shortGrace, in seconds, keeps a pod in the API, which zero would not.
	shortGrace = 1
	// quickTaint is how long the taint may take before the reads that preceded it are made again.
	quickTaint = 250 * time.Millisecond
)

// pass looks at one node, and does what that calls for. It returns how soon to look again, or zero.
func (c *Controller) pass(ctx context.Context, name string) (again time.Duration, err error) {
	c.model.Rescues.Add(1)
	defer c.model.Rescues.Add(-1)
	defer func() {
		if err != nil {
			c.amend(name, func(known *nodeCase) { known.outdated = true })
		}
	}()
	next, err := c.look(ctx, name, 0)
	// The Node may still read Ready, and then only this keeps the scheduler from sending the replacements back.
	if err == nil && next.lost {
		var waited bool
		if waited, err = c.taints.Raise(ctx, name); waited && err == nil { // the node may have come back meanwhile
			next, err = c.look(ctx, name, quickTaint)
		}
	}
	if err != nil {
		return 0, err
	}
	if next.lost {
		c.amend(name, next.noteIn)
	}
	if !next.recheck.IsZero() {
		again = max(time.Millisecond, next.recheck.Sub(c.model.Clock.Now()))
	}
	return again, c.carryOut(ctx, name, next)
}

// amend changes a node's case, unless that has been closed.
func (c *Controller) amend(name string, change func(*nodeCase)) {
	c.model.Read(func(*cluster.State) {
		if known := c.cases[name]; known != nil {
			change(known)
		}
	})
}

// look reviews a node's case, and tells the pods that are held. Any step that it calls for rests on live reads no older than maxAge.
func (c *Controller) look(ctx context.Context, name string, maxAge time.Duration) (next steps, _ error) {
	var mustRead bool
	c.model.Read(func(s *cluster.State) {
		next = c.review(s, name)
		if known := c.cases[name]; known != nil && c.goalOf(s, name) != leaveAlone {
			isRecent := len(known.sent) == 0 && s.Now.Sub(known.readAt) < maxAge
			if mustRead = known.outdated || next.needed() && !isRecent; mustRead {
				known.outdated, known.sent = false, nil
				return
			}
		}
		next.noteHolds()
	})
	if mustRead {
		proof, err := c.model.Prove(ctx, name, c.model.Clock.Now())
		if err != nil {
			return steps{}, err
		}
		c.model.Read(func(s *cluster.State) {
			known := c.open(name)
			known.listed, known.readAt = proof.Pods, s.Now
			next = c.review(s, name)
			next.noteHolds()
		})
	}
	for _, held := range next.held {
		c.tell(ctx, held.Pod, "FailoverBlocked", held.hold)
	}
	return next, nil
}

func (c *Controller) carryOut(ctx context.Context, name string, next steps) error {
	grace, note := (*int64)(nil), "Node "+name+" is shutting down. Deleting the pod, so that it can be replaced."
	if next.lost {
		grace, note = new(int64(shortGrace)), "Node "+name+" is lost. Deleting the pod, so that its volumes can be detached."
	}
	var deleteErr error
	var deleting sync.WaitGroup
	deleting.Go(func() {
		deleteErr = errors.Join(concurrently(next.deleted, func(pod candidate) error {
			return c.deletePod(ctx, pod.Pod, grace, "FailingOver", note)
		})...)
	})
	removeErr := c.remove(ctx, name, next.removed)
	deleting.Wait()
	return errors.Join(deleteErr, removeErr)
}

// remove takes those pods out of the API whose records the API server has as the cache does.
func (c *Controller) remove(ctx context.Context, node string, pods []removal) error {
	problems := concurrently(pods, func(pod removal) error { return c.confirm(ctx, pod.toRead) })
	// A record that is being replaced has a bridge instead, which is made first and so must be read last.
	var bridges []string
	if slices.ContainsFunc(pods, func(pod removal) bool { return len(pod.toRead) > 0 }) {
		var err error
		if bridges, err = c.unseenBridges(ctx); err != nil {
			return err
		}
	}
	var confirmed []removal
	for i, pod := range pods {
		for name := range pod.toRead {
			if slices.ContainsFunc(bridges, func(bridge string) bool { return strings.HasPrefix(bridge, name) }) {
				problems[i] = apierr.ErrStale
			}
		}
		if problems[i] == nil {
			confirmed = append(confirmed, pod)
		}
	}
	return errors.Join(append(problems, concurrently(confirmed, func(pod removal) error {
		return c.deletePod(ctx, pod.Pod, new(int64), "FailedOver", "The pod's volumes are detached from node "+node+". Removing the pod, so that it can be replaced.")
	})...)...)
}

func concurrently[T any](items []T, do func(T) error) []error {
	problems := make([]error, len(items))
	var requests sync.WaitGroup
	for i, item := range items {
		requests.Go(func() { problems[i] = do(item) })
	}
	requests.Wait()
	return problems
}

// confirm fails unless the API server has these records as the cache does.
func (c *Controller) confirm(ctx context.Context, versions map[string]string) error {
	for name, cached := range versions {
		live, err := apierr.Optional(c.model.Client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return fmt.Errorf("read VolumeAttachment %s: %w", name, err)
		}
		if live != nil && live.ResourceVersion != cached {
			return apierr.ErrStale
		}
	}
	return nil
}

func (c *Controller) unseenBridges(ctx context.Context) (names []string, _ error) {
	list, err := c.model.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{LabelSelector: record.KeyBridge + "=" + c.model.Policy.Driver})
	if err != nil {
		return nil, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	c.model.Read(func(s *cluster.State) {
		for _, bridge := range list.Items {
			if s.Actual.Record(bridge.Name) == nil {
				names = append(names, bridge.Name)
			}
		}
	})
	return names, nil
}

func (c *Controller) deletePod(ctx context.Context, pod *v1.Pod, grace *int64, reason, note string) error {
	if grace == nil && ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, shortGrace) < shortGrace {
		grace = new(int64(shortGrace))
	}
	err := c.model.InTurn(ctx, func() error {
		// When a zone is lost the turn can be seconds away, and the node may come back meanwhile.
		if c.model.Get(func(s *cluster.State) goal { return c.goalOf(s, pod.Spec.NodeName) }) == leaveAlone {
			return apierr.ErrStale
		}
		return c.model.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID},
		})
	})
	if apierr.Gone(err) || apierrors.IsConflict(err) { // a conflict is a namesake
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	c.tell(ctx, pod, reason, note)
	return nil
}

func (c *Controller) tell(ctx context.Context, pod *v1.Pod, reason, note string) {
	klog.FromContext(ctx).Info("Failover", "pod", klog.KObj(pod), "node", pod.Spec.NodeName, "step", reason)
	c.events.Tell(eventsink.Event{About: eventsink.Pod(pod.Namespace, pod.Name, pod.UID), Warning: true, Reason: reason, Action: "Failover", Note: note})
}
