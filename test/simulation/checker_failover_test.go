package simulation

import (
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// foreignClaim is a writable volume of another driver, which no detach of ours fences.
const foreignClaim = "foreign"

// run is where a pod's containers were last started, for as long as that machine keeps its power.
type run struct {
	machine string
	since   time.Time
}

func machineOf(node *v1.Node) string {
	if node == nil {
		return ""
	}
	return strings.TrimPrefix(node.Spec.ProviderID, "fake://")
}

func (c *checker) observeRun(was, is *v1.Pod) {
	switch {
	case is.Status.Phase != v1.PodRunning:
		delete(c.runs, is.Name)
	case len(is.Status.ContainerStatuses) > 0 && isReady(is) && (was == nil || !isReady(was) || !startOf(was).Equal(startOf(is))):
		c.runs[is.Name] = run{machine: machineOf(c.nodes[is.Spec.NodeName].node), since: time.Now().Truncate(time.Second)}
	}
}

func isReady(pod *v1.Pod) bool {
	return slices.Contains(pod.Status.Conditions, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue})
}

func startOf(pod *v1.Pod) time.Time {
	return pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time
}

func (c *checker) losePower(machine string) {
	maps.DeleteFunc(c.runs, func(_ string, r run) bool { return r.machine == machine })
}

// passBegan is the earliest that failover, which reads the node live, can have begun the look that it now acts on.
func (c *checker) passBegan() time.Time {
	const mostRequests = 30
	if slowest := time.Now().Add(-mostRequests * maxLatency); c.slowUntil.After(slowest) {
		return slowest
	}
	return time.Now().Add(-inFlight - c.machineCheck)
}

// checkFailoverDeletes judges the first delete, which only begins the move.
func (c *checker) checkFailoverDeletes(pod *v1.Pod) {
	r, runs := c.runs[pod.Name]
	n := c.nodes[pod.Spec.NodeName]
	// The brake counts the other nodes, which are watched and not read.
	braked := !c.outageSince.IsZero() && c.outageSince.Before(c.passBegan()) && c.outageSince.Before(c.horizon(anyone, "nodes", "leases"))
	if runs && r.machine == machineOf(n.node) && readiness(n.node) == v1.ConditionUnknown && braked {
		c.breach("the outage brake did not keep failover from deleting pod %s", pod.Name)
	}
	c.judge(n)
	began := c.passBegan()
	stayedReady := runs && r.machine == machineOf(n.node) && readiness(n.node) != v1.ConditionFalse && n.lastNotReady.Before(began) && n.booted.Before(began)
	if stayedReady && !n.liveSince.IsZero() && n.liveSince.Before(began) && !c.mayBeUnreachableEarly(n, began.Add(-slack)) {
		c.breach("failover deleted pod %s, which runs on a Live node that answers or renews", pod.Name)
	}
}

// checkFailoverRemoves judges the delete that lets a second copy of the pod start.
func (c *checker) checkFailoverRemoves(pod *v1.Pod) {
	node, claims := pod.Spec.NodeName, claimsOf(pod)
	n := c.nodes[node]
	c.judge(n)
	if r, runs := c.runs[pod.Name]; runs && !c.excusesRun(r, n) {
		for _, claim := range claims {
			if claim == foreignClaim || slices.Contains(c.cloud.Writers(claim), r.machine) {
				c.breach("failover removed pod %s, which runs on %s and can write to %s", pod.Name, r.machine, claim)
			}
		}
	}
	for r, e := range c.exposed {
		// A volume may stay for the sake of another pod, or have come back for one.
		if e.node == node && slices.Contains(claims, r.handle) && c.podsEver[[2]string{r.handle, node}] == 1 && e.since.Before(c.passBegan()) {
			c.breach("failover removed pod %s while %s may be on %s", pod.Name, r.handle, r.machine)
		}
	}
}

// excusesRun is true if the pod's kubelet has just come back and is stopping it, or if
// the pod started within the second in which a namesake came, which no timestamp can show. A start
// that a clock has put in the future is known for that only by a process which saw it happen.
func (c *checker) excusesRun(r run, n *nodeTruth) bool {
	if r.machine == n.machine {
		return n.lastLive.After(c.passBegan())
	}
	return !r.since.Before(n.created) || c.clockAhead && c.lastStart.After(n.created.Add(-longTrouble))
}
