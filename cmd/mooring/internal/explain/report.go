// Package explain is `mooring explain`. It says where an object's volumes are,
// what they wait for, and what will become of its pods on a node that is not Live.
package explain

import (
	"fmt"
	"strings"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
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
	// Nodes are those of the subject and its volumes that are not Live.
	Nodes []LostNode `json:"nodes,omitempty"`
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
	// Fencing is zero if it is not known.
	Fencing survey.Fencing `json:"fencing,omitzero"`
	// Next is the command that ends a wait on a lost machine.
	Next string `json:"next,omitempty"`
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
	var p page.Page
	if len(r.Volumes) == 0 {
		p.Line(0, fmt.Sprintf("%s/%s has no persistent volumes", r.Kind, r.Name))
	}
	for _, v := range r.Volumes {
		v.write(&p, now)
	}
	for _, n := range r.Nodes {
		n.write(&p)
	}
	return p.String()
}

func (v Volume) write(p *page.Page, now time.Time) {
	p.Line(0, v.title())
	if v.Note != "" {
		p.Line(1, v.Note)
	} else if len(v.Nodes) == 0 {
		p.Line(1, "not attached, and no pod wants it")
	}
	for _, e := range v.Nodes {
		state := "node " + e.Node + ": " + phaseWords[e.Phase]
		if len(e.Pods) > 0 {
			state += ", for pod " + text.List(e.Pods, 3)
		}
		if e.Wait.Reason != "" {
			state += ", waiting (" + string(e.Wait.Reason) + ")"
		}
		if e.State != mooring.Live {
			state += "; the machine is " + string(e.State)
		}
		p.Line(1, state)
	}
	if v.Fencing.Source != "" {
		p.Line(1, v.Fencing.String())
	}
	told := map[reconciler.Wait]bool{}
	for _, e := range v.Nodes {
		if w := e.Wait; w.Reason != "" && !told[w] {
			told[w] = true
			p.Line(1, string(w.Reason)+": "+w.Message)
			if !w.Since.IsZero() {
				p.Line(2, "since: "+w.Since.UTC().Format(time.RFC3339)+" ("+page.Age(w.Since, now)+" ago)")
			}
			if name := v.attachmentOn(w.Node); name != "" {
				p.Line(2, "VolumeAttachment: "+name)
			}
			p.Line(2, "remedy: "+w.Remedy)
		}
	}
	if v.Next != "" {
		p.Line(1, "next, "+v.Next)
	}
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
