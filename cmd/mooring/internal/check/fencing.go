package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/intree"
)

// answers counts the driver's PVs by what is said of their fencing. With none, it has the answer for the first.
func (c *checker) answers() map[survey.Fencing]int {
	counts := map[survey.Fencing]int{}
	for _, pv := range c.survey.Volumes {
		if pv == nil {
			continue
		}
		if volume, _ := mooring.VolumeOf(pv, intree.Translator{}); volume.Driver == c.Driver {
			for v := range c.caches.Desired.Volumes(volume.Handle) {
				if v.PersistentVolume == pv.Name {
					counts[c.caches.FencingOf(v)]++
				}
			}
		}
	}
	if len(counts) == 0 {
		counts[c.caches.FencingOf(&desiredstate.Volume{})] = 0
	}
	return counts
}

func (c *checker) checkFencing() {
	if !c.caches.SeesClasses() {
		c.note("fencing", Warning, "this user may not read StorageClasses, whose annotations come first", "Grant it the role mooring-check from deploy/operator.")
	}
	counts := c.answers()
	for _, f := range slices.SortedFunc(maps.Keys(counts), func(a, b survey.Fencing) int { return cmp.Compare(a.String(), b.String()) }) {
		message := "for " + page.Count(counts[f], "PV") + ", " + f.String()
		if counts[f] == 0 {
			message = "for new PVs, " + f.String()
		}
		switch after := c.settings.Policy.ForceDetachAfter; {
		case f.Problem != "":
			c.note("fencing", Warning, message, "Restore it, with "+mooring.AnnotationDetachFences+` set to "true" or "false".`)
		case f.Fences:
			c.pass("fencing", message+", so a lost node's volume moves as soon as its pod is deleted")
		case after > 0:
			c.note("fencing", Warning, message+", and a lost node's volume is taken anyway "+after.String()+" after its pod is deleted",
				"That risks two writers. Without --force-detach-after, it waits until the machine is known to be off.")
		default:
			c.note("fencing", Warning, message+", so a lost node's volume waits until someone runs mooring mark-down, where Kubernetes would take it after six minutes",
				"Tell whoever is on call, or choose otherwise: see docs/replacing-external-attacher.md.")
		}
	}
	switch {
	case c.settings.EarlyDetection && c.settings.Failover:
		c.pass("lost-node", "a node is lost seconds after its Lease is overdue, and failover deletes the pods whose volumes can be fenced")
	case c.settings.Failover:
		c.pass("lost-node", "a node is lost after about 50 s of silence, and failover deletes the pods whose volumes can be fenced")
	default:
		c.pass("lost-node", "without --failover, Kubernetes evicts a lost node's pods after five minutes, and replaces a StatefulSet's only after mooring mark-down")
	}
}

func (c *checker) checkKnown() {
	claimed := slices.ContainsFunc(slices.Collect(maps.Keys(c.answers())), func(f survey.Fencing) bool { return f.Fences })
	known := lookUp(c.Driver)
	switch {
	case claimed && known.fence == noFence:
		c.note("driver-notes", Failure, "a detach is said to fence, which gives two writers: "+known.fencing, "Remove --detach-fences, and any annotation that says true.")
	case claimed:
		c.note("driver-notes", Warning, "a detach is said to fence, which is unverified: "+known.fencing, "Test it on your storage: see docs/drivers.md.")
	default:
		c.pass("driver-notes", known.fencing)
	}
	if known.badListing != "" && c.settings.Lists {
		c.note("driver-notes", Warning, known.badListing, "A wrong listing blocks nothing, but costs calls and Events. --reconcile-sync=0 turns it off.")
	}
}
