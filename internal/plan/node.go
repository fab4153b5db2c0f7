package plan

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/record"
)

// NodePatch returns the patch that a Node needs. volumesAttached is one atomic list that
// others write too, so the patch keeps their entries and holds only at the cached version.
func (w *Planner) NodePatch(name string) (c patch.Merge, differs bool) {
	driver, node := w.policy.Driver, w.Actual.Node(name)
	if !node.Exists {
		return c, false
	}
	entries := slices.DeleteFunc(slices.Clone(node.VolumesAttached), func(entry v1.AttachedVolume) bool {
		owner, handle, _ := mooring.ParseUniqueName(entry.Name)
		return owner == driver && !w.advertises(mooring.Placement{Handle: handle, Node: name})
	})
	kept := len(entries)
	for p := range w.Actual.On(name) {
		if !node.Advertises(p.Handle) && w.advertises(p) {
			entries = append(entries, v1.AttachedVolume{Name: mooring.UniqueName(driver, p.Handle)})
		}
	}
	slices.SortFunc(entries[kept:], func(a, b v1.AttachedVolume) int { return cmp.Compare(a.Name, b.Name) })
	if kept != len(node.VolumesAttached) || kept != len(entries) {
		c.Status.VolumesAttached = &entries
	}
	c.Metadata = patch.Metadata{ResourceVersion: node.ResourceVersion, Annotations: w.NodeAnnotations(name)}
	return c, c.Status.VolumesAttached != nil || c.Metadata.Annotations != nil
}

// NodeAnnotations returns those of the driver's that are not as they should be, or nil.
func (w *Planner) NodeAnnotations(name string) (changes map[string]*string) {
	node := w.Actual.Node(name)
	compare := func(key func(string) string, is, should string) {
		if is != should && node.Exists {
			if changes == nil {
				changes = map[string]*string{}
			}
			changes[key(w.policy.Driver)] = patch.OrNil(should)
		}
	}
	compare(record.KeyDeadMounts, node.DeadMounts, w.Actual.DeadMountAnnotation(name, w.Now))
	compare(record.KeyVerdict, node.Verdict, w.Actual.Machines().Publish(name))
	return changes
}
