// Package check is `mooring check`: whether a driver is ready for Mooring, or for a return to external-attacher.
package check

import (
	"context"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Request says what to check.
type Request struct {
	Driver   string
	Rollback bool
	// Attacher names the Deployment or StatefulSet that has the attacher, and Account the one that will run Mooring. Both are found if zero.
	Attacher, Account types.NamespacedName
	// Flags will be added to the attacher's.
	Flags []string
	// Parse reads a sidecar's command line, for a pod in this namespace.
	Parse func(args []string, namespace string) (Settings, error)
}

// Settings is what a sidecar's command line means.
type Settings struct {
	Policy                                  reconciler.Policy
	Failover, EarlyDetection, Elects, Lists bool
	QPS                                     float64
	Workers                                 int
	Rights                                  []authorizationv1.ResourceAttributes
}

// Result is how one check came out.
type Result string

// The results.
const (
	Pass    Result = "pass"
	Warning Result = "warning"
	Failure Result = "failure"
)

// Finding is one line of the report.
type Finding struct {
	// Check is a short, stable name.
	Check   string `json:"check"`
	Result  Result `json:"result"`
	Message string `json:"message"`
	// Objects are those that it is about.
	Objects []string `json:"objects,omitempty"`
	Remedy  string   `json:"remedy,omitempty"`
}

// Report is the answer. Its JSON form is documented.
type Report struct {
	Driver   string    `json:"driver"`
	Findings []Finding `json:"findings"`
}

// Count returns how many findings have a result.
func (r Report) Count(result Result) (n int) {
	for _, f := range r.Findings {
		if f.Result == result {
			n++
		}
	}
	return n
}

type checker struct {
	Request
	ctx     context.Context
	client  kubernetes.Interface
	survey  *survey.Survey
	caches  *survey.Driver
	leaders []survey.Leader
	// attacher is nil if none was found.
	attacher *attacher
	settings Settings
	report   Report
}

// Run only reads. Its error is one that keeps it from checking at all.
func Run(ctx context.Context, client kubernetes.Interface, request Request) (Report, error) {
	c := &checker{Request: request, ctx: ctx, client: client, report: Report{Driver: request.Driver}}
	if err := c.read(); err != nil {
		return Report{}, err
	}
	if !c.checkDriver() {
		return c.report, nil
	}
	if err := c.findAttacher(); err != nil {
		return Report{}, err
	}
	if c.checkFlags(); request.Rollback {
		c.checkRollback()
		return c.report, nil
	}
	for _, check := range []func(){
		c.checkVersion, c.checkNodeIDs, c.checkRights, c.checkMode, c.checkLease, c.checkPace, c.checkRecords, c.checkFencing, c.checkKnown,
	} {
		check()
	}
	return c.report, nil
}

func (c *checker) read() (err error) {
	if c.survey, err = survey.Begin(c.ctx, c.client); err != nil {
		return err
	}
	if err = c.survey.AddEverything(c.ctx); err != nil {
		return err
	}
	if c.caches, err = c.survey.Driver(c.ctx, c.Driver); err != nil {
		return err
	}
	c.leaders, err = c.survey.Leaders(c.ctx, c.Driver)
	return err
}

func (c *checker) pass(check, message string) { c.note(check, Pass, message, "") }

func (c *checker) note(check string, result Result, message, remedy string, objects ...string) {
	c.report.Findings = append(c.report.Findings, Finding{check, result, message, slices.Compact(slices.Sorted(slices.Values(objects))), remedy})
}

// unchecked keeps one request that fails from hiding the rest of the report.
func (c *checker) unchecked(check string, err error) {
	remedy := "Try again."
	if apierrors.IsForbidden(err) {
		remedy = "Grant this user the role mooring-check from deploy/operator."
	}
	c.note(check, Warning, "not checked: "+err.Error(), remedy)
}

// objectsShown is for a warning. A failure names every object in the way.
const objectsShown = 5

var marks = map[Result]string{Pass: "ok    ", Warning: "warn  ", Failure: "FAIL  "}

// Text renders the report for a terminal.
func (r Report) Text() string {
	const under = 3
	var p page.Page
	for _, f := range r.Findings {
		p.Line(0, marks[f.Result]+f.Check+": "+f.Message)
		shown := f.Objects
		if f.Result != Failure {
			shown = shown[:min(len(shown), objectsShown)]
		}
		for _, object := range shown {
			p.Line(under, "- "+object)
		}
		if more := len(f.Objects) - len(shown); more > 0 {
			p.Line(under, "- and "+page.Count(more, "other")+", which -o yaml shows")
		}
		if f.Remedy != "" {
			p.Line(under, f.Remedy)
		}
	}
	p.Gap()
	p.Line(0, r.Driver+": "+page.Count(r.Count(Failure), "failure")+", "+page.Count(r.Count(Warning), "warning"))
	return p.String()
}
