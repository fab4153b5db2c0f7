// Chart draws Mooring's leads over the stock stack, from benchmark results on standard input.
package main

import (
	"cmp"
	"fmt"
	"html"
	"io"
	"log"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var leadLine = regexp.MustCompile(`/lead/(\S+?)(?:-\d+)?\s+1\s+([\d.]+) target\s+([\d.]+) times`)

type lead struct {
	name          string
	target, times float64
}

const left, decade, top, row = 180, 170, 56, 28

func x(times float64) float64 { return left + decade*math.Log10(max(times, 1)) }

func draw(leads []lead) string {
	var svg strings.Builder
	bottom := top + row*len(leads)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="720" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="22" font-size="15" font-weight="bold">Times better than the stock stack</text>
<text x="12" y="40" fill="#555">Log scale. The black mark is the target.</text>
`, bottom+30)
	for _, tick := range []float64{1, 10, 100, 1000} {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#555">%[5]g×</text>`+"\n", x(tick), top, bottom, bottom+18, tick)
	}
	for i, l := range leads {
		y := top + row*i
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+18, html.EscapeString(l.name))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="18" fill="#4a86c5"/>`, left, y+5, x(l.times)-left)
		fmt.Fprintf(&svg, `<path d="M%.0f %dv24" stroke="black" stroke-width="2"/>`, x(l.target), y+2)
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.3g×</text>`+"\n", max(x(l.times), x(l.target))+6, y+18, l.times)
	}
	return svg.String() + "</svg>"
}

func main() {
	results, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	var leads []lead
	for _, match := range leadLine.FindAllStringSubmatch(string(results), -1) {
		target, _ := strconv.ParseFloat(match[2], 64)
		times, _ := strconv.ParseFloat(match[3], 64)
		leads = append(leads, lead{strings.ReplaceAll(match[1], "_", " "), target, times})
	}
	if len(leads) == 0 {
		log.Fatal("the input has no comparison with the stock stack")
	}
	slices.SortFunc(leads, func(a, b lead) int { return cmp.Compare(a.times, b.times) })
	fmt.Println(draw(leads))
}
