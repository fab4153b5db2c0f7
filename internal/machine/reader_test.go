package machine_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientfake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/test/objects"
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// census has five nodes, of which n0 has been silent for an hour.
func census(now time.Time) (c machine.Census) {
	for i := range 5 {
		node := objects.Node(fmt.Sprint("n", i))
		node.CreationTimestamp = metav1.NewTime(epoch.Add(-24 * time.Hour))
		c.Nodes, c.Leases = append(c.Nodes, node), append(c.Leases, objects.Lease(node.Name, now, leaseDuration))
	}
	c.Nodes[0].Status.Conditions[0].Status, c.Leases[0] = v1.ConditionUnknown, objects.Lease("n0", epoch.Add(-time.Hour), leaseDuration)
	return c
}

// served is a Reader whose server answers from a census.
type served struct {
	*machine.Reader
	machine.Census
	client *clientfake.Clientset
	clock  *clocktesting.FakeClock
	// failing is the resource whose next request fails.
	failing string
}

var errAway = errors.New("away")

func serve() *served {
	s := &served{Census: census(epoch), client: &clientfake.Clientset{}, clock: clocktesting.NewFakeClock(epoch)}
	s.Reader = machine.NewReader(s.client, s.clock)
	s.client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		nodes, leases := &v1.NodeList{}, &coordinationv1.LeaseList{}
		for i := range s.Nodes {
			nodes.Items, leases.Items = append(nodes.Items, *s.Nodes[i].DeepCopy()), append(leases.Items, *s.Leases[i])
		}
		switch request := action.GetVerb() + " " + action.GetResource().Resource; request {
		case s.failing:
			return true, nil, errAway
		case "list nodes":
			return true, nodes, nil
		case "list leases":
			return true, leases, nil
		default:
			return true, s.Leases[0], nil
		}
	})
	return s
}

func TestAReaderReadsOnlyWhatCanMatter(t *testing.T) {
	s := serve()
	expect := func(node *v1.Node, state mooring.NodeState, recheck time.Time, requests int) {
		t.Helper()
		s.client.ClearActions()
		if v, at, err := s.Judge(t.Context(), node); err != nil || v.State != state || !at.Equal(recheck) || len(s.client.Actions()) != requests {
			t.Errorf("got %+v until %s, after %v: %v", v, at, s.client.Actions(), err)
		}
	}
	expect(s.Nodes[1], mooring.Live, time.Time{}, 0)
	expect(s.Nodes[0], mooring.Unreachable, time.Time{}, 3)
	s.clock.Step(5*time.Second - 1)
	expect(s.Nodes[0], mooring.Unreachable, time.Time{}, 1)
	s.clock.Step(1)
	expect(s.Nodes[0], mooring.Unreachable, time.Time{}, 3)
	// A renewal counts from when it is seen, however old it says it is.
	s.Leases[0] = objects.Lease("n0", epoch.Add(-2*time.Hour), leaseDuration)
	expect(s.Nodes[0], mooring.Live, s.clock.Now().Add(overdue), 1)
}

func TestAReaderGivesNoVerdictOnAFailedRead(t *testing.T) {
	for _, request := range []string{"get leases", "list nodes", "list leases"} {
		s := serve()
		s.failing = request
		if v, _, err := s.Judge(t.Context(), s.Nodes[0]); !errors.Is(err, errAway) || v.GivenUp() {
			t.Errorf("%s: got %+v, %v", request, v, err)
		}
	}
}

func TestAReaderHoldsTheBrakeForALeaseDuration(t *testing.T) {
	for want, gaps := range map[string][]time.Duration{
		"[true true true false]": {0, 10 * time.Second, 39 * time.Second, 5 * time.Second},
		"[true false]":           {0, leaseDuration},
	} {
		s := serve()
		for _, node := range s.Nodes {
			node.Status.Conditions[0].Status = v1.ConditionUnknown
		}
		var braked []bool
		for _, gap := range gaps {
			if s.clock.Step(gap); gap > 0 {
				s.Census = census(s.clock.Now())
			}
			v, _, _ := s.Judge(t.Context(), s.Nodes[0])
			braked = append(braked, v.Braked)
		}
		if fmt.Sprint(braked) != want {
			t.Errorf("got %v, want %s", braked, want)
		}
	}
}

func TestASeededTrackerSeesAnOutageThatHasJustEnded(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		readyFor []time.Duration
		age      time.Duration
		heldFor  time.Duration
	}{
		"three came back":           {[]time.Duration{s, 30 * s, 10 * s}, time.Hour, 30 * s},
		"one came back":             {[]time.Duration{s}, time.Hour, 0},
		"they came back long ago":   {[]time.Duration{s, leaseDuration}, time.Hour, 0},
		"they have just joined":     {[]time.Duration{s, s}, leaseDuration + s, 0},
		"their clocks are too fast": {[]time.Duration{-s, -s}, time.Hour, 0},
	} {
		all, tracker := census(epoch), machine.NewTracker()
		for i, d := range c.readyFor {
			all.Nodes[i+1].CreationTimestamp, all.Nodes[i+1].Status.Conditions[0].LastTransitionTime = metav1.NewTime(epoch.Add(-c.age)), metav1.NewTime(epoch.Add(-d))
		}
		all.Nodes[0].Status.Conditions[0].LastTransitionTime = metav1.NewTime(epoch)
		tracker.Seed(all, epoch)
		var braked []bool
		for _, at := range []time.Duration{max(0, c.heldFor-1), c.heldFor} {
			tracker.Advance(epoch.Add(at))
			braked = append(braked, tracker.Judge("n0").Braked)
		}
		if !slices.Equal(braked, []bool{c.heldFor > 0, false}) {
			t.Errorf("%s: braked %v", name, braked)
		}
	}
}
