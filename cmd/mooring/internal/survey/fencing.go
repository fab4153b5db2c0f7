package survey

import (
	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Fencing says whether a detach cuts a running machine off from a volume, and who says so.
type Fencing struct {
	Fences bool `json:"fences"`
	// Source is "StorageClass/NAME", "CSIDriver/NAME", [FromBackend] or [FromRecord].
	Source string `json:"source"`
	// Problem is why the source could not be read, which counts as no.
	Problem string `json:"problem,omitempty"`
}

// The sources that are not objects.
const (
	// FromBackend is --detach-fences, or the answer of an embedded backend.
	FromBackend = "backend"
	// FromRecord is the answer saved on the VolumeAttachment, where its own source is gone or may not be read.
	FromRecord = "record"
)

// Fencing returns the answer for a step's volume. It is zero if only the sidecar knows, and has yet to record it.
func (d *Driver) Fencing(step reconciler.Step) Fencing {
	f, holder := step.Fencing, d.Actual.Attachment(step.Placement).Holder()
	recorded, described := holder != nil && holder.Intact, false
	for range d.Desired.Volumes(step.Handle) {
		described = true
	}
	switch {
	case recorded && (d.blind && holder.Saved.ByClass || !described && holder.Inline == nil):
		return Fencing{Fences: holder.Saved.Fences, Source: FromRecord}
	case d.blind && !recorded:
		return Fencing{}
	case f.Kind != "":
		return Fencing{Fences: f.Fences, Source: f.Kind + "/" + f.Name, Problem: f.Problem}
	case recorded || described && d.Policy.DetachFences != nil:
		return Fencing{Fences: f.Fences, Source: FromBackend}
	default:
		return Fencing{}
	}
}

// String returns the answer and its source as a clause.
func (f Fencing) String() string {
	answer := "a detach does not fence"
	if f.Fences {
		answer = "a detach fences"
	}
	switch {
	case f.Problem != "":
		return answer + ", since " + f.Source + " " + f.Problem
	case f.Source == FromBackend:
		return answer + ", by the backend's answer (--detach-fences)"
	case f.Source == FromRecord:
		return answer + ", as saved on the VolumeAttachment"
	default:
		return answer + ", by the annotation " + mooring.AnnotationDetachFences + " on " + f.Source
	}
}

// FencingOf returns the answer for a volume, which need not be attached. The Policy must have DetachFences.
func (d *Driver) FencingOf(v *desiredstate.Volume) Fencing {
	if f := d.Desired.Fencing(v, false); f.Kind != "" {
		return Fencing{Fences: f.Fences, Source: f.Kind + "/" + f.Name, Problem: f.Problem}
	}
	return Fencing{Fences: d.Policy.DetachFences(v.Volume), Source: FromBackend}
}

// SeesClasses is false if this user may not read StorageClasses, whose annotations are then not known.
func (d *Driver) SeesClasses() bool { return !d.blind }
