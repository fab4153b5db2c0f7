package reconciler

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

func (c *Controller) countRepair(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, now := c.repairs[name], c.config.Clock.Now()
	if r.isOver(now) {
		r.count = 0
	}
	c.repairs[name] = repairs{count: r.count + 1, last: now}
}
