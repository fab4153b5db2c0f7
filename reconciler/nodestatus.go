package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	maxNodeWrites = 32
	// linger is the longest that a write to a Node waits for that node's other actions to join it.
	linger = 100 * time.Millisecond
	// conflictTries is how often one pass goes on after losing to another writer of the Node.
	conflictTries = 5
)

// nodeSync is the goroutine that brings one Node's status into line. It ends when there is nothing to do.
type nodeSync struct {
	dirty bool
	// flushes are the detaches that wait for a live read.
	flushes []chan error
	wake    chan struct{}
	// err is the last failure. While backingOff, a detach fails at once and frees its slot.
	err        error
	backingOff bool
}

// syncNode is called with the lock held.
func (c *Controller) syncNode(name string) *nodeSync {
	s := c.nodeSyncs[name]
	if s == nil {
		s = &nodeSync{wake: make(chan struct{}, 1)}
		c.nodeSyncs[name] = s
		c.workers.Go(func() { c.runNodeSync(name, s) })
	}
	s.dirty = true
	return s
}

// checkNodeStatus is called with the lock held.
func (c *Controller) checkNodeStatus(name string) {
	if _, differs := c.nodeChange(name); differs && c.acting() {
		c.syncNode(name)
	}
	c.checkDeadMounts(name)
}

// checkDeadMounts is called with the lock held.
func (c *Controller) checkDeadMounts(name string) {
	node, now := c.actual.Node(name), c.config.Clock.Now()
	if !node.Exists || !c.acting() {
		return
	}
	value, differs := node.DeadMountAnnotation(now)
	if differs {
		c.syncNode(name)
	}
	if value != "" && now.Before(node.Settled) {
		c.timers.AddAfter(mooring.Placement{Node: name}, node.Settled.Sub(now))
	}
}

// flushNode returns once the Node's status is in line, and the cache has seen a read of it that began after this call.
func (c *Controller) flushNode(ctx context.Context, name string) error {
	flushed := make(chan error, 1)
	c.mu.Lock()
	s := c.syncNode(name)
	if s.backingOff {
		flushed <- s.err
	} else {
		s.flushes = append(s.flushes, flushed)
	}
	c.mu.Unlock()
	pause.Signal(s.wake)
	select {
	case err := <-flushed:
		return err
	case <-ctx.Done():
		return fmt.Errorf("wait for the status of node %s to be written: %w", name, ctx.Err())
	}
}

func (c *Controller) runNodeSync(name string, s *nodeSync) {
	for failures := 0; c.gather(name, s) == nil; {
		c.nodeWrites <- struct{}{}
		c.mu.Lock()
		flushes := s.flushes
		s.flushes, s.dirty = nil, false
		c.mu.Unlock()
		err := c.writeNode(name, len(flushes) > 0)
		<-c.nodeWrites

		c.mu.Lock()
		if s.backingOff = err != nil; s.backingOff {
			flushes, s.flushes = append(flushes, s.flushes...), nil
		}
		for _, flushed := range flushes {
			flushed <- err
		}
		if err != nil || s.err != nil {
			if s.err = err; err == nil {
				c.retryNow(c.actual.On(name))
			} else {
				c.replan(c.actual.On(name))
			}
		}
		if err == nil && !s.dirty {
			delete(c.nodeSyncs, name)
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()
		if err == nil {
			failures = 0
		} else if failures++; c.ctx.Err() == nil {
			c.logger.Error(err, "Cannot write the node's status, will retry", "node", name)
			_ = pause.For(c.ctx, c.config.Clock, pause.Backoff(failures, firstAPIRetry, lastAPIRetry))
		}
	}
}

// gather waits, briefly, while other actions on the node are about to need a write too. A lone one does not wait.
func (c *Controller) gather(name string, s *nodeSync) error {
	clk := c.config.Clock
	for deadline := clk.Now().Add(linger); ; {
		c.mu.Lock()
		s.backingOff = false
		running, queued := c.scheduler.load(name)
		// Detaches that wait here hold their slots, so what is queued may be waiting for them.
		coming := running > len(s.flushes) || queued > 0 && len(s.flushes) == 0
		var left time.Duration
		if coming {
			left = deadline.Sub(clk.Now())
		}
		if r, repairing := c.repairs[name]; repairing && len(s.flushes) == 0 {
			left = max(left, r.next().Sub(clk.Now()))
		}
		c.mu.Unlock()
		if left <= 0 {
			return c.ctx.Err()
		}
		if err := pause.Until(c.ctx, clk, left, s.wake); err != nil {
			return err
		}
	}
}

func (c *Controller) writeNode(name string, mustRead bool) error {
	ctx, cancel := context.WithTimeout(c.ctx, apiBudget)
	defer cancel()
	for range conflictTries {
		c.mu.Lock()
		change, differs := c.nodeChange(name)
		c.mu.Unlock()
		if !differs && !mustRead {
			return nil
		}
		if differs {
			node, err := c.client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}, "status")
			if err == nil {
				c.countRepair(name)
				return c.awaitWrittenNode(ctx, node, change.Metadata.ResourceVersion)
			}
			if !isStale(err) {
				return fmt.Errorf("write the status of node %s: %w", name, err)
			}
		}
		if err := c.refreshNode(ctx, name); err != nil {
			return err
		}
		mustRead = false
	}
	return errors.New("write the status of node " + name + ": others keep changing the Node")
}

func (c *Controller) awaitWrittenNode(ctx context.Context, node *v1.Node, before string) error {
	if node.ResourceVersion == before {
		return fmt.Errorf("write the status of node %s: %w", node.Name, errNoProgress)
	}
	return c.awaitNode(ctx, node)
}

// nodeChange returns the patch that the Node needs. volumesAttached is one atomic list that
// others write too, so the patch keeps their entries and holds only at the cached version.
func (c *Controller) nodeChange(name string) (change patch.Merge, differs bool) {
	w, node := c.world(), c.actual.Node(name)
	if !node.Exists {
		return change, false
	}
	entries := slices.DeleteFunc(slices.Clone(node.VolumesAttached), func(entry v1.AttachedVolume) bool {
		driver, handle, _ := mooring.ParseUniqueName(entry.Name)
		return driver == c.config.Driver && !w.site(mooring.Placement{Handle: handle, Node: name}).advertise()
	})
	kept := len(entries)
	for _, p := range c.actual.On(name) {
		if !node.Advertises(p.Handle) && w.site(p).advertise() {
			entries = append(entries, v1.AttachedVolume{Name: mooring.UniqueName(c.config.Driver, p.Handle)})
		}
	}
	slices.SortFunc(entries[kept:], func(a, b v1.AttachedVolume) int { return cmp.Compare(a.Name, b.Name) })
	change.Metadata.ResourceVersion = node.ResourceVersion
	if differs = kept != len(node.VolumesAttached) || kept != len(entries); differs {
		change.Status.VolumesAttached = &entries
	}
	if value, stale := node.DeadMountAnnotation(w.now); stale {
		change.Metadata.Annotations, differs = map[string]*string{keys.DeadMounts(c.config.Driver): orNil(value)}, true
	}
	return change, differs
}

// orNil makes an empty value remove its annotation.
func orNil(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}
