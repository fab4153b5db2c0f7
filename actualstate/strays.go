package actualstate

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/k8s-mooring/mooring"
)

// Strays returns the node IDs that the backend lists the volume on, with no record to explain it.
func (rs *Reports) Strays(handle string) []string { return rs.strays[handle] }

// findStrays looks only at volumes that the cluster knows: a backend may serve many clusters.
// It adds the placements on nodes that have a stray, or had one, to changed.
func (rs *Reports) findStrays(listed map[string][]string, nodesByID func() map[string]string, changed []mooring.Placement) (_ []mooring.Placement, strayed []string) {
	before, strays := rs.strays, map[string][]string{}
	isKnown := rs.cache.knownHandles()
	check := func(handle string) {
		if strays[handle] != nil {
			return
		}
		ids := before[handle] // a volume that changed meanwhile is left for the next listing
		if _, touched := rs.touched[handle]; !touched {
			ids = rs.unexplained(handle, listed[handle])
		}
		if len(ids) == 0 || !isKnown(handle) {
			return
		}
		strays[handle] = ids
		if slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(before[handle], id) }) {
			strayed = append(strayed, handle)
		}
		for _, id := range ids {
			if node := nodesByID()[id]; rs.cache.Node(node).InUse(handle) {
				changed = append(changed, mooring.Placement{Handle: handle, Node: node})
			}
		}
	}
	for handle := range listed {
		check(handle)
	}
	for handle := range before {
		check(handle)
	}
	rs.strays = strays
	return changed, strayed
}

// knownHandles returns a test for the volumes that have a record or a PV. It goes through the PVs at most once.
func (c *Cache) knownHandles() func(handle string) bool {
	ofVolumes := sync.OnceValue(func() sets.Set[string] {
		handles := make(sets.Set[string], len(c.volumes))
		for _, pv := range c.volumes {
			handles.Insert(pv.handle)
		}
		return handles.Delete("")
	})
	return func(handle string) bool { return c.attachments.HasHandle(handle) || ofVolumes().Has(handle) }
}

func (rs *Reports) unexplained(handle string, ids []string) []string {
	if len(ids) == 0 {
		return nil
	}
	left := make(map[string]bool, len(ids))
	for _, id := range ids {
		left[id] = true
	}
	for _, a := range rs.cache.attachments.Of(handle) {
		if holder := a.Holder(); holder != nil {
			left[holder.Saved.NodeID], left[holder.Saved.FormerNodeID] = false, false
		}
	}
	var strays []string
	for id, stray := range left {
		if stray && id != "" {
			strays = append(strays, id)
		}
	}
	slices.Sort(strays)
	return strays
}

// explainStray forgets a stray that now has a record, so that it is not taken for a lost one once that is released.
func (rs *Reports) explainStray(r *Record) {
	if i := slices.Index(rs.Strays(r.Handle), r.Saved.NodeID); i >= 0 {
		rs.strays[r.Handle] = slices.Delete(slices.Clone(rs.Strays(r.Handle)), i, i+1)
	}
}
