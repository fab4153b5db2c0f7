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

// shortGrace, in seconds, keeps a pod in the API, which zero would not.
const shortGrace = 1

// pass looks at one node, and does what that calls for. It returns how soon to look again, or zero.
func (c *Controller) pass(ctx context.Context, name string) (again time.Duration, _ error) {
	var next steps
	var mustRead bool
	c.model.Read(func(s *cluster.State) {
		next = c.review(s, name)
		if known := c.cases[name]; known != nil && c.goalOf(s, name) != leaveAlone {
			mustRead, known.outdated = known.outdated || next.needed(), false
		}
	})
	// Nothing is done on the caches' word alone.
	if mustRead {
		proof, err := c.model.Prove(ctx, name)
		c.model.Read(func(s *cluster.State) {
			if known := c.open(name); err != nil {
				known.outdated = true
			} else {
				known.listed = proof.Pods
				next = c.review(s, name)
			}
		})
		if err != nil {
			return 0, err
		}
	}
	if !next.recheck.IsZero() {
		again = max(time.Millisecond, next.recheck.Sub(c.model.Clock.Now()))
	}
	return again, c.carryOut(ctx, name, next)
}

func (c *Controller) carryOut(ctx context.Context, name string, next steps) error {
	for _, held := range next.held {
		c.model.Read(func(*cluster.State) { held.toldHold = held.hold })
		c.tell(ctx, held.Pod, "FailoverBlocked", held.hold)
	}
	// The Node may still read Ready, and then only this keeps the scheduler from sending the replacements back.
	if next.lost {
		if err := c.taints.Raise(ctx, name); err != nil {
			return err
		}
	}
	grace, note := (*int64)(nil), "Node "+name+" is shutting down. Deleting the pod, so that it can be replaced."
	if next.lost {
		grace, note = new(int64(shortGrace)), "Node "+name+" is lost. Deleting the pod, so that its volumes can be detached."
	}
	problems := make([]error, len(next.deleted)+len(next.removed))
	var requests sync.WaitGroup
	for i, pod := range next.deleted {
		requests.Go(func() { problems[i] = c.deletePod(ctx, pod.Pod, grace, "FailingOver", note) })
	}
	bridges := sync.OnceValues(func() ([]string, error) { return c.unseenBridges(ctx) })
	for i, pod := range next.removed {
		requests.Go(func() {
			err := c.confirm(ctx, pod.toRead, bridges)
			if err == nil {
				err = c.deletePod(ctx, pod.Pod, new(int64), "FailedOver", "The pod's volumes are detached from node "+name+". Removing the pod, so that it can be replaced.")
			}
			problems[len(next.deleted)+i] = err
		})
	}
	requests.Wait()
	return errors.Join(problems...)
}

// confirm fails unless the API server has these records as the cache does. One that is being replaced has a bridge instead.
func (c *Controller) confirm(ctx context.Context, versions map[string]string, unseenBridges func() ([]string, error)) error {
	for name, cached := range versions {
		live, err := apierr.Optional(c.model.Client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{}))
		if err != nil {
			return fmt.Errorf("read VolumeAttachment %s: %w", name, err)
		}
		if live != nil && live.ResourceVersion != cached {
			return apierr.ErrStale
		}
	}
	if len(versions) == 0 {
		return nil
	}
	bridges, err := unseenBridges()
	for name := range versions {
		if slices.ContainsFunc(bridges, func(bridge string) bool { return strings.HasPrefix(bridge, name) }) {
			return apierr.ErrStale
		}
	}
	return err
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
	err := c.model.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID},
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
