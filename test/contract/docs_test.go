package contract

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

const root = "../.."

func read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func expectIn(t testing.TB, path, format string, args ...any) {
	t.Helper()
	if text := fmt.Sprintf(format, args...); !strings.Contains(read(t, path), text) {
		t.Errorf("%s does not say %q", path, text)
	}
}

func TestTheDocumentedDefaultsAreTheCodes(t *testing.T) {
	for page, defaults := range map[string]map[string]string{
		"docs/embedding.md": {
			"Mode": string(reconciler.DefaultMode), "CallTimeout": reconciler.DefaultCallTimeout.String(),
			"RetryInitial": reconciler.DefaultRetryInitial.String(), "RetryMax": reconciler.DefaultRetryMax.String(),
			"DriftInterval": reconciler.DefaultDriftInterval.String(),
			"MaxCalls":      fmt.Sprint(reconciler.DefaultMaxCalls), "MaxCallsPerNode": fmt.Sprint(reconciler.DefaultMaxCallsPerNode),
		},
		"docs/draining.md": {
			"Attempts": fmt.Sprint(drain.DefaultAttempts), "AttemptTimeout": drain.DefaultAttemptTimeout.String(),
			"Interval": drain.DefaultInterval.String(), "HeartbeatInterval": drain.DefaultHeartbeatInterval.String(),
		},
	} {
		for field, value := range defaults {
			expectIn(t, page, "| `%s` | `%s` |", field, value)
		}
	}
}

// reasons learns every reason from a Controller's Stats.
type reasons struct {
	reconciler.Metrics
	t *testing.T
}

func (r reasons) Observe(stats func() reconciler.Stats) {
	if len(stats().Waits) == 0 {
		r.t.Error("there are no reasons")
	}
	for reason := range stats().Waits {
		expectIn(r.t, "docs/stuck-volumes.md", "| `%s` |", reason)
	}
}

func TestEveryReasonHasItsRemedyInTheDocs(t *testing.T) {
	config := reconciler.Config{Driver: fake.Driver, Metrics: reasons{t: t}}
	if _, err := reconciler.New(fake.NewAPI().Connect(fake.Link{}), fake.NewCloud(fake.CloudConfig{}), config); err != nil {
		t.Fatal(err)
	}
}

func TestTheTestThatTheDocsShowIsOneThatRuns(t *testing.T) {
	_, shown, _ := strings.Cut(read(t, "fake/example_test.go"), "docs/testing.md shows.\n")
	expectIn(t, "docs/testing.md", "```go\n%s```", shown)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	top, _ := filepath.Glob(root + "/*.md")
	pages, _ := filepath.Glob(root + "/docs/*.md")
	for _, page := range append(top, pages...) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(read(t, strings.TrimPrefix(page, root)), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

// The node dies just after renewing its Lease, which is the slowest case to notice.
func TestTheTimesForALostNodeAreThoseInTheDocs(t *testing.T) {
	type setup struct {
		fences, seesMachines, failover, marked, nodeDeleted bool
		forceAfter                                          time.Duration
	}
	for row, s := range map[string]setup{
		"Fences, with failover":                             {fences: true, failover: true},
		"Fences, and the cloud deletes the Node":            {fences: true, nodeDeleted: true},
		"Fences":                                            {fences: true},
		"`MarkDown` as the machine dies, with failover":     {marked: true, failover: true},
		"Reports stopped machines, with failover":           {seesMachines: true, failover: true},
		"Cannot fence, with `ForceDetachAfter` six minutes": {forceAfter: 6 * time.Minute},
		"Cannot fence":                                      {},
	} {
		var times []string
		for _, kind := range []fake.WorkloadKind{fake.ReplicaSet, fake.StatefulSet} {
			harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{NonFencing: !s.fences})}, func(h *harness.H) {
				backend := h.Backend()
				if !s.seesMachines {
					backend = harness.Bare(backend)
				}
				if h.StartWith(backend, reconciler.Config{ForceDetachAfter: s.forceAfter}); s.failover {
					h.StartFailover(failover.Config{}, !s.seesMachines)
				}
				h.AddWorkload(kind, "db", "n0", "data")
				time.Sleep(time.Minute + time.Millisecond)
				node, died := h.Node("n0"), time.Now()
				if h.PowerOff("n0"); s.marked {
					h.Must(mooring.MarkDown(h.Ctx(), h, node))
				} else if s.nodeDeleted {
					h.AwaitUnknown("n0")
					h.DeleteNode("n0")
				}
				time.Sleep(time.Hour)
				if attaches := h.Calls(fake.OpAttach); len(attaches) == 1 {
					times = append(times, "never")
				} else {
					times = append(times, fmt.Sprintf("%.0f s", attaches[1].At.Sub(died).Round(time.Second).Seconds()))
				}
			})
		}
		expectIn(t, "docs/lost-nodes.md", "| %s | %s |", row, strings.Join(times, " | "))
	}
}
