package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// shortGrace, in seconds, keeps a pod in the API, which zero would not.
const shortGrace = 1

// movePods returns how many of the driver's pods are left on a node that is not Live.
func (p *pass) movePods(ctx context.Context, down, braked bool) (left int, _ error) {
	candidates, staying, err := p.candidates(ctx)
	if err != nil || len(candidates) == 0 {
		p.movingSince = time.Time{}
		return 0, err
	}
	var moving, held []candidate
	if !down {
		if moving, held, err = p.holdBack(ctx, candidates, staying); err != nil {
			return len(candidates), err
		}
		if down = (braked || len(held) > 0) && p.machineOff(ctx); braked {
			moving, held = nil, nil
		}
	}
	if down {
		if moving, held, err = p.holdBackOnDown(ctx, candidates, staying); err != nil {
			return len(candidates), err
		}
	}
	for _, c := range held {
		p.tellHold(ctx, c, c.hold)
	}
	// Those that are held may lose their records before the node turns Down.
	return len(candidates), errors.Join(p.moveAll(ctx, moving, staying), p.noteTenure(ctx, candidates))
}

func (p *pass) moveAll(ctx context.Context, moving []candidate, staying map[string]bool) error {
	if len(moving) == 0 {
		p.movingSince = time.Time{}
		return nil
	}
	if err := p.setTaint(ctx, true); err != nil {
		return err
	}
	p.movingSince = cmp.Or(p.movingSince, p.config.Clock.Now())
	var problems []error
	for _, c := range moving {
		problems = append(problems, p.move(ctx, c, staying))
	}
	return errors.Join(problems...)
}

func (p *pass) move(ctx context.Context, c candidate, staying map[string]bool) error {
	if c.DeletionTimestamp == nil || ptr.Deref(c.DeletionGracePeriodSeconds, 0) > shortGrace {
		p.movingSince = p.config.Clock.Now()
		return p.deletePod(ctx, c.Pod, new(int64(shortGrace)), "FailingOver", "Node "+p.name+" is lost. Deleting the pod, so that its volumes can be detached.")
	}
	// With no grace left, only the pod's own finalizers hold it.
	if ptr.Deref(c.DeletionGracePeriodSeconds, 0) == 0 || p.config.Clock.Now().Before(c.DeletionTimestamp.Time) && !pods.Terminated(c.Pod) {
		return nil
	}
	if done, err := p.cutOff(ctx, c, staying); !done {
		return err
	}
	return p.deletePod(ctx, c.Pod, new(int64), "FailedOver", "The pod's volumes are detached from node "+p.name+". Removing the pod, so that it can be replaced.")
}

func (p *pass) deleteForShutdown(ctx context.Context) error {
	candidates, _, err := p.candidates(ctx)
	problems := []error{err}
	for _, c := range candidates {
		if c.DeletionTimestamp == nil {
			problems = append(problems, p.deletePod(ctx, c.Pod, nil, "FailingOver", "Node "+p.name+" is shutting down. Deleting the pod, so that it can be replaced."))
		}
	}
	return errors.Join(problems...)
}

func (p *pass) deletePod(ctx context.Context, pod *v1.Pod, grace *int64, reason, note string) error {
	if grace == nil && ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, shortGrace) < shortGrace {
		grace = new(int64(shortGrace))
	}
	err := p.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID},
	})
	if apierr.Gone(err) || apierrors.IsConflict(err) { // a conflict is a namesake
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	p.tell(ctx, pod, reason, note)
	return nil
}

func (p *pass) tellHold(ctx context.Context, c candidate, hold string) {
	if c.toldHold != hold {
		c.toldHold = hold
		p.tell(ctx, c.Pod, "FailoverBlocked", hold)
	}
}

// tell holds the Event back until the pass has done its work.
func (p *pass) tell(ctx context.Context, pod *v1.Pod, reason, note string) {
	klog.FromContext(ctx).Info("Failover", "pod", klog.KObj(pod), "node", p.name, "step", reason)
	p.events = append(p.events, eventsink.Event{
		About: eventsink.Pod(pod.Namespace, pod.Name, pod.UID), Warning: true, Reason: reason, Action: "Failover", Note: note, At: p.config.Clock.Now(),
	})
}
