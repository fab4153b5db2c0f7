package simulation

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/fake"
)

const (
	renewalPeriod = leaseDuration / 4
	slack         = 2 * time.Second
	// silence is the least time without a renewal before an early verdict: overdue, and then the slack.
	silence    = renewalPeriod*105/100 + 300*time.Millisecond + slack
	verdictKey = "verdict.k8s-mooring.github.io/" + fake.Driver
)

// misses is a run of looks by one process at one machine, none of which found it alive.
type misses struct {
	first, last time.Time
	// ended is when one did, or zero.
	ended time.Time
}

// sight names what is looked at: a kubelet's address, or a machine's ID.
type sight struct{ who, at string }

func (c *checker) noteLook(who, at string, alive bool, began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := c.misses[sight{who, at}]
	open := len(runs) > 0 && runs[len(runs)-1].ended.IsZero()
	switch {
	case alive && open:
		runs[len(runs)-1].ended = time.Now()
	case !alive && open:
		runs[len(runs)-1].last = time.Now()
	case !alive:
		c.misses[sight{who, at}] = append(runs, misses{first: began, last: time.Now()})
	}
}

// missedFor reports whether some process had found nothing there for the slack, at any time since then.
func (c *checker) missedFor(at string, since time.Time) bool {
	for s, runs := range c.misses {
		for _, run := range runs {
			if s.at == at && run.last.Sub(run.first) >= slack && (run.ended.IsZero() || run.ended.After(since)) {
				return true
			}
		}
	}
	return false
}

// wasSilent reports whether the node had missed its renewal, by the slack, at any time since then.
func (n *nodeTruth) wasSilent(since time.Time) bool {
	return time.Since(n.renewed) >= silence || n.silenceEnded.After(since)
}

// mayBeUnreachableEarly is true of a node that has neither renewed in time nor answered.
func (c *checker) mayBeUnreachableEarly(n *nodeTruth, since time.Time) bool {
	return n.node != nil && n.wasSilent(since) && c.missedFor(n.node.Status.Addresses[0].Address+":10250", since)
}

// checkVerdict judges the verdict that a leader has published on a Node that Kubernetes still takes for ready.
func (c *checker) checkVerdict(n *nodeTruth, was, is *v1.Node) {
	verdict := is.Annotations[verdictKey]
	if verdict == "" || was != nil && was.Annotations[verdictKey] == verdict || readiness(is) == v1.ConditionUnknown {
		return
	}
	since := c.horizon(anyone, "leases", "nodes", "csinodes")
	switch {
	case strings.Contains(verdict, "Unreachable") && !c.mayBeUnreachableEarly(n, since.Add(-slack)):
		c.breach("an early verdict: %s is called Unreachable, though it answered or renewed in time", is.Name)
	case strings.Contains(verdict, "Down") && !c.missedFor(n.machine, since):
		c.breach("an early verdict: %s is called Down, though the backend has not said so twice", is.Name)
	}
}
