package reconciler

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/eventsink"
	"github.com/k8s-mooring/mooring/internal/keys"
	"github.com/k8s-mooring/mooring/internal/patch"
)

// announceAfter keeps the waits of an ordinary move from costing writes.
const announceAfter = 5 * time.Second

// annotate is the Controller's own action: it writes a wait on the VolumeAttachment, or removes it.
const annotate Action = "Annotate"

// All but worker.annotate run with the lock held.

func (c *Controller) setWait(p mooring.Placement, wait Wait, now time.Time) *progress {
	t := c.track(p)
	wait.Since = t.wait.Since
	if wait.Reason != t.wait.Reason {
		wait.Since = now
		// A wait outlasts a restart.
		if stored, ok := c.storedWait(p); ok && stored.Reason == wait.Reason && !stored.Since.IsZero() && stored.Since.Before(now) {
			wait.Since = stored.Since
		}
	}
	t.wait = wait
	return t
}

func (c *Controller) storedWait(p mooring.Placement) (Wait, bool) {
	if a := c.actual.Attachment(p); a != nil && a.Main != nil {
		return parseWait(a.Main.Wait)
	}
	return Wait{}, false
}

// cause follows a wait for another node to what that node waits for.
func (c *Controller) cause(p mooring.Placement) Wait {
	t := c.tracked[p]
	if t == nil {
		return Wait{}
	}
	if t.wait.Reason == ReasonHeldElsewhere {
		if other := c.tracked[mooring.Placement{Handle: p.Handle, Node: t.wait.Node}]; other != nil && other.wait.Reason != "" {
			return other.wait
		}
	}
	return t.wait
}

// annotationDue never writes to a request that was refused, so that nothing can loop with its creator.
func (c *Controller) annotationDue(p mooring.Placement, now time.Time) bool {
	a, t := c.actual.Attachment(p), c.tracked[p]
	if a == nil || !a.Main.Claimed() {
		return false
	}
	if t != nil && now.Before(t.annotateAt) {
		c.timers.AddAfter(p, t.annotateAt.Sub(now))
		return false
	}
	if t == nil || t.wait.Reason == "" {
		return a.Main.Wait != ""
	}
	stored, _ := parseWait(a.Main.Wait)
	return now.Sub(t.wait.Since) >= announceAfter && !stored.says(t.wait)
}

func (w *worker) annotate() error {
	var value string
	w.mu.Lock()
	if t := w.tracked[w.step.Placement]; t != nil && t.wait.Reason != "" {
		value = t.wait.annotation()
	}
	w.mu.Unlock()
	if !w.record.Claimed() {
		return nil
	}
	if err := w.patchRecord(w.record, patch.Metadata{Annotations: map[string]*string{keys.Wait: orNil(value)}}); err != nil {
		return err
	}
	if w.record.Wait != value {
		return errNoProgress
	}
	return nil
}

// announce records an Event when a wait has lasted, and again when it changes.
func (c *Controller) announce(p mooring.Placement, now time.Time) {
	t := c.tracked[p]
	if t == nil || t.wait.Reason == "" {
		return
	}
	if left := announceAfter - now.Sub(t.wait.Since); left > 0 {
		c.timers.AddAfter(p, left)
		return
	}
	cause := c.cause(p)
	if t.told.says(cause) {
		return
	}
	t.told = cause
	c.logger.V(1).Info("Waiting", "volume", p.Handle, "node", p.Node, "reason", cause.Reason, "message", cause.Message)
	own := cause == t.wait
	switch {
	// Each failed attach has had its Event, from us or from the stock controller.
	case own && (cause.Reason == ReasonAttachFailed || cause.Reason == ReasonNodeFull):
	// These matter only to a pod on another node, which is told on its own account.
	case own && (cause.Reason == ReasonMounted || cause.Reason == ReasonStillWanted):
	// The stock controller reports this conflict itself.
	case cause.Reason == ReasonStillWanted && c.config.Mode == Sidecar:
	case c.tellPods(p, true, string(cause.Reason), cause.Message+". "+cause.Remedy):
	default:
		if a := c.actual.Attachment(p); a != nil && a.Main.Claimed() {
			c.tell(eventsink.Event{
				About: eventsink.VolumeAttachment(a.Main.Name, a.Main.UID), Warning: true,
				Reason: string(cause.Reason), Action: string(Detach), Note: cause.Message + ". " + cause.Remedy,
			})
		}
	}
}

// tellPods reports whether there was a pod to tell.
func (c *Controller) tellPods(p mooring.Placement, warning bool, reason, note string) (told bool) {
	for pod := range c.desired.Wants(p) {
		c.tell(eventsink.Event{
			About: eventsink.Pod(pod.Namespace, pod.Name, pod.UID), Warning: warning, Reason: reason, Action: string(Attach), Note: note,
		})
		told = true
	}
	return told
}
