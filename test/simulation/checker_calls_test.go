package simulation

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/record"
)

func isShared(handle string) bool { return handle == sharedVolume }

// attachBegins judges an Attach as it reaches the backend, and returns what to call with its result.
func (c *checker) attachBegins(who string, a mooring.Attachment) func(error) {
	r, node := route{a.Volume.Handle, physical(a.Machine.NodeID)}, a.Machine.NodeName
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	c.log("%s attaches %s to %s", who, r.handle, r.machine)
	for other := range c.exposed {
		if other.handle == r.handle && other.machine != r.machine && !isShared(r.handle) {
			c.breach("S1: %s is attached to %s while it may be on %s", r.handle, r.machine, other.machine)
		}
	}
	for other, at := range c.claimedAt {
		if other.handle == r.handle && at < c.claimedAt[placement{r.handle, node}] && !isShared(r.handle) {
			c.breach("S1: %s is attached to %s while %s has an earlier record of it", r.handle, node, other.node)
		}
	}
	if n := c.nodes[node]; n != nil {
		if c.judge(n); n.lastLive.Before(c.horizon(who, "nodes")) && !c.sawRenewalLate(who, n) {
			c.breach("S5: %s is attached to %s, which is not Live", r.handle, node)
		}
	} else {
		c.breach("S5: %s is attached to %s, which never existed", r.handle, node)
	}
	c.checkNoDeadMount(who, r)
	e := c.exposed[r]
	if e == nil {
		e = &exposure{node: node, since: time.Now()}
		c.exposed[r] = e
	}
	call := c.calls
	e.lastAttach, e.detachFailed = call, false
	e.calling++
	c.checkRecorded(r, e)
	return func(err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.log("%s attached %s to %s: %v", who, r.handle, r.machine, err)
		e.calling--
		e.attachFailed, e.cameToNothing = err != nil, false
		c.noteNoEffect(r, e)
		e.confirmed = e.confirmed || err == nil && e.lastDetach < call
	}
}

// sawRenewalLate is true if the process may have seen the node's last renewal less than a Lease duration ago, or anything since.
func (c *checker) sawRenewalLate(who string, n *nodeTruth) bool {
	then := time.Now().Add(-c.lease - inFlight)
	return n.node != nil && slices.ContainsFunc(c.stalls, func(s *stall) bool {
		return s.who == who && s.resource == "leases" && s.reaches(then) && (s.by == 0 || n.renewed.Add(2*s.by+maxLatency).After(then))
	}) || n.node != nil && n.renewed.Add(2*maxLatency).After(then) && c.slowUntil.After(n.renewed)
}

// detachBegins is attachBegins for a Detach.
func (c *checker) detachBegins(who string, a mooring.Attachment) func(error) {
	r, node := route{a.Volume.Handle, physical(a.Machine.NodeID)}, a.Machine.NodeName
	mounted, fences := slices.Contains(c.cloud.Writers(r.handle), r.machine), c.cloud.DetachFences(a.Volume)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	c.log("%s detaches %s from %s, force=%t", who, r.handle, r.machine, a.Force)
	n := c.nodes[node]
	c.judge(n)
	ownsName := machineOf(n.node) == r.machine
	// The reads before a detach are live, so no lag excuses these.
	recently := time.Now().Add(-inFlight - 2*maxLatency)
	switch {
	case mounted && ownsName && !n.liveSince.IsZero() && n.liveSince.Before(recently) && !c.mayBeUnreachableEarly(n, recently.Add(-slack)):
		c.breach("S2: %s is detached from Live node %s, which has it mounted", r.handle, node)
	case mounted && !fences:
		c.breach("S2: %s is detached from %s, which goes on writing", r.handle, r.machine)
	case mounted && !c.outageSince.IsZero() && c.outageSince.Before(c.horizon(who, "nodes", "leases")):
		c.breach("the outage brake did not hold %s on %s", r.handle, r.machine)
	}
	record := c.records[recordName(r.handle, node)]
	if record != nil && record.Status.Attached && record.DeletionTimestamp == nil {
		c.breach("S4: %s is detached from %s while its record says attached", r.handle, node)
	}
	// Of two nodes that have a record and want the volume, one must let go.
	contested := !isShared(r.handle) && slices.ContainsFunc(slices.Collect(maps.Keys(c.claimedAt)), func(p placement) bool {
		return p.handle == r.handle && p.node != node && c.podsEver[[2]string{p.handle, p.node}] > 0 && c.wasAttached(p)
	})
	// A renamed machine gets a call under each ID, on one decision and with one read between.
	secondID := a.Machine.NodeID != r.machine && time.Since(c.detachEnded[r]) <= 2*maxLatency
	if record != nil && record.Status.Attached && !contested && !secondID && ownsName && !n.liveSince.IsZero() && n.liveSince.Before(c.horizon(who, "nodes", "csinodes")) {
		for name, pod := range c.pods {
			if pod.Spec.NodeName == node && holdsVolumes(pod) && slices.Contains(claimsOf(pod), r.handle) && c.podSince[name].Before(c.horizon(who, "pods")) {
				c.breach("S6: %s is detached from %s, where pod %s names its claim", r.handle, node, name)
			}
		}
	}
	if mounted && (ownsName || n.node == nil && c.knowsBoot(who, r, n)) {
		c.dead[r] = &deadMount{node: node, bootID: n.bootID, by: who, nodeDeleted: n.node == nil}
	}
	call, e := c.calls, c.exposed[r]
	if e != nil {
		if e.confirmed {
			c.lastGood[[2]string{r.handle, node}] = time.Now()
		}
		e.lastDetach, e.confirmed = call, false
	}
	return func(err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.log("%s detached %s from %s: %v", who, r.handle, r.machine, err)
		if c.detachEnded[r] = time.Now(); e != nil && err != nil {
			e.detachFailed = true
			c.noteNoEffect(r, e)
		}
		if e != nil && err == nil && e.lastAttach < call && c.exposed[r] == e {
			delete(c.exposed, r)
		}
	}
}

// noteNoEffect follows a call. If the volume is off the machine now, only an Attach that lands late can put it there.
func (c *checker) noteNoEffect(r route, e *exposure) {
	e.cameToNothing = e.cameToNothing || e.attachFailed && !slices.Contains(c.cloud.Disks(r.machine), r.handle)
}

func (c *checker) wasAttached(p placement) bool {
	va := c.records[recordName(p.handle, p.node)]
	return va != nil && strings.Contains(va.Annotations[record.KeyRecord], `"wasAttached"`)
}
