package check

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/reconciler"
)

// firstMinute ends just after the timers that a new Controller starts for a Node that is gone.
const firstMinute = plan.VanishedGrace + time.Second

// outcome is what a Controller would do about some attachments.
type outcome struct {
	result          Result
	message, remedy string
}

var untouched = outcome{Pass, "would stay in place, with no call to the driver", ""}

func (c *checker) checkRecords() {
	groups := map[outcome][]string{}
	for _, handle := range c.caches.Handles() {
		for _, step := range c.caches.Foresee(handle, firstMinute) {
			if a := c.caches.Actual.Attachment(step.Placement); a != nil || step.Action != reconciler.None || step.Wait.Reason != "" {
				o := c.outcomeOf(step)
				groups[o] = append(groups[o], "pv/"+cmp.Or(c.caches.PersistentVolume(handle), handle)+" on node/"+step.Node)
			}
		}
	}
	if len(groups) == 0 {
		c.pass("records", "the driver has no VolumeAttachments")
	}
	for _, o := range slices.SortedFunc(maps.Keys(groups), func(a, b outcome) int {
		return cmp.Or(cmp.Compare(a.result, b.result), cmp.Compare(a.message, b.message))
	}) {
		objects := groups[o]
		message := page.Count(len(objects), "attachment") + " " + o.message
		if o == untouched {
			objects = nil
		}
		c.note("records", o.result, message, o.remedy, objects...)
	}
}

func (c *checker) outcomeOf(step reconciler.Step) outcome {
	const look = "If you do not expect that, run mooring explain on each before the swap."
	held := c.caches.Actual.Attachment(step.Placement).Holder().Mountable()
	switch {
	case step.Action == reconciler.Detach && step.Attachment.Force:
		return outcome{Warning, "would be detached by force in the first minute, on the ground " + string(step.Attachment.Proof), look}
	case step.Action == reconciler.Detach:
		return outcome{Warning, "would be detached, being neither wanted nor mounted", look}
	case step.Action == reconciler.Discard:
		return outcome{Warning, "would be deleted, being requests that no pod needs", look}
	case step.Action == reconciler.Attach && held:
		return outcome{Warning, "would be attached again, being unconfirmed or older than their Node", look}
	case step.Action == reconciler.Attach:
		return outcome{Pass, "would be made, for pods that wait", ""}
	case step.Action == reconciler.Replace:
		return outcome{Warning, "would be recorded anew with no detach, being deleted while pods want them", look}
	case step.Wait.Reason != "":
		return outcome{Warning, "would wait as " + string(step.Wait.Reason), step.Wait.Remedy}
	default:
		return untouched
	}
}
