package reconciler

import (
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// The feeds call every function in this file with the lock held.

func (c *Controller) setVolume(pv *v1.PersistentVolume) {
	changed := append(c.desired.SetPersistentVolume(pv), c.actual.SetPersistentVolume(pv)...)
	c.noteReleasable(pv)
	c.retryNow(changed)
}

func (c *Controller) deleteVolume(key types.NamespacedName, _ *v1.PersistentVolume) {
	delete(c.releasable, key.Name)
	c.replan(append(c.desired.DeletePersistentVolume(key.Name), c.actual.DeletePersistentVolume(key.Name)...))
}

func (c *Controller) setNode(node *v1.Node) {
	wished := c.desired.SetNode(node)
	changed, machineChanged := c.actual.SetNode(node, c.config.Clock.Now())
	if machineChanged {
		c.liveness.SetNode(node)
	}
	c.nodeChanged(node.Name, append(changed, wished...), machineChanged)
}

func (c *Controller) deleteNode(key types.NamespacedName, final *v1.Node) {
	c.desired.DeleteNode(key.Name)
	c.liveness.DeleteNode(key.Name)
	c.nodeChanged(key.Name, c.actual.DeleteNode(key.Name, final, c.config.Clock.Now()), true)
}

func (c *Controller) setCSINode(node *storagev1.CSINode) {
	changed, machineChanged := c.actual.SetCSINode(node)
	if !machineChanged { // its volume limit may have risen
		c.slotFreed(node.Name)
	}
	c.nodeChanged(node.Name, changed, machineChanged)
}

func (c *Controller) deleteCSINode(key types.NamespacedName, _ *storagev1.CSINode) {
	changed, machineChanged := c.actual.DeleteCSINode(key.Name)
	c.nodeChanged(key.Name, changed, machineChanged)
}

func (c *Controller) nodeChanged(node string, changed []mooring.Placement, machineChanged bool) {
	c.wake(mooring.Placement{Node: node})
	if !c.acting() {
		return
	}
	if machineChanged {
		c.retryNow(c.withUnrecorded(node, changed))
	} else {
		c.replan(changed)
	}
	c.checkDeadMounts(node)
}

// withUnrecorded adds the placements that pods use on a node and that have no record.
func (c *Controller) withUnrecorded(node string, placements []mooring.Placement) []mooring.Placement {
	for _, p := range c.desired.On(node) {
		if c.actual.Attachment(p) == nil {
			placements = append(placements, p)
		}
	}
	return placements
}

func (c *Controller) replanNode(node string) { c.replan(c.withUnrecorded(node, c.actual.On(node))) }

func (c *Controller) setRecord(va *storagev1.VolumeAttachment) {
	before := c.actual.Record(va.Name)
	c.recordChanged(before, c.actual.SetVolumeAttachment(va), c.actual.Record(va.Name))
}

func (c *Controller) deleteRecord(key types.NamespacedName, _ *storagev1.VolumeAttachment) {
	before := c.actual.Record(key.Name)
	c.recordChanged(before, c.actual.DeleteVolumeAttachment(key.Name), nil)
	if before != nil {
		c.releaseSoon(before.PersistentVolume)
	}
}

// recordChanged leaves deciding to advanceRecords. In the middle of a relist, a
// record that has yet to be delivered would look absent.
func (c *Controller) recordChanged(before *actualstate.Record, changed []mooring.Placement, after *actualstate.Record) {
	phase := after.Phase()
	inMotion := phase == actualstate.Uncertain || phase == actualstate.Detaching
	switch {
	case inMotion && after.Kind == actualstate.Main && (phase != before.Phase() || before.UID != after.UID):
		c.quietUntil[after.Placement] = c.config.Clock.Now().Add(headStart)
	// Another leader removed it. If its view differs from ours, the two must not take turns at full speed.
	case after == nil && before.Claimed() && c.acting() && !c.scheduler.isRunning(before.Placement):
		c.quietUntil[before.Placement] = c.config.Clock.Now().Add(headStart)
	case !inMotion && before != nil && before.Kind == actualstate.Main:
		delete(c.quietUntil, before.Placement)
	}
	if !c.acting() {
		return
	}
	c.changedRecords = append(c.changedRecords, changed...)
	// Its volumesAttached entry is under a handle that the record could not name.
	if before != nil && before.Kind == actualstate.Unidentified {
		c.timers.Add(mooring.Placement{Node: before.Node})
	}
	if after != nil && before != nil && before.Override != after.Override {
		c.forgive(after.Placement)
	}
}

func (c *Controller) advanceRecords(version string, listed bool) {
	c.recordVersion = version
	if !c.acting() {
		return
	}
	if listed {
		for p := range c.awaiting.Keys() {
			c.wake(p)
		}
	}
	for _, p := range c.changedRecords {
		c.wake(p)
	}
	changed := c.changedRecords
	c.changedRecords = nil
	c.replan(changed)
}

func (c *Controller) wake(p mooring.Placement) {
	for waiter := range c.awaiting.Values(p) {
		pause.Signal(waiter)
	}
}

// retryNow replans after a change that could make a failing call work, or a machine's state differ.
func (c *Controller) retryNow(placements []mooring.Placement) {
	for _, p := range placements {
		c.forgive(p)
	}
	c.replan(placements)
}

func (c *Controller) forgive(p mooring.Placement) {
	if c.acting() && c.scheduler.isRunning(p) {
		c.track(p).forgiven = true
	}
	if t := c.tracked[p]; t != nil {
		t.asked = false
		if !t.delayAsked {
			t.retryAt = time.Time{}
		}
	}
}
