package survey

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/reconciler"
)

// A record needs a few writes at most before its real step: to be adopted, and then to be unconfirmed.
const maxUpkeep = 3

// Foresee returns the steps that a Controller would take after a while, if nothing else changed. Its
// bookkeeping comes first and would hide them, so Foresee plays that out, which changes d.Actual.
func (d *Driver) Foresee(handle string, after time.Duration) (steps []reconciler.Step) {
	for range maxUpkeep {
		steps = reconciler.Decide(d.Desired, d.Actual, d.Policy, handle, d.survey.Now.Add(after))
		if !slices.ContainsFunc(steps, func(s reconciler.Step) bool { return s.Action == reconciler.Record }) {
			break
		}
		for _, step := range steps {
			if step.Action == reconciler.Record {
				d.store(step)
			}
		}
	}
	return steps
}

func (d *Driver) store(step reconciler.Step) {
	va := step.VolumeAttachment()
	va.Status.Attached, va.CreationTimestamp = step.Attached, metav1.NewTime(d.survey.Now)
	if r := d.Actual.Record(va.Name); r != nil {
		va.UID, va.CreationTimestamp = r.UID, metav1.NewTime(r.Created)
		if va.Finalizers = append(va.Finalizers, r.OtherFinalizers...); r.Deleting {
			va.DeletionTimestamp = &va.CreationTimestamp
		}
		if !step.ClearOverride {
			va.Annotations[mooring.AnnotationOverride] = r.Override
		}
	}
	d.Actual.SetVolumeAttachment(va, d.survey.Now)
}
