package backendtest

import (
	"errors"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring"
)

// list returns the volume's entry in the listing, and whether it has one.
func (c checker) list() (ids []string, shown bool, _ error) {
	lister, ok := c.Backend.(mooring.Lister)
	if !ok {
		return nil, false, errors.ErrUnsupported
	}
	all, err := within(c, c.Timeout, lister.ListAttachments)
	ids, shown = all[c.Volume.Handle]
	return slices.Clone(ids), shown, err
}

// settled lists now and again later, and returns the later entry.
func (c checker) settled() (ids []string, shown bool, _ error) {
	early, _, _ := c.list()
	time.Sleep(c.Settle)
	ids, shown, err := c.list()
	c.note(LaggingListing, err == nil && !slices.Equal(slices.Sorted(slices.Values(early)), slices.Sorted(slices.Values(ids))))
	c.note(EmptyIDs, slices.Contains(ids, ""))
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" }), shown, err
}

// examineListing follows the volume onto a machine and off it. It reports whether the listing told the truth.
// A call that fails is left for the rules to report.
func (c checker) examineListing() (truthful bool) {
	if _, _, err := c.list(); errors.Is(err, errors.ErrUnsupported) {
		c.found[NoListing] = true
		return false
	} else if err != nil {
		return true
	}
	m := c.Machines[0]
	if c.attach(m) != nil {
		_ = c.detach(m, false)
		return false
	}
	during, _, duringErr := c.settled()
	detachErr := c.detach(m, false)
	after, shown, afterErr := c.settled()
	if errors.Join(duringErr, detachErr, afterErr) != nil {
		return true
	}
	// With nothing else to go by, a volume that stays listed only on this machine is taken to be still there.
	stuck := c.AttachedTo == nil && slices.Equal(after, []string{m.NodeID})
	seen := slices.Contains(during, m.NodeID)
	came := slices.ContainsFunc(during, func(id string) bool { return !slices.Contains(after, id) })
	c.note(OtherSpelling, !seen && came)
	c.note(BlindListing, !seen && !came)
	c.note(ListsReplicas, !stuck && (len(after) > 0 || seen && len(during) > 1))
	c.note(OmitsDetached, seen && !shown)
	truthful = seen && !c.found[ListsReplicas] && !c.found[EmptyIDs]
	if seen && !slices.Contains(after, m.NodeID) && c.Unplug != nil && c.attach(m) == nil {
		c.Unplug(m.NodeID)
		ids, _, _ := c.settled()
		c.note(ListsOwnRecords, slices.Contains(ids, m.NodeID))
		_ = c.detach(m, false)
	}
	return truthful
}
