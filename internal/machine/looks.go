package machine

import (
	"time"

	"github.com/k8s-mooring/mooring"
)

// Way is a means of looking at a machine.
type Way string

// The ways to look.
const (
	// Ask puts the question to a mooring.MachineChecker.
	Ask Way = "ask"
	// Probe connects to the kubelet's port.
	Probe Way = "probe"
)

// Finding is what one look showed.
type Finding string

// The findings of a look.
const (
	// Alive is a machine that is running, or that answered.
	Alive Finding = "alive"
	// Missed is a machine that is off, or that gave no answer.
	Missed Finding = "missed"
	// Failed is a look that says nothing about the machine.
	Failed Finding = "failed"
)

const (
	// ProbesPerSlack probes in a row must go unanswered, so that one pause of our own process cannot pass for them.
	ProbesPerSlack = 4
	// slowestLook is the longest time between looks at a machine that stays silent.
	slowestLook = 30 * time.Second
)

// looks is what has been seen of one machine in one boot.
type looks struct {
	asked, probed series
	// startedAt voids the looks that began before it.
	startedAt time.Time
}

// series is the looks in one way.
type series struct {
	// tried is true once a look has had a finding. Unless one was Alive, no early verdict can
	// come of this way: a firewall or a wrong region would look like death.
	tried, foundAlive bool
	// misses counts the looks since the machine was last heard from. The first ended at firstMiss.
	misses    int
	firstMiss time.Time
	// spansSlack is true once the misses have lasted for the slack.
	spansSlack bool
	conclusive bool
	failures   int
	last       time.Time
}

func (l *looks) in(way Way) *series {
	if way == Ask {
		return &l.asked
	}
	return &l.probed
}

// heardFrom follows a sign of life under the node's name. That may be from any machine that has had the name,
// since the CSINode which says whose it is can come later, or never. So none of them is still known to be off.
func (n *node) heardFrom(now time.Time) {
	for _, l := range n.looks {
		l.restart(now)
	}
}

// Attached says that a volume has been confirmed on a machine. That it was off before says nothing of
// this mount: another leader may have seen it come back, while our watches did not.
func (t *Tracker) Attached(name, nodeID string, now time.Time) {
	switch l := t.find(name).looks[nodeID]; {
	case l == nil:
	case l.asked.misses == 0:
		l.startedAt = now
	default:
		t.update(name, now, func(*node) { l.restart(now) })
		t.changed = append(t.changed, name) // an earlier machine's verdict is not in the summary
	}
}

// restart forgets the misses. A way that has not found the machine alive gets another try.
func (l *looks) restart(now time.Time) {
	for _, s := range []*series{&l.asked, &l.probed} {
		*s = series{tried: s.foundAlive, foundAlive: s.foundAlive}
	}
	l.startedAt = now
}

func (n *node) examined(nodeID string) *looks {
	if n.looks[nodeID] == nil {
		if n.looks == nil {
			n.looks = map[string]*looks{}
		}
		n.looks[nodeID] = &looks{}
	}
	return n.looks[nodeID]
}

// Look is a look that is called for. It goes back to the Tracker with its finding.
type Look struct {
	mooring.Machine
	Way Way
	// Address is the kubelet's, for a Probe.
	Address string
	// At is the earliest that it may begin.
	At time.Time
	// Overdue is false for the first look at a healthy machine, which is in no hurry.
	Overdue bool

	of *looks
}

// NextLook returns the next look at the machine with this node ID, or false if none is called for.
func (t *Tracker) NextLook(m mooring.Machine, way Way, slack time.Duration) (Look, bool) {
	n := t.find(m.NodeName)
	if n == noNode || m.NodeID == "" {
		return Look{}, false
	}
	look, silentSince := Look{Machine: m, Way: way, Overdue: true, of: n.examined(m.NodeID)}, n.displacedAt
	if n.exists && n.signs.NodeID == m.NodeID {
		// A Node with no Lease at all is never overdue, so Ready=Unknown stands in for that.
		look.Address, look.Overdue = n.signs.address, n.lease.overdue || n.lease.missing() && n.signs.unknown
		silentSince = n.lease.changedAt
	} else if n.former != nil && n.former.signs.NodeID == m.NodeID {
		look.Address = n.former.signs.address
	}
	s := look.of.in(way)
	switch {
	case way == Probe && look.Address == "":
		return Look{}, false
	case !look.Overdue:
		look.At = s.last.Add(min(time.Second<<min(s.failures, 10), 10*slowestLook))
		return look, !s.tried
	case way == Probe && (!s.foundAlive || t.brake.on):
		return Look{}, false
	}
	// The longer a machine has been silent, the less likely is news in the next second.
	gap := min(s.last.Sub(silentSince)/10, slowestLook)
	switch {
	case t.brake.on:
		gap = slowestLook
	case way == Probe && s.misses > 0 && !s.spansSlack:
		gap = 0
	case way == Ask && s.misses > 0 && !s.spansSlack && s.failures == 0:
		gap = slack
	case way == Ask:
		gap = max(gap, slack)
	default:
		gap = max(gap, slack/ProbesPerSlack)
	}
	look.At = s.last.Add(gap)
	return look, true
}

// SetFinding takes in a look that began and ended at these times. It returns true if the probes
// have now gone unanswered for the slack, which is a verdict once [Tracker.Corroborate] is called.
func (t *Tracker) SetFinding(look Look, found Finding, began, now time.Time, slack time.Duration) (needsCorroborating bool) {
	t.observe(look, began, now, func(s *series) {
		switch found {
		case Alive:
			*s = series{tried: true, foundAlive: true}
		case Failed:
			s.failures++
		case Missed:
			s.tried, s.failures = true, 0
			if look.Overdue {
				s.miss(look.Way, began, now, slack)
			}
		}
		if look.Overdue || found == Failed {
			s.last = now
		}
		needsCorroborating = look.Way == Probe && s.spansSlack && !s.conclusive
	})
	return needsCorroborating
}

func (s *series) miss(way Way, began, ended time.Time, slack time.Duration) {
	s.misses++
	if way == Ask {
		if s.misses == 1 {
			s.firstMiss = ended
		}
		s.spansSlack = began.Sub(s.firstMiss) >= slack
		s.conclusive = s.spansSlack && s.foundAlive
		return
	}
	// A probe is unanswered from the moment that it is sent.
	if s.misses == 1 {
		s.firstMiss = began
	}
	s.spansSlack = s.misses >= ProbesPerSlack && ended.Sub(s.firstMiss) >= slack
}

// Corroborate says that a live read agrees with the unanswered probes, and that the fault is not ours.
func (t *Tracker) Corroborate(look Look, began, now time.Time) {
	t.observe(look, began, now, func(s *series) { s.conclusive = s.spansSlack })
}

// observe drops a look that a renewal or a reboot has overtaken.
func (t *Tracker) observe(look Look, began, now time.Time, change func(*series)) {
	if t.find(look.NodeName).looks[look.NodeID] != look.of || look.Overdue && !began.After(look.of.startedAt) {
		return
	}
	t.update(look.NodeName, now, func(*node) {
		before := t.withLooks(evidence{}, look.of)
		// The look may be of an earlier machine, whose verdict is not in the summary.
		if change(look.of.in(look.Way)); t.withLooks(evidence{}, look.of) != before {
			t.changed = append(t.changed, look.NodeName)
		}
	})
}

// Last returns the machine that has the name, or that last had it, under the last node ID that it gave.
func (t *Tracker) Last(name string) mooring.Machine {
	s := &t.find(name).signs
	return mooring.Machine{NodeName: name, NodeID: s.NodeID, ProviderID: s.ProviderID}
}

// Uncovered reports whether a way can say nothing early about the machine that has the name.
// It is false while the first look is still to come.
func (t *Tracker) Uncovered(name string, way Way) bool {
	n := t.find(name)
	if !n.exists || way == Probe && n.signs.address == "" {
		return n.exists
	}
	l := n.looks[n.signs.NodeID]
	return l != nil && !l.in(way).foundAlive && (l.in(way).tried || l.in(way).failures > 0)
}
