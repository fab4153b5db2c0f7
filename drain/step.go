package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/logging"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/pods"
)

const (
	// pollInterval is RetryAfter when nothing says that sooner would help.
	pollInterval = 5 * time.Second
	errorRetry   = time.Second
	stepTimeout  = time.Minute
)

// sources is where a step reads what a Run has watches for.
type sources struct {
	attachments func(*step) ([]Volume, error)
	// watched returns the Node, which may be nil, and its pods. It is nil without watches.
	watched func() (*v1.Node, []v1.Pod)
}

// step is one look at a node, and the evictions that follow from it.
type step struct {
	*Drainer
	*memory
	ctx context.Context
	sources
	result Result
	node   *v1.Node
	// lost is true if the node's kubelet is not to be waited for.
	lost bool
}

// Step cordons the node, evicts what can be evicted now, and says how the drain stands.
// It waits for nothing. Call it again after Result.RetryAfter, or when the node, its pods
// or its VolumeAttachments change, until Result.Done. With an error the outcome is Blocked.
//
// The API cannot select VolumeAttachments by node, so the first Step after the pods have gone lists
// them all. Later ones read only the node's own.
func (d *Drainer) Step(ctx context.Context, node Node) (Result, error) {
	if node.Name == "" || node.UID == "" {
		return Result{Outcome: Blocked, Node: node}, errors.New("drain: Step needs the node's Name and UID")
	}
	return d.step(d.withLogger(ctx), node, sources{attachments: (*step).pollAttachments})
}

func (d *Drainer) withLogger(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logging.Or(ctx, d.config.Logger))
}

func (d *Drainer) step(ctx context.Context, node Node, from sources) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	s := &step{
		Drainer: d, memory: d.memoryOf(node.UID, from.watched != nil), ctx: ctx, sources: from,
		result: Result{Outcome: Blocked, Node: node, RetryAfter: pollInterval},
	}
	var err error
	select {
	case s.turn <- struct{}{}:
		err = s.run()
		<-s.turn
	case <-ctx.Done():
		err = ctx.Err()
	}
	for _, list := range [][]Pod{s.result.Pods, s.result.Newcomers} {
		slices.SortFunc(list, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	}
	if err != nil {
		s.result.Outcome, s.result.RetryAfter = Blocked, errorRetry
		return s.result, fmt.Errorf("drain node %s: %w", node.Name, err)
	}
	if s.done.Store(s.result.Done()); s.result.Done() {
		s.result.RetryAfter = 0
	}
	return s.result, nil
}

func (s *step) run() error {
	present, err := s.look()
	if err == nil && s.node != nil && !s.node.Spec.Unschedulable {
		if err = s.cordon(); err == nil {
			s.watched, s.pods, s.listed = nil, nil, false
			clear(s.chased)
			present, err = s.look() // a pod may have arrived before the cordon
		}
	}
	if err != nil {
		return err
	}
	if s.node == nil {
		s.result.Outcome = NodeGone
		return nil
	}
	if err := s.judge(); err != nil {
		return err
	}
	s.expectAttachments()

	staying, batches := s.sort(present)
	for i, batch := range batches {
		later := slices.Concat(batches[i+1:]...)
		// The pods of a later batch may be what unmounts the volumes of an earlier one.
		if batch[0].order > s.lowestOrder() && !s.lost {
			if err := s.checkVolumes(slices.Concat(staying, batch, later)); err != nil || len(s.result.Volumes) > 0 {
				s.block(append(batch, later...), Queued)
				return err
			}
		}
		refused := s.evict(batch)
		if len(s.result.Pods) == 0 {
			continue
		}
		onlyRefused := len(refused) == len(s.result.Pods)
		if s.block(later, Queued); onlyRefused && !s.lost {
			return s.checkVolumes(slices.Concat(staying, refused, later))
		}
		return nil
	}
	if s.lost {
		s.result.Outcome = DrainedUnreachable
		return nil
	}
	if err = s.checkVolumes(staying); err == nil && len(s.result.Volumes) == 0 {
		s.result.Outcome = Drained
	}
	return err
}

// look reads the pods and then the Node, so that if the UID is still ours, so were the pods.
func (s *step) look() ([]v1.Pod, error) {
	if present, ok := s.stillWaiting(); ok {
		return present, nil
	}
	present, err := pods.On(s.ctx, s.client, s.result.Node.Name)
	if err != nil {
		return nil, err
	}
	s.node, err = s.readNode(s.ctx, s.result.Node.Name)
	if s.node != nil && s.node.UID != s.result.Node.UID {
		s.node = nil
	}
	return present, err
}

// stillWaiting returns what the watches show, if that is only pods that are on their way out.
// Whatever leads to an eviction, or lets the drain move on, is read from the API server.
func (s *step) stillWaiting() (present []v1.Pod, ok bool) {
	if s.watched == nil {
		return nil, false
	}
	node, present := s.watched()
	if node == nil || node.UID != s.result.Node.UID || !node.Spec.Unschedulable || machine.Troubled(node) {
		return nil, false
	}
	for i := range present {
		pod, known := &present[i], s.pods[present[i].UID]
		if known == nil || known.awaited && pod.DeletionTimestamp == nil && !s.config.Clock.Now().Before(known.retryAt) {
			return nil, false
		}
		ok = ok || known.awaited && !pods.Finished(pod)
	}
	s.node = node
	return present, ok
}

// readNode returns nil only if the API server says that there is no such Node.
func (d *Drainer) readNode(ctx context.Context, name string) (*v1.Node, error) {
	node, err := d.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierr.Gone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the Node: %w", err)
	}
	return node, nil
}

func (s *step) cordon() error {
	change := patch.Merge{Metadata: patch.Metadata{UID: s.node.UID}, Spec: patch.NodeSpec{Unschedulable: true}}
	if _, err := s.client.CoreV1().Nodes().Patch(s.ctx, s.node.Name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("cordon: %w", err)
	}
	return nil
}

// judge runs on every step, since a node can fail or recover at any point of a drain.
func (s *step) judge() error {
	verdict, recheck, err := s.machines.Judge(s.ctx, s.node)
	if err != nil {
		return err
	}
	s.lost, s.result.NodeState, s.result.Braked = verdict.GivenUp(), verdict.State, verdict.Braked
	s.retryAt(recheck)
	if s.lost && !s.toldLost {
		s.toldLost = true
		klog.FromContext(s.ctx).Info("The node is silent; not waiting for its pods or volumes", "node", s.node.Name, "state", verdict.State)
		eventsink.Sink{Client: s.client, Recorder: s.config.Recorder}.Send(s.ctx, eventsink.Event{
			About: eventsink.Node(s.node.Name, s.node.UID), Warning: true, Reason: "DrainingUnreachableNode", Action: "Drain", At: s.config.Clock.Now(),
			Note: "The node is " + string(verdict.State) + ". Its pods get one second of grace, and neither they nor their volumes are waited for.",
		})
	}
	return nil
}

func (s *step) retryAt(t time.Time) {
	if !t.IsZero() {
		s.result.RetryAfter = max(time.Millisecond, min(s.result.RetryAfter, t.Sub(s.config.Clock.Now())))
	}
}
