package machine

import (
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Publish returns the node's verdict as an annotation, or "" unless it rests on a look at the machine.
func (t *Tracker) Publish(name string) string {
	n := t.find(name)
	if !n.summary.verdict.Early && n.summary.verdict.Proof != mooring.ProofMachineOff {
		return ""
	}
	return record.Format(record.Verdict{Version: record.NoteVersion, State: string(n.summary.verdict.State), Renewal: n.lease.renewTime.UTC()})
}

// Adopt takes over a verdict that the leader has published, unless the Lease has been renewed since.
// It is for display alone: whoever may edit a Node can write the annotation.
func (t *Tracker) Adopt(name, annotation string, now time.Time) {
	published := record.Parse[record.Verdict](annotation)
	if published.Version != record.NoteVersion || !published.Renewal.Equal(t.find(name).lease.renewTime) {
		return
	}
	t.update(name, now, func(n *node) {
		l := n.examined(n.signs.NodeID)
		if n.lease.changedAt = alarm.Sooner(n.lease.changedAt, now.Add(-n.lease.span()/2)); published.State == string(mooring.Down) {
			l.asked.misses, l.asked.conclusive = 1, true
		} else {
			l.probed.conclusive = true
		}
	})
}
