package actualstate

import (
	"maps"
	"slices"
	"sync"

	"github.com/k8s-mooring/mooring"
)

// Listing is how the backend's list of attachments compares with a record.
type Listing uint8

// The results of the comparison.
const (
	// Consistent means that no listing speaks against the record.
	Consistent Listing = iota
	// Doubtful means that two listings in a row have left the volume out.
	Doubtful
	// Missing means that the listing shows the volume, and not on this machine.
	Missing
)

// Pages are no snapshot, so a volume must be left out twice running to be doubted.
const absencesToDoubt = 2

// BeginListing must precede each call of a [mooring.Lister] whose result goes to
// EndListing. Volumes that change in between are left for the next one.
func (c *Cache) BeginListing() { c.touched = map[string]struct{}{} }

// Touch says that an Attach for the placement is about to start, or has ended.
// That outdates what any listing said of it.
func (c *Cache) Touch(p mooring.Placement) {
	c.touch(p.Handle)
	if a := c.attachments[p]; a != nil {
		a.Listing = Consistent
	}
}

func (c *Cache) touch(handle string) {
	if c.touched != nil {
		c.touched[handle] = struct{}{}
	}
}

// EndListing compares a listing with the records; nil means that the listing failed.
// It returns the placements whose [Listing] changed, and the handles whose [Cache.Strays] did.
func (c *Cache) EndListing(listed map[string][]string) (changed []mooring.Placement, strayed []string) {
	touched := c.touched
	c.touched = nil
	if listed == nil || touched == nil {
		return nil, nil
	}
	strays := c.findStrays(listed)
	for handle := range touched {
		if delete(strays, handle); c.strays[handle] != nil {
			strays[handle] = c.strays[handle]
		}
	}
	for handle := range joinKeys(strays, c.strays) {
		if !slices.Equal(strays[handle], c.strays[handle]) {
			strayed = append(strayed, handle)
		}
	}
	c.strays = strays

	known := sync.OnceValue(c.knownMachines)
	isUnknown := func(id string) bool { return !known()[id] }
	for p, a := range c.attachments {
		if _, moved := touched[p.Handle]; moved || !a.Main.Claimed() || a.Main.Kind != Main || a.Main.Saved.NodeID == "" {
			continue
		}
		machines, shown := listed[p.Handle]
		if verdict := a.compare(machines, shown, slices.ContainsFunc(strays[p.Handle], isUnknown)); verdict != a.Listing {
			a.Listing = verdict
			changed = append(changed, p)
		}
	}
	return changed, strayed
}

func (a *Attachment) compare(machines []string, shown, onUnknownMachine bool) Listing {
	if !shown {
		// Doubting only once spares a driver that never lists some of its volumes.
		if a.absences = min(a.absences+1, absencesToDoubt+1); a.absences == absencesToDoubt {
			return Doubtful
		}
		return a.Listing
	}
	a.absences = 0
	// An ID that no node has may be this machine's, under another spelling.
	if onUnknownMachine || slices.Contains(machines, a.Main.Saved.NodeID) {
		return Consistent
	}
	return Missing
}

func (c *Cache) knownMachines() map[string]bool {
	known := make(map[string]bool, len(c.nodes))
	for _, n := range c.nodes {
		known[n.nodeID] = true
	}
	return known
}

// findStrays looks only at volumes that the cluster knows: a backend may serve many clusters.
func (c *Cache) findStrays(listed map[string][]string) map[string][]string {
	strays := map[string][]string{}
	recorded := map[string]bool{}
	check := func(handle string) {
		machines := listed[handle]
		if len(machines) == 0 || strays[handle] != nil {
			return
		}
		clear(recorded)
		for node := range c.nodesByHandle.Values(handle) {
			if holder := c.attachments[mooring.Placement{Handle: handle, Node: node}].Holder(); holder != nil {
				recorded[holder.Saved.NodeID] = true
			}
		}
		for _, id := range machines {
			if !recorded[id] {
				strays[handle] = append(strays[handle], id)
			}
		}
		slices.Sort(strays[handle])
	}
	for _, handle := range c.handles {
		check(handle)
	}
	for handle := range c.nodesByHandle.Keys() {
		check(handle)
	}
	return strays
}

func joinKeys(a, b map[string][]string) map[string][]string {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

// Strays returns the node IDs that the backend lists the volume on, with no record to explain it.
func (c *Cache) Strays(handle string) []string { return c.strays[handle] }

func (c *Cache) explainStray(r *Record) {
	if i := slices.Index(c.strays[r.Handle], r.Saved.NodeID); i >= 0 {
		c.strays[r.Handle] = slices.Delete(slices.Clone(c.strays[r.Handle]), i, i+1)
	}
}
