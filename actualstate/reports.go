package actualstate

import (
	"maps"
	"time"

	"github.com/k8s-mooring/mooring"
)

// Reports is what the backend has said: the results of calls (calls.go) and its listings (listing.go and
// strays.go). A loop that passes it nothing is safe, and only waits where these could have ended the wait.
//
// It reads the records and never changes them. What it knows of one record is kept with that, in its Attachment.
type Reports struct {
	cache *Cache

	// Listings are numbered from 1 as they begin.
	begun uint32
	began time.Time
	// sighted is the last that showed any volume where it was confirmed, and blind the last that missed a repeated Attach.
	sighted, blind uint32
	touched        map[string]struct{} // handles that changed during a listing; nil outside one
	strays         map[string][]string // handle to node IDs that no record explains
	// detached has when a Detach succeeded, for as long as a listing may still show what it undid.
	detached map[mooring.Placement]time.Time
}

// Reports returns the part of the Cache that takes in what the backend says.
func (c *Cache) Reports() *Reports { return &c.reports }

func (rs *Reports) touch(handle string) {
	if rs.touched != nil {
		rs.touched[handle] = struct{}{}
	}
}

// mainChanged drops what was said of an earlier main record, or before its status changed. old may be nil.
func (rs *Reports) mainChanged(a *Attachment, old *Record) {
	switch r := a.Main; {
	case old == nil || old.UID != r.UID || !old.Claimed():
		a.listing, a.calls = sightings{since: rs.begun, settled: rs.begun}, calls{}
	case r.Attached != old.Attached: // another leader may have made a call
		a.listing.restart(rs.begun)
		a.listing.arrived = a.listing.arrived && r.Attached
	}
	if a.Main.Claimed() {
		rs.explainStray(a.Main)
	}
}

func (rs *Reports) sweep(now time.Time) {
	maps.DeleteFunc(rs.detached, func(_ mooring.Placement, at time.Time) bool { return now.Sub(at) >= listingLag })
}
