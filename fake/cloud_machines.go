package fake

import (
	"slices"
	"time"
)

// revivalRace is how long after a silent kubelet speaks again a forced detach may
// still arrive. No controller can close that gap, which is why it needs a fence.
const revivalRace = 2 * time.Second

type machine struct {
	stopped, suspended bool
	disks              map[string]bool
	// silent is true while its kubelet cannot speak for it. heard is when that last ended.
	silent bool
	heard  time.Time
}

// StartMachine creates a machine, or powers on one that is stopped.
func (c *Cloud) StartMachine(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.machines[id] == nil {
		c.machines[id] = &machine{disks: map[string]bool{}}
	}
	if len(c.firstMachines) < 2 && !slices.Contains(c.firstMachines, id) {
		c.firstMachines = append(c.firstMachines, id)
	}
	c.machines[id].stopped, c.machines[id].suspended = false, false
}

// StopMachine powers a machine off. It loses its mounts and keeps its disks.
func (c *Cloud) StopMachine(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[id]; m != nil {
		m.stopped = true
		c.dropMounts(id)
	}
}

// DeleteMachine destroys a machine and frees its disks, without a word to anyone.
// StartMachine then recreates it under the same ID.
func (c *Cloud) DeleteMachine(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[id]; m != nil {
		for handle := range m.disks {
			c.detach(route{handle, id}, true)
		}
		c.dropMounts(id)
		delete(c.machines, id)
	}
}

func (c *Cloud) dropMounts(id string) {
	for _, handle := range slices.Collect(c.mounted.Keys()) {
		c.mounted.Remove(handle, id)
	}
}

func (c *Cloud) isAwake(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[id] != nil && !c.machines[id].stopped && !c.machines[id].suspended
}

func (c *Cloud) setSuspended(id string, suspended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[id]; m != nil {
		m.suspended, m.silent = suspended, m.silent || suspended
	}
}

func (c *Cloud) setSilent(id string, silent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[id]; m != nil && m.silent != silent {
		m.silent, m.heard = silent, time.Now()
	}
}

// mount is false if the device is not there.
func (c *Cloud) mount(r route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[r.machine]; m == nil || m.stopped || !m.disks[r.handle] {
		return false
	}
	if writer := c.otherWriter(r); writer != "" {
		c.violate(TwoWriters, r, "was mounted while "+writer+" can still write to it")
	}
	c.mounted.Add(r.handle, r.machine)
	return true
}

func (c *Cloud) unmount(r route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mounted.Remove(r.handle, r.machine)
}

func (c *Cloud) checkDetach(r route, force bool) {
	m := c.machines[r.machine]
	if m == nil || !m.disks[r.handle] || !slices.Contains(slices.Collect(c.mounted.Values(r.handle)), r.machine) {
		return
	}
	if !m.silent && time.Since(m.heard) > revivalRace {
		c.violate(DetachUnderMount, r, "was detached while its kubelet is in touch and has it mounted")
	} else if !force {
		c.violate(DetachUnderMount, r, "was detached without Force while it is mounted")
	}
}
