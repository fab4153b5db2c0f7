package failover_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/test/objects"
)

// expectDownMovesThePod runs db-0 with another driver's volume, lets things happen to n0, and then marks that Down.
func expectDownMovesThePod(t *testing.T, moves bool, happen func(*H)) {
	t.Helper()
	cluster(t, func(h *H) {
		h.AddPersistentVolume("san", objects.Spec("san.example", "lun"))
		database(h, "san")
		time.Sleep(time.Minute)
		happen(h)
		before := len(h.Events("FailoverBlocked"))
		if markDown(h); moves {
			h.Await("the pod is replaced", replaced(h))
			return
		}
		untouched(h, "db-0")
		told := h.Events("FailoverBlocked")
		h.Expect(len(told) == before+1 && toldOfAnEarlierMachine(h), "one Event that says why, got %v", told)
	})
}

func takeOverTheNode(h *H) {
	h.Partition("n0")
	h.EditNodeStatus("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "successor" })
	time.Sleep(time.Second)
	h.Register("n0", "i-successor")
}

func TestAnotherDriversVolumeHoldsAPodThatMayRunOnAnEarlierMachine(t *testing.T) {
	registerAgain := func(h *H) {
		h.DeleteNode("n0")
		h.RestartKubelet("n0")
		time.Sleep(10 * time.Minute)
	}
	for name, c := range map[string]struct {
		happen func(*H)
		moves  bool
	}{
		"a namesake":                      {happen: func(h *H) { h.ReplaceNode("n0") }},
		"a namesake that has run the pod": {happen: func(h *H) { h.ReplaceNode("n0"); time.Sleep(5 * time.Minute) }, moves: true},
		"a successor under the same Node": {happen: takeOverTheNode},
		"the same machine, reregistered":  {happen: registerAgain, moves: true},
		"a successor to one that reregistered": {happen: func(h *H) {
			registerAgain(h)
			h.Lose("n0")
			h.AwaitEvent("FailoverBlocked")
			takeOverTheNode(h)
		}},
		"the same, with its record long gone": {moves: true, happen: func(h *H) {
			registerAgain(h)
			h.Lose("n0")
			h.AwaitEvent("FailoverBlocked")
			h.DeletePod("db-0")
			h.Await("the record goes", func() bool { return h.Record("data", "n0") == nil })
		}},
	} {
		t.Run(name, func(t *testing.T) { expectDownMovesThePod(t, c.moves, c.happen) })
	}
}

func TestASuccessorHoldsThePodHoweverLateItsCSINodeIsWatched(t *testing.T) {
	cluster(t, func(h *H) {
		lagBy := h.LagWatches("csinodes")
		h.AddPersistentVolume("san", objects.Spec("san.example", "lun"))
		database(h, "san")
		time.Sleep(time.Minute)
		lagBy(5 * time.Second)
		takeOverTheNode(h)
		markDown(h)
		untouched(h, "db-0")
		h.Expect(toldOfAnEarlierMachine(h), "an Event that says why, got %v", h.Events("FailoverBlocked"))
	})
}

// A pod that waited for an autoscaler is older than its Node too, and may not be running when that is lost.
func TestAnySignOfAStartOnThisNodeLetsThePodMove(t *testing.T) {
	ended := func(at metav1.Time) v1.ContainerState {
		return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{StartedAt: at}}
	}
	for name, status := range map[string]func(metav1.Time) v1.PodStatus{
		"only bound": func(at metav1.Time) v1.PodStatus {
			return v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: at}}}
		},
		"initialising": func(at metav1.Time) v1.PodStatus {
			return v1.PodStatus{InitContainerStatuses: []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: at}}}}}
		},
		"just crashed": func(at metav1.Time) v1.PodStatus {
			return v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{State: ended(at)}}}
		},
		"backing off": func(at metav1.Time) v1.PodStatus {
			return v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{LastTerminationState: ended(at)}}}
		},
	} {
		for when, sinceNode := range map[string]time.Duration{"before the Node": -time.Second, "after": time.Second} {
			t.Run(name+"/"+when, func(t *testing.T) {
				expectDownMovesThePod(t, sinceNode > 0, func(h *H) {
					h.ReplaceNode("n0")
					at := metav1.NewTime(time.Now().Add(sinceNode))
					time.Sleep(5 * time.Minute)
					h.Partition("n0")
					h.EditPodStatus("db-0", func(p *v1.Pod) { p.Status = status(at) })
				})
			})
		}
	}
}
