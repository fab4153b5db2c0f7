// Package explain is `mooring explain`. It fills the two caches from a reading of the
// API server, and asks the reconciler's own decision what each volume waits for.
package explain

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/text"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Kind is a kind of object that has volumes.
type Kind string

// The kinds that can be explained.
const (
	Pod              Kind = "pod"
	Claim            Kind = "pvc"
	PersistentVolume Kind = "pv"
	Node             Kind = "node"
)

// Subject is the object that is asked about.
type Subject struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Report is the answer. Its JSON form is documented.
type Report struct {
	Subject
	Volumes []Volume `json:"volumes"`
}

// Volume is one of the subject's volumes.
type Volume struct {
	PersistentVolume string `json:"persistentVolume,omitempty"`
	// Claim is namespace/name.
	Claim  string `json:"claim,omitempty"`
	Driver string `json:"driver,omitempty"`
	Handle string `json:"handle,omitempty"`
	// Note says why there is nothing to attach, such as a claim that is not bound.
	Note  string                   `json:"note,omitempty"`
	Nodes []reconciler.Explanation `json:"nodes"`
}

var phaseWords = map[actualstate.Phase]string{
	"":                    "not attached",
	actualstate.Requested: "requested, not attached",
	actualstate.Uncertain: "attaching, or perhaps attached",
	actualstate.Attached:  "attached",
	actualstate.Detaching: "detaching",
}

// Text renders the report for a terminal.
func (r Report) Text(now time.Time) string {
	var out strings.Builder
	line := func(depth int, s string) { out.WriteString(strings.Repeat("  ", depth) + text.Line(s) + "\n") }
	if len(r.Volumes) == 0 {
		line(0, fmt.Sprintf("%s/%s has no persistent volumes", r.Kind, r.Name))
	}
	for _, v := range r.Volumes {
		line(0, v.title())
		if v.Note != "" {
			line(1, v.Note)
		} else if len(v.Nodes) == 0 {
			line(1, "not attached, and no pod wants it")
		}
		told := map[reconciler.Wait]bool{}
		for _, e := range v.Nodes {
			state := "node " + e.Node + ": " + phaseWords[e.Phase]
			if len(e.Pods) > 0 {
				state += ", for pod " + text.List(e.Pods, 3)
			}
			if e.Wait.Reason != "" {
				state += ", waiting (" + string(e.Wait.Reason) + ")"
			}
			line(1, state)
		}
		for _, e := range v.Nodes {
			if w := e.Wait; w.Reason != "" && !told[w] {
				told[w] = true
				line(1, string(w.Reason)+": "+w.Message)
				if !w.Since.IsZero() {
					line(2, "since: "+w.Since.UTC().Format(time.RFC3339)+" ("+duration.HumanDuration(now.Sub(w.Since))+" ago)")
				}
				if name := v.attachmentOn(w.Node); name != "" {
					line(2, "VolumeAttachment: "+name)
				}
				line(2, "remedy: "+w.Remedy)
			}
		}
	}
	return out.String()
}

func (v Volume) title() string {
	var facts []string
	for _, fact := range [][2]string{{"pv", v.PersistentVolume}, {"claim", v.Claim}, {"driver", v.Driver}, {"handle", v.Handle}} {
		if fact[1] != "" {
			facts = append(facts, fact[0]+" "+fact[1])
		}
	}
	return strings.Join(facts, ", ")
}

func (v Volume) attachmentOn(node string) string {
	for _, e := range v.Nodes {
		if e.Node == node {
			return e.VolumeAttachment
		}
	}
	return ""
}
