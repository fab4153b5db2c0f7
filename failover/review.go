package failover

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// Nothing in this file does I/O. It all runs with the model's lock held.

// goal is what a node's state calls for.
type goal string

const (
	leaveAlone goal = "leaveAlone"
	// moveFenced is for a machine that may be running, and moveAll for one that is off.
	moveFenced goal = "moveFenced"
	moveAll    goal = "moveAll"
	// deleteGracefully is for a kubelet that can still unmount.
	deleteGracefully goal = "deleteGracefully"
)

func (c *Controller) goalOf(s *cluster.State, name string) goal {
	switch verdict := s.Actual.Machines().Judge(name); {
	case verdict.State == mooring.Down:
		return moveAll
	case verdict.GivenUp():
		return moveFenced
	case verdict.State == mooring.Live && c.config.OnShutdown && s.Actual.Node(name).ShuttingDown:
		return deleteGracefully
	default:
		return leaveAlone
	}
}

// nodeCase is what is remembered of one node.
type nodeCase struct {
	history
	// listed is its pods as they were last read, and outdated is true if they or the machine may have changed since.
	listed   []v1.Pod
	outdated bool
	// readAt is when those reads ended.
	readAt time.Time
	// sent has the deletions that were sent since.
	sent map[types.UID]deletion
	pods map[types.UID]*podCase
}

// deletion is one of the two that a pod on a lost node gets.
type deletion string

const (
	withGrace    deletion = "withGrace"
	withoutGrace deletion = "withoutGrace"
)

// expects reports whether a pod's event is no news: it has been sent a deletion, and is read again before any other.
func (c *nodeCase) expects(pod types.UID) (sent bool) {
	if c != nil {
		_, sent = c.sent[pod]
	}
	return sent
}

func (c *Controller) open(name string) *nodeCase {
	if c.cases[name] == nil {
		c.cases[name] = &nodeCase{outdated: true}
	}
	return c.cases[name]
}

// close keeps only a history that is worth keeping.
func (c *Controller) close(s *cluster.State, name string) {
	known := c.cases[name]
	if known == nil || known.history == (history{}) || !s.Actual.Node(name).Exists {
		delete(c.cases, name)
		return
	}
	*known = nodeCase{history: known.history, outdated: true}
}

// review is one look at a node's case.
type review struct {
	*cluster.State
	*nodeCase
	driver, name string
}

// steps is what a review calls for.
type steps struct {
	// lost is true if the node is, so that it must be tainted before any pod is deleted.
	lost bool
	// deleted pods are to be deleted with a grace period, and removed ones without.
	deleted []candidate
	removed []removal
	// held pods are to be told why they stay.
	held    []candidate
	recheck time.Time
}

// removal is a pod whose volumes the cache shows to be cut off.
type removal struct {
	candidate
	// toRead has the records, by name, for which the cache's word is not enough, each with its version there or "".
	toRead map[string]string
}

func (s steps) needed() bool { return len(s.deleted)+len(s.removed)+len(s.held) > 0 }

// noteHolds keeps the held pods from being told twice.
func (s steps) noteHolds() {
	for _, held := range s.held {
		held.toldHold = held.hold
	}
}

// noteIn comes before the deletions are sent, since their events may overtake their replies.
func (s steps) noteIn(known *nodeCase) {
	if known.sent == nil {
		known.sent = map[types.UID]deletion{}
	}
	for _, pod := range s.deleted {
		known.sent[pod.UID] = withGrace
	}
	for _, pod := range s.removed {
		known.sent[pod.UID] = withoutGrace
	}
}

func (c *Controller) review(s *cluster.State, name string) (next steps) {
	goal := c.goalOf(s, name)
	if goal == leaveAlone {
		return next
	}
	c.noteHistory(s, name) // a worker can get here before the change has been taken from the subscription
	r := &review{State: s, nodeCase: c.open(name), driver: c.model.Policy.Driver, name: name}
	candidates, staying := r.candidates()
	var moving []candidate
	switch goal {
	case deleteGracefully:
		next.deleted = slices.DeleteFunc(candidates, func(c candidate) bool { return c.DeletionTimestamp != nil })
		return next
	case moveAll:
		moving, next.held = r.holdBackOnDown(candidates, staying)
	default:
		moving, next.held = r.holdBack(candidates, staying)
	}
	moving = slices.DeleteFunc(moving, func(c candidate) bool { return r.sent[c.UID] == withoutGrace })
	next.lost = len(moving) > 0
	for _, c := range moving {
		switch grace := ptr.Deref(c.DeletionGracePeriodSeconds, 0); {
		case r.sent[c.UID] == withGrace:
			r.remove(&next, c, staying)
		case c.DeletionTimestamp == nil || grace > shortGrace:
			next.deleted = append(next.deleted, c)
		case grace == 0: // only its own finalizers hold it
		case s.Now.Before(c.deadline) && !pods.Terminated(c.Pod):
			next.recheck = alarm.Sooner(next.recheck, c.deadline)
		default:
			r.remove(&next, c, staying)
		}
	}
	next.held = slices.DeleteFunc(next.held, func(c candidate) bool { return c.hold == c.toldHold })
	return next
}

// remove adds a deleted pod to the steps, if it is cut off or someone must be told why it is not.
func (r *review) remove(next *steps, c candidate, staying map[string]bool) {
	if toRead, cutOff := r.cutOff(&c, staying); cutOff {
		next.removed = append(next.removed, removal{c, toRead})
	} else if c.hold != "" {
		next.held = append(next.held, c)
	}
}

// holder returns the record that says that the volume may be on the node, or nil. While the watch of Nodes
// lags, a forced detach looks like a record that was removed by hand. Its dead mount then shows otherwise.
func (r *review) holder(handle string) *actualstate.Record {
	p := mooring.Placement{Handle: handle, Node: r.name}
	holder := r.Actual.Attachment(p).Holder()
	if holder != nil && holder.Kind == actualstate.Lost && r.Actual.DeadMount(p, r.Now) {
		return nil
	}
	return holder
}

// cutOff reports whether the records show that a pod can reach none of the driver's volumes.
// A record that was never claimed does not count: the stock controller recreates those.
func (r *review) cutOff(c *candidate, staying map[string]bool) (toRead map[string]string, _ bool) {
	toRead = map[string]string{}
	for _, handle := range c.handles {
		p := mooring.Placement{Handle: handle, Node: r.name}
		a, holder := r.Actual.Attachment(p), r.holder(handle)
		switch {
		case holder == nil && a != nil && a.Main != nil && a.Main.Attached:
			return nil, false
		case holder != nil && (!staying[handle] || !r.isOnMachineThatIsOff(c, holder)):
			return nil, false
		// The watch has shown the record go, and the dead mount on the Node, which was just read, keeps any other away.
		case holder == nil && slices.Contains(c.held, handle) && r.Actual.DeadMount(p, r.Now):
		case a == nil || a.Main == nil:
			toRead[mooring.AttachmentName(r.driver, handle, r.name)] = ""
		default:
			toRead[a.Main.Name] = a.Main.ResourceVersion
		}
	}
	return toRead, true
}

// isOnMachineThatIsOff is for a volume that stays on a Down node for another pod.
func (r *review) isOnMachineThatIsOff(c *candidate, holder *actualstate.Record) bool {
	where := r.Actual.Whereabouts(holder, r.Now)
	// The reconciler keeps this record until the driver registers, which it cannot on a machine that is off.
	if where.Relation == machine.Unregistered && where.Verdict.State != mooring.Down {
		c.hold = "Node " + r.name + " is down, but volume " + holder.Handle + " stays for another pod, on what may be an earlier machine of that name. " +
			"Make sure that machine is off too, then delete the pod by force."
	}
	return !where.Relation.Displaces() && where.Verdict.State == mooring.Down
}
