package machine

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
)

// The kubelet's default, for a Lease that does not say.
const defaultLeaseDuration = 40 * time.Second

// lease is the history of a node's Lease. The renewTime is on the node's clock, so it is
// only tested for equality. Every span is counted on ours, from when we first saw that value.
type lease struct {
	renewTime time.Time // zero if no Lease has been seen
	duration  time.Duration
	changedAt time.Time
	// renewed is true once the value has been seen to change.
	renewed         bool
	overdue, runOut bool
}

func (l *lease) missing() bool { return l.renewTime.IsZero() }

func (l *lease) span() time.Duration {
	if l.duration <= 0 {
		return defaultLeaseDuration
	}
	return l.duration
}

// dueAt is when the next renewal is expected: a kubelet renews every quarter of the duration.
func (l *lease) dueAt() time.Time { return l.changedAt.Add(l.span() / 4) }

// overdueAt leaves room for a kubelet's jitter of 4%, and for its request.
func (l *lease) overdueAt() time.Time {
	return l.dueAt().Add(l.span()/4*5/100 + 300*time.Millisecond)
}

func (l *lease) runOutAt() time.Time { return l.changedAt.Add(l.span()) }

// next is when the history changes unless a renewal comes, or zero.
func (l *lease) next() time.Time {
	switch {
	case l.missing() || l.runOut:
		return time.Time{}
	case l.overdue:
		return l.runOutAt()
	default:
		return l.overdueAt()
	}
}

func (l *lease) age(now time.Time) {
	if !l.missing() {
		l.overdue, l.runOut = !now.Before(l.overdueAt()), !now.Before(l.runOutAt())
	}
}

// SetLease takes in a node's Lease, from a watch or from a live read. A Lease is never removed:
// it is deleted with its Node, and may go first, which must not look like a silent kubelet.
func (t *Tracker) SetLease(object *coordinationv1.Lease, now time.Time) {
	t.setLease(object, now, now)
}

// SeedLease is SetLease for a reader with no history. The first value that it sees is
// taken to be as old as it says, and any change after that is a renewal.
func (t *Tracker) SeedLease(object *coordinationv1.Lease, now time.Time) {
	since := now
	if stated := object.Spec.RenewTime; stated != nil && t.node(object.Name, now).lease.missing() && stated.Time.Before(now) {
		since = stated.Time
	}
	t.setLease(object, since, now)
}

func (t *Tracker) setLease(object *coordinationv1.Lease, since, now time.Time) {
	if object.Spec.RenewTime.IsZero() {
		return
	}
	t.update(object.Name, now, func(n *node) {
		n.lease.duration = time.Duration(ptr.Deref(object.Spec.LeaseDurationSeconds, 0)) * time.Second
		if renewTime := object.Spec.RenewTime.Time; !renewTime.Equal(n.lease.renewTime) {
			if n.lease.overdue {
				n.heardFrom(now)
			}
			n.lease = lease{renewTime: renewTime, duration: n.lease.duration, changedAt: since, renewed: !n.lease.missing()}
		}
	})
}

// Renewal is the last renewal of a Lease. It is zero if there is no Lease.
type Renewal struct {
	// Stated is the renewTime, on the node's clock. Seen is when that was first seen, on ours.
	Stated, Seen time.Time
}

// Renewal returns the last renewal of a node's Lease.
func (t *Tracker) Renewal(name string) Renewal {
	l := &t.find(name).lease
	return Renewal{Stated: l.renewTime, Seen: l.changedAt}
}
