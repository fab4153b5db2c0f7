package plan

import (
	"cmp"
	"time"

	"github.com/k8s-mooring/mooring"
)

// contest is the competition among nodes for a single-node volume. For a multi-node one it is empty.
type contest struct {
	multiNode bool
	winner    *subject
	// holders are the first two nodes that may have the volume: enough to name one besides any node.
	holders [2]*subject
	// awaited is true if a pod could use the volume if the winner let go.
	awaited bool
}

func contestOf(subjects []*subject) (c contest) {
	for _, s := range subjects {
		if s.holder != nil && c.holders[0] == nil {
			c.holders[0] = s
		} else if s.holder != nil && c.holders[1] == nil {
			c.holders[1] = s
		}
		if s.contends() && (c.winner == nil || s.beats(c.winner)) {
			c.winner = s
		}
	}
	for _, s := range subjects {
		c.awaited = c.awaited || s != c.winner && s.awaits()
	}
	return c
}

func (c contest) holderBesides(s *subject) *subject {
	if c.holders[0] != s {
		return c.holders[0]
	}
	return c.holders[1]
}

func (c contest) standing(s *subject) Rivalry {
	switch {
	case c.winner != nil && c.winner != s:
		return Beaten
	case c.awaited:
		return Awaited
	default:
		return Unopposed
	}
}

// contends reports whether the node wants the volume, and has it or could get it.
func (s *subject) contends() bool {
	attachable := s.State == mooring.Live && s.HasNodeID && !s.DeadMount
	return s.wanted() && !s.Relation.Displaces() && (s.mountable() || attachable)
}

// awaits reports whether a pod there could use the volume, were it free.
func (s *subject) awaits() bool { return s.pod != nil && s.holder == nil && s.contends() }

// beats prefers the firmer hold, then a pod that runs, then a pod to a request, then the older wish.
func (s *subject) beats(other *subject) bool {
	return cmp.Or(cmp.Compare(other.rank(), s.rank()), s.wishedAt().Compare(other.wishedAt())) < 0
}

func (s *subject) rank() (rank int) {
	for _, merit := range []bool{s.usable(), s.mountable(), s.holder != nil, s.podRuns, s.pod != nil} {
		if rank *= 2; merit {
			rank++
		}
	}
	return rank
}

func (s *subject) wishedAt() time.Time {
	if s.pod != nil {
		return s.pod.Created
	}
	return s.request.Created
}
