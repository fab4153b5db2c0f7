// Package page lays out text for a terminal. Every line and cell may hold outside text.
package page

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/k8s-mooring/mooring/internal/text"
)

// Page is text under construction. The zero value is empty.
type Page struct{ out strings.Builder }

// Line adds one line, indented by depth.
func (p *Page) Line(depth int, s string) {
	p.out.WriteString(strings.Repeat("  ", depth) + text.Line(s) + "\n")
}

// Gap adds an empty line, unless the page is empty.
func (p *Page) Gap() {
	if p.out.Len() > 0 {
		p.out.WriteByte('\n')
	}
}

// Table adds at most limit rows under a header, and counts the rest. It adds nothing if there are none.
func (p *Page) Table(header []string, rows [][]string, limit int) {
	if len(rows) == 0 {
		return
	}
	p.Gap()
	columns := tabwriter.NewWriter(&p.out, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{header}, rows[:min(limit, len(rows))]...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = text.Line(cell)
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // a Builder never fails
	}
	_ = columns.Flush()
	if len(rows) > limit {
		p.Line(0, fmt.Sprintf("and %d more, which -o yaml shows", len(rows)-limit))
	}
}

// String returns the text.
func (p *Page) String() string { return p.out.String() }

// Age is the time since a moment, as kubectl shows it, or a dash if that is zero.
func Age(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, now.Sub(since)))
}

// Count is a number with a noun whose plural ends in s.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
