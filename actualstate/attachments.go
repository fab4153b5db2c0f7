package actualstate

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
)

// SetVolumeAttachment adds or updates a VolumeAttachment. Another driver's is ignored.
func (c *Cache) SetVolumeAttachment(va *storagev1.VolumeAttachment, now time.Time) []mooring.Placement {
	if !c.Concerns(va) {
		return c.DeleteVolumeAttachment(va.Name)
	}
	r, earlier := c.digest(va), c.records[va.Name]
	c.identify(r, earlier)
	c.shareStrings(r)
	c.machines.Mention(r.Node, now)
	changed := c.swap(earlier, r)
	a := c.attachments.Get(r.Placement)
	// A confirmation follows an Attach, perhaps another leader's, unless the attachment only stands as it was.
	if r.Attached && earlier != nil && !earlier.Attached && r.Saved.StandsFor == "" && !a.listing.arrived {
		a.listing.expect(now.Add(listingLag))
	}
	if r.Attached && (earlier == nil || !earlier.Attached || isAttachedAnew(earlier.Saved, r.Saved)) {
		c.machines.Attached(r.Node, r.Saved.NodeID, now)
	}
	if r.Deleting && (earlier == nil || !earlier.Deleting) {
		if !r.Saved.Owned {
			a.Withdrawn = now
		}
		if !r.Attached { // until now, another leader could begin an Attach
			a.listing.suspect(now.Add(listingLag))
		}
	}
	return changed
}

// isAttachedAnew reports whether a record has gone from one known Node or boot to another, which takes an Attach.
func isAttachedAnew(was, is Saved) bool {
	return was.NodeUID != "" && was.NodeUID != is.NodeUID || was.BootID != "" && was.BootID != is.BootID
}

// shareStrings points a new record at equal strings that are already held, and lets its own copies go.
func (c *Cache) shareStrings(r *Record) {
	share := func(own *string, held string) {
		if *own == held {
			*own = held
		}
	}
	node := c.machines.Present(r.Node)
	share(&r.Handle, c.volumes[r.PersistentVolume].handle)
	share(&r.Saved.Handle, r.Handle)
	share(&r.AnnotatedNodeID, node.NodeID)
	share(&r.Saved.NodeID, r.AnnotatedNodeID)
	share((*string)(&r.Saved.NodeUID), string(node.NodeUID))
	share(&r.Saved.BootID, node.BootID)
	share(&r.Saved.SystemUUID, node.SystemUUID)
	share(&r.Saved.ProviderID, node.ProviderID)
}

// DeleteVolumeAttachment removes a VolumeAttachment.
func (c *Cache) DeleteVolumeAttachment(name string) []mooring.Placement {
	return c.swap(c.records[name], nil)
}

// SetPersistentVolume adds or updates a PV. Only its handle is kept, to identify
// VolumeAttachments that saved none.
func (c *Cache) SetPersistentVolume(pv *v1.PersistentVolume) []mooring.Placement {
	volume, ok := mooring.VolumeOf(pv, c.translator)
	if !ok || volume.Driver != c.driver {
		return c.DeletePersistentVolume(pv.Name)
	}
	c.changeVolume(pv.Name, func(known *persistentVolume) { known.handle = volume.Handle })
	var changed []mooring.Placement
	for _, earlier := range slices.Collect(c.unidentified.Values(pv.Name)) {
		r := *earlier
		c.identify(&r, nil)
		changed = append(changed, c.swap(earlier, &r)...)
	}
	return c.of(volume.Handle, changed)
}

// DeletePersistentVolume removes a PV. Records that it identified stay identified.
func (c *Cache) DeletePersistentVolume(name string) []mooring.Placement {
	handle := c.volumes[name].handle
	c.changeVolume(name, func(known *persistentVolume) { known.handle = "" })
	return c.of(handle, nil)
}

// UnidentifiedHolder returns a claimed record whose name shows that it is for this
// volume, although its PV is gone. It is almost always nil.
func (c *Cache) UnidentifiedHolder(handle string) *Record {
	for pv := range c.unidentified.Keys() {
		for r := range c.unidentified.Values(pv) {
			if r.Claimed() && strings.HasPrefix(r.Name, mooring.AttachmentName(c.driver, handle, r.Node)) {
				return r
			}
		}
	}
	return nil
}

// swap replaces one record by another of the same name. Either may be nil.
func (c *Cache) swap(old, next *Record) (changed []mooring.Placement) {
	if old != nil {
		c.unfile(old, next)
	}
	if next != nil {
		c.file(next, old)
		changed = append(changed, next.Placement)
	}
	if old != nil && (next == nil || next.Placement != old.Placement) {
		c.dropIfEmpty(old.Placement)
		changed = append(changed, old.Placement)
		// A decision passes over those who wait for the volume unless it is about a record, and they may have been waiting for this one.
		for p := range c.attachments.Of(old.Handle) {
			return append(changed, p)
		}
	}
	return changed
}

func (c *Cache) unfile(old, next *Record) {
	delete(c.records, old.Name)
	c.unidentified.Remove(old.PersistentVolume, old)
	c.removeSource(old)
	c.counts[old.Phase()]--
	c.reports.touch(old.Handle)

	a := c.attachments.Get(old.Placement)
	if a.Main != old {
		a.Others = slices.DeleteFunc(slices.Clone(a.Others), func(r *Record) bool { return r == old })
		return
	}
	a.Main = nil
	removedByHand := old.Kind == Main && old.Mountable() && !next.Claimed() && a.released != old.UID && a.Holder() == nil
	if removedByHand && c.machines.Judge(old.Node).State.MayBeLive() && c.Node(old.Node).InUse(old.Handle) {
		lost := *old
		lost.Kind, lost.Deleting, lost.Attached, lost.Saved.WasAttached = Lost, false, false, true
		a.Others, c.lost[old.Placement] = append(slices.Clone(a.Others), &lost), struct{}{}
	}
}

func (c *Cache) file(r, old *Record) {
	c.records[r.Name] = r
	c.addSource(r)
	c.counts[r.Phase()]++
	c.reports.touch(r.Handle)
	if r.Kind == Unidentified {
		c.unidentified.Add(r.PersistentVolume, r)
	}
	a := c.attachments.Get(r.Placement)
	if a == nil {
		a = &Attachment{}
		c.attachments.Set(r.Placement, a)
	}
	if r.Kind != Main && r.Kind != Unidentified {
		a.Others = append(slices.Clone(a.Others), r)
		return
	}
	a.Main = r
	c.reports.mainChanged(a, old)
	if r.Mountable() && len(a.Others) > 0 {
		c.dropLost(r.Placement)
	}
}

func (c *Cache) dropLost(p mooring.Placement) {
	delete(c.lost, p)
	if a := c.attachments.Get(p); a != nil {
		a.Others = slices.DeleteFunc(slices.Clone(a.Others), func(other *Record) bool { return other.Kind == Lost })
		c.dropIfEmpty(p)
	}
}

func (c *Cache) dropIfEmpty(p mooring.Placement) {
	if a := c.attachments.Get(p); a.Main == nil && len(a.Others) == 0 {
		c.attachments.Delete(p)
	}
}
