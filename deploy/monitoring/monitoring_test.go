package monitoring_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/k8s-mooring/mooring/metrics"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func matches(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

// exported has the labels of each metric.
func exported() map[string][]string {
	descriptions := make(chan *prometheus.Desc, 100)
	metrics.New("d").Describe(descriptions)
	close(descriptions)
	labels := map[string][]string{}
	for d := range descriptions {
		labels[matches(`fqName: "(\w+)"`, d.String())[0]] = append(strings.Split(matches(`variableLabels: \{(.*?)\}`, d.String())[0], ","), "driver", "le")
	}
	return labels
}

func TestEveryQueryUsesRealMetricsAndLabels(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	queries, known, used := matches(`expr: (.*)`, read(t, "alerts.yaml")), exported(), map[string]bool{}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets[0].Expr)
	}
	for _, query := range queries {
		labels := append(matches(`(\w+)(?:=|!=|!~)~?"`, query), strings.Split(strings.Join(matches(`by \((.*?)\)`, query), ", "), ", ")...)
		for _, name := range matches(`(mooring_\w+?)(?:_bucket|_count)?\b`, query) {
			if used[name] = true; known[name] == nil || slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(known[name], label) }) {
				t.Errorf("%s: %s has the labels %q", query, name, known[name])
			}
		}
	}
	for name := range known {
		if !used[name] || !strings.Contains(read(t, "../../docs/monitoring.md"), "`"+name+"`") {
			t.Errorf("%s is in no query, or not in the docs", name)
		}
	}
}

func TestEveryAlertLinksToItsRemedy(t *testing.T) {
	rules, page := read(t, "alerts.yaml"), read(t, "../../docs/monitoring.md")
	for _, alert := range matches(`alert: (\w+)`, rules) {
		if !strings.Contains(rules, "docs/monitoring.md#"+strings.ToLower(alert)+"\n") || !strings.Contains(page, "### "+alert+"\n") {
			t.Errorf("%s has no remedy", alert)
		}
	}
}
