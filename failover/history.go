package failover

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/machine"
)

// history is what a node's records have shown of how long its present machine has had the name.
// It is remembered because a detach takes the records away.
type history struct {
	// heldAt is when the oldest record was made for this boot of the machine, under a Node before heldUnder.
	heldAt    time.Time
	heldUnder types.UID
	// displacedAt is when the name was last seen to pass from a machine that a record names to another.
	displacedAt time.Time
}

func (c *Controller) noteHistory(s *cluster.State, name string) {
	present := s.Actual.Machines().Present(name)
	for p := range s.Actual.On(name) {
		holder := s.Actual.Attachment(p).Holder()
		if !holder.Mountable() {
			continue
		}
		switch where := s.Actual.Whereabouts(holder, s.Now); {
		case where.Relation.Displaces():
			c.open(name).displacedAt = where.Verdict.Displaced
		case where.Relation == machine.Same && !where.SameNode:
			h := &c.open(name).history
			if h.heldUnder != present.NodeUID {
				h.heldAt, h.heldUnder = time.Time{}, present.NodeUID
			}
			h.heldAt = alarm.Sooner(h.heldAt, holder.Created)
		}
	}
}

// mayRunElsewhere reports whether the pod has not started since the present machine is known to have had the node's name.
func (r *review) mayRunElsewhere(pod *v1.Pod) bool {
	started, since := r.Desired.LastStart(pod), r.Actual.Node(r.name).Created
	machines := r.Actual.Machines()
	if !r.heldAt.IsZero() && r.heldUnder == cmp.Or(machines.Present(r.name).NodeUID, machines.Former(r.name).NodeUID) {
		since = r.heldAt
	}
	return started.Before(since) || started.Before(r.displacedAt.Truncate(time.Second))
}
