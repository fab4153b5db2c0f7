package nodestatus

import "time"

// repairs counts the writes to a Node, in quick succession, since its last attach or detach.
// More than a few mean that someone keeps undoing them, so each waits longer than the last.
type repairs struct {
	count int
	last  time.Time
}

const (
	freeRepairs     = 3
	lastRepairDelay = 10 * time.Second
)

func (r repairs) next() time.Time {
	if r.count < freeRepairs {
		return r.last
	}
	return r.last.Add(min(lastRepairDelay, linger<<min(r.count-freeRepairs, 10)))
}

func (r repairs) isOver(now time.Time) bool { return now.Sub(r.last) > 2*lastRepairDelay }

func (r repairs) after(write time.Time) repairs {
	if r.isOver(write) {
		r.count = 0
	}
	return repairs{count: r.count + 1, last: write}
}
