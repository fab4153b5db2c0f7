package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/internal/text"
)

// rowsShown keeps the report to one screen.
const rowsShown = 5

// Text renders the report for a terminal.
func (r Report) Text(now time.Time) string {
	var p page.Page
	if len(r.Drivers) == 0 {
		p.Line(0, "No CSI driver here needs attaching.")
	}
	var drivers, nodes [][]string
	for _, d := range r.Drivers {
		waiting := strconv.Itoa(d.Waiting)
		if d.foreign() {
			waiting = "not run by Mooring"
		}
		drivers = append(drivers, []string{d.Name, d.leader(now), strconv.Itoa(d.Attached), strconv.Itoa(d.Attaching), strconv.Itoa(d.Detaching), waiting})
	}
	p.Table(strings.Fields("DRIVER LEADER ATTACHED ATTACHING DETACHING WAITING"), drivers, len(drivers))
	p.Gap()
	p.Line(0, r.summary())
	for _, n := range r.Nodes {
		state := string(n.State)
		if n.Early {
			state += " (early)"
		}
		nodes = append(nodes, []string{n.Name, state, page.Age(n.LastRenewal, now), strconv.Itoa(n.Volumes), strconv.Itoa(n.Pods), cmp.Or(n.Next, "-")})
	}
	p.Table(strings.Fields("NODE STATE SILENT VOLUMES PODS NEXT"), nodes, rowsShown)
	p.Table([]string{"DEAD MOUNTS ON", "VOLUMES", "NEXT"}, r.deadMountRows(), rowsShown)
	waits := r.waitRows(now)
	p.Table([]string{"WAIT", "COUNT", "OLDEST", "VOLUME", "NODE", "NEXT"}, waits, len(waits))
	return p.String()
}

func (d *Driver) leader(now time.Time) string {
	switch l := d.Leader; {
	case l.Active:
		return l.Namespace + "/" + l.Holder
	case l.Namespace == "":
		return "no Lease"
	default:
		return "none for " + page.Age(l.Renewed, now)
	}
}

func (r Report) summary() string {
	nodes, brake, waits := "Every node is Live.", "The outage brake is off.", "No volume waits."
	if len(r.Nodes) > 0 {
		nodes = page.Count(len(r.Nodes), "node") + " not Live."
	}
	if r.Brake.On {
		brake = fmt.Sprintf("The outage brake is ON: %d of %d nodes are silent.", r.Brake.Silent, r.Brake.Nodes)
	}
	if len(r.Waits) > 0 {
		waits = page.Count(len(r.Waits), "wait") + "."
	}
	return nodes + " " + brake + " " + waits
}

func (r Report) deadMountRows() (rows [][]string) {
	for rest := r.DeadMounts; len(rest) > 0; {
		node := rest[0].Node
		var handles []string
		for ; len(rest) > 0 && rest[0].Node == node; rest = rest[1:] {
			handles = append(handles, text.Clean(rest[0].Handle, 48))
		}
		rows = append(rows, []string{node, text.List(handles, 1), "reboot it, or delete its pods that use them"})
	}
	return rows
}

// waitRows has a row for each reason, which shows its oldest wait.
func (r Report) waitRows(now time.Time) (rows [][]string) {
	counts := map[string]int{}
	for _, w := range r.Waits {
		counts[string(w.Reason)]++
	}
	for _, w := range r.Waits {
		reason := string(w.Reason)
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[0] == reason }) {
			rows = append(rows, []string{reason, strconv.Itoa(counts[reason]), page.Age(w.Since, now), cmp.Or(w.PersistentVolume, w.Handle), w.Node, w.Next})
		}
	}
	return rows
}
