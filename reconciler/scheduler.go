package reconciler

import (
	"slices"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/index"
)

// scheduler chooses which action starts next. It serves a node's actions together, so
// that they share writes to the Node, and that node's detaches first, to free its slots.
type scheduler struct {
	most, mostPerNode int
	// lanes has first tries, then retries.
	lanes     [2]lane
	freedBy   *lane
	queued    map[mooring.Placement]job
	running   map[mooring.Placement]job
	byHandle  index.Index[string, string]
	nodeLoads map[string]int
}

type job struct {
	action Action
	lane   *lane
}

type lane struct {
	most, mostPerNode int
	running           int
	nodes             map[string]*nodeQueue
	// turns has the nodes that have work and may have room.
	turns []string
}

// nodeQueue may hold placements that are no longer queued; they are skipped.
type nodeQueue struct {
	detaches, others []mooring.Placement
	running, served  int
	inTurn           bool
}

func newScheduler(most, mostPerNode int) *scheduler {
	return &scheduler{
		most: most, mostPerNode: mostPerNode,
		lanes: [2]lane{
			{most: most, mostPerNode: mostPerNode, nodes: map[string]*nodeQueue{}},
			{most: max(1, most/2), mostPerNode: max(1, mostPerNode/2), nodes: map[string]*nodeQueue{}},
		},
		queued: map[mooring.Placement]job{}, running: map[mooring.Placement]job{}, nodeLoads: map[string]int{},
	}
}

// want sets a placement's next action, which None withdraws.
func (s *scheduler) want(p mooring.Placement, action Action, retry bool) {
	if action == None {
		delete(s.queued, p)
		return
	}
	l := &s.lanes[0]
	if retry {
		l = &s.lanes[1]
	}
	if s.queued[p] == (job{action, l}) {
		return
	}
	s.queued[p] = job{action, l}
	q := l.nodes[p.Node]
	if q == nil {
		q = &nodeQueue{}
		l.nodes[p.Node] = q
	}
	if action == Detach {
		q.detaches = append(q.detaches, p)
	} else {
		q.others = append(q.others, p)
	}
	l.offerTurn(p.Node)
}

func (q *nodeQueue) size() int { return len(q.detaches) + len(q.others) }

func (q *nodeQueue) pop() (p mooring.Placement) {
	if len(q.detaches) > 0 {
		p, q.detaches = q.detaches[0], q.detaches[1:]
	} else {
		p, q.others = q.others[0], q.others[1:]
	}
	return p
}

// offerTurn lines a node up if it has work, and forgets it if it is idle.
func (l *lane) offerTurn(node string) {
	switch q := l.nodes[node]; {
	case q == nil || q.inTurn:
	case q.size() > 0:
		q.inTurn, q.served, l.turns = true, 0, append(l.turns, node)
	case q.running == 0:
		delete(l.nodes, node)
	}
}

// next marks one action as running, or returns false if none may start.
func (s *scheduler) next(multiNode func(mooring.Placement) bool) (_ mooring.Placement, _ Action, ok bool) {
	// A slot that one lane frees is offered to the other first, so that neither can starve.
	order := []*lane{&s.lanes[0], &s.lanes[1]}
	if s.freedBy == order[0] {
		slices.Reverse(order)
	}
	for _, l := range order {
		for len(l.turns) > 0 && len(s.running) < s.most && l.running < l.most {
			node := l.turns[0]
			q := l.nodes[node]
			full := s.nodeLoads[node] >= s.mostPerNode || q.running >= l.mostPerNode
			if full || q.size() == 0 || q.served >= s.mostPerNode {
				q.inTurn, l.turns = false, l.turns[1:]
				if !full || q.size() == 0 { // a full node gets its next turn from done
					l.offerTurn(node)
				}
				continue
			}
			p := q.pop()
			j := s.queued[p]
			if j.lane != l {
				continue
			}
			delete(s.queued, p)
			// One call at a time per single-node volume. Its end replans all of the volume's placements.
			if s.byHandle.Len(p.Handle) > 0 && !multiNode(p) {
				continue
			}
			s.running[p] = j
			s.byHandle.Add(p.Handle, p.Node)
			s.nodeLoads[node]++
			l.running++
			q.running++
			q.served++
			return p, j.action, true
		}
	}
	return mooring.Placement{}, None, false
}

func (s *scheduler) done(p mooring.Placement) {
	l := s.running[p].lane
	delete(s.running, p)
	s.byHandle.Remove(p.Handle, p.Node)
	if s.nodeLoads[p.Node]--; s.nodeLoads[p.Node] == 0 {
		delete(s.nodeLoads, p.Node)
	}
	s.freedBy = l
	l.running--
	l.nodes[p.Node].running--
	s.lanes[0].offerTurn(p.Node)
	s.lanes[1].offerTurn(p.Node)
}

func (s *scheduler) isRunning(p mooring.Placement) bool { return s.running[p].lane != nil }

func (s *scheduler) attaching(node string) (placements []mooring.Placement) {
	if s.nodeLoads[node] == 0 {
		return nil
	}
	for p, j := range s.running {
		if p.Node == node && j.action == Attach {
			placements = append(placements, p)
		}
	}
	return placements
}

// load returns how many of a node's actions are running, and about how many first tries are queued.
func (s *scheduler) load(node string) (running, queued int) {
	if q := s.lanes[0].nodes[node]; q != nil {
		queued = q.size()
	}
	return s.nodeLoads[node], queued
}

// backlogged reports whether actions are waiting for a free slot.
func (s *scheduler) backlogged() bool { return len(s.running) >= s.most }
