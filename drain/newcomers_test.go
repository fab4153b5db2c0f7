package drain_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/test/harness"
)

func TestAPodThatComesBackDespiteTheCordonIsNamedAndNotChased(t *testing.T) {
	for name, c := range map[string]struct {
		toleration v1.Toleration
		evictions  int
	}{
		"it tolerates everything":     {v1.Toleration{Operator: v1.TolerationOpExists}, 1},
		"it tolerates the cordon":     {v1.Toleration{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}, 1},
		"its template names the node": {v1.Toleration{Key: "other", Operator: v1.TolerationOpExists}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			running(t, func(h *H) {
				agent := func(i int) string {
					addPod(h, fmt.Sprint("agent-", i), func(pod *v1.Pod) {
						pod.Spec.Tolerations = []v1.Toleration{c.toleration}
						pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "agent", UID: "agent", Controller: new(true)}}
					})
					return fmt.Sprint("agent-", i)
				}
				last := agent(0)
				draining := h.Drain("n0", force)
				for i := range c.evictions {
					h.Await("it is evicted", func() bool { return h.Pod(last) == nil })
					time.Sleep(100 * time.Millisecond)
					last = agent(i + 1)
				}
				result := draining.Succeeds(drain.Drained)
				h.Expect(h.Pod(last) != nil && len(result.Newcomers) == 1 && strings.Contains(result.String(), last), "%s to stay and be named, got %s", last, result)
			})
		})
	}
}

func TestASecondDrainDealsWithThePodsThatItFinds(t *testing.T) {
	running(t, func(h *H) {
		drainer, err := drain.New(h.Connect(), drain.Config{Force: true, Logger: harness.Silent()})
		h.Must(err)
		for range 2 {
			addPod(h, "agent", func(pod *v1.Pod) { pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}} })
			_, err := drainer.Run(h.Ctx(), drain.Node{Name: "n0"}, drain.Hooks{})
			h.Expect(err == nil && h.Pod("agent") == nil, "it to be evicted, got %v", err)
		}
	})
}

type slowClock struct{ clock.RealClock }

func (slowClock) Now() time.Time { return time.Now().Add(-time.Hour) }

func (c slowClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func TestAClockThatIsBehindTheAPIServersDoesNotHoldUpALostNodesDrain(t *testing.T) {
	running(t, func(h *H) {
		h.Lose("n0")
		h.Drain("n0", drain.Config{Force: true, Clock: slowClock{}}).Succeeds(drain.DrainedUnreachable)
	})
}

func TestAnEvictionOutlastsSlowWebhooks(t *testing.T) {
	running(t, func(h *H) {
		h.DrainWith(admitsSlowly{h.Connect()}, "n0", force, nil).Succeeds(drain.Drained)
	})
}

type admitsSlowly struct{ kubernetes.Interface }

func (c admitsSlowly) CoreV1() corev1.CoreV1Interface { return slowCore{c.Interface.CoreV1()} }

type slowCore struct{ corev1.CoreV1Interface }

func (c slowCore) Pods(namespace string) corev1.PodInterface {
	return slowPods{c.CoreV1Interface.Pods(namespace)}
}

type slowPods struct{ corev1.PodInterface }

func (p slowPods) EvictV1(ctx context.Context, eviction *policyv1.Eviction) error {
	if err := pause.For(ctx, clock.RealClock{}, 30*time.Second); err != nil {
		return err
	}
	return p.PodInterface.EvictV1(ctx, eviction)
}

func TestStepListsTheClustersVolumeAttachmentsOnce(t *testing.T) {
	running(t, func(h *H) {
		var lists atomic.Int64
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "list" && r.Resource == "volumeattachments" {
				lists.Add(1)
			}
			return serve()
		}
		drainer, err := drain.New(h.Connect(), drain.Config{Force: true, Logger: harness.Silent()})
		h.Must(err)
		for result := (drain.Result{}); !result.Done(); time.Sleep(100 * time.Millisecond) {
			result, err = drainer.Step(h.Ctx(), drain.Node{Name: "n0", UID: h.Node("n0").UID})
			h.Must(err)
			h.Expect(!result.Done() || h.Record("data", "n0") == nil, "the detach to be waited for")
		}
		h.Expect(lists.Load() == 1, "one list, got %d", lists.Load())
	})
}
