package actualstate

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/alarm"
)

// Real drivers list nothing, too much, an empty ID, another spelling, or an old state.
// So a listing is believed about an absence only once it has shown that it can see.

// Absence is how far the backend's listings can be believed that a volume has left a machine.
type Absence string

// The degrees of absence. Neither of the last two holds for a multi-node volume.
const (
	// NotAbsent means that no listing credibly speaks against the record.
	NotAbsent Absence = "NotAbsent"
	// AbsentIfUnmounted rests on a listing that has shown other volumes. That is enough only where this one cannot be mounted.
	AbsentIfUnmounted Absence = "AbsentIfUnmounted"
	// Absent rests on a listing that has shown this very volume where it was.
	Absent Absence = "Absent"
)

const (
	// Pages are no snapshot, so one listing proves nothing.
	listingsToAgree = 2
	// listingLag is how long after an Attach a listing that has never shown it may only be behind.
	listingLag = 30 * time.Second
	// lateAttach is how long after it has timed out an Attach may still take effect.
	lateAttach = 5 * time.Minute
	// callInFlight is a number that no listing reaches.
	callInFlight = math.MaxUint32
)

// sightings is what the listings have shown of one record.
type sightings struct {
	// Only a listing with a higher number began while the record existed, or after its last call had ended.
	since, settled uint32
	// absences counts the listings running that had the volume and not the machine. misses also counts those without the volume.
	absences, misses uint8
	// sighted is true if one showed the volume on the machine of a confirmed record, and here if that was this one.
	sighted, here bool
	// repeated is true from a repeated Attach that succeeded to the next listing. blind is true if that missed it.
	repeated, blind bool
	// returned is true if the last Attach may have followed a gap, or may yet. Until shownBy, a sighting may be from before that.
	returned bool
	// called is true if our own last Attach succeeded.
	called bool
	// unlisted asks for a repeated Attach. The next may be asked for at retryAt.
	unlisted bool
	retries  uint8
	retryAt  time.Time
	// shownBy is when a listing would show whatever the Attach calls have done.
	shownBy time.Time
}

func (s *sightings) restart(settled uint32) {
	s.settled, s.absences, s.unlisted = settled, 0, false
}

// mayHaveAttached says that an Attach whose result is not known may have ended as late as this.
func (s *sightings) mayHaveAttached(at time.Time) {
	s.shownBy = alarm.Later(s.shownBy, at.Add(listingLag))
}

// confirmed says that the record has turned attached. If that was another leader's call, a gap before it is not known.
func (s *sightings) confirmed(now time.Time) {
	if !s.called {
		s.returned = true
		s.mayHaveAttached(now)
	}
}

func (s *sightings) attached(repeated, justDetached bool, err error, now time.Time) {
	switch s.repeated, s.called = repeated, err == nil; {
	case err == nil:
		s.shownBy, s.returned = now.Add(listingLag), repeated || justDetached
	case errors.Is(err, context.DeadlineExceeded):
		s.shownBy, s.returned = now.Add(lateAttach), true
	case !errors.Is(err, mooring.ErrMachineUnknown):
		s.mayHaveAttached(now)
	}
}

// Absence returns what the listings prove about a placement.
func (rs *Reports) Absence(p mooring.Placement) Absence {
	a := rs.cache.attachments.Get(p)
	switch {
	case a == nil || a.listing.absences < listingsToAgree || a.listing.blind:
		return NotAbsent
	case a.listing.sighted:
		return Absent
	// A driver that lists replicas shows other volumes by luck, and this one where it never was.
	case rs.sighted > max(a.listing.since, rs.blind) && len(rs.Strays(p.Handle)) == 0:
		return AbsentIfUnmounted
	default:
		return NotAbsent
	}
}

// Unlisted reports whether the listing does not show the attachment, and it is time to attach again in case that is true.
func (a *Attachment) Unlisted() bool { return a != nil && a.listing.unlisted }

// BeginListing must precede each call of a [mooring.Lister] whose result goes to EndListing.
func (rs *Reports) BeginListing(now time.Time) {
	rs.begun++
	rs.began, rs.touched = now, map[string]struct{}{}
}

// EndListing compares a listing with the records; nil means that it failed. The interval is that
// between listings. It returns the placements that it bears on, and the handles that have new [Reports.Strays].
func (rs *Reports) EndListing(listed map[string][]string, interval time.Duration) (changed []mooring.Placement, strayed []string) {
	defer func() { rs.touched = nil }()
	if listed == nil || rs.touched == nil {
		return nil, nil
	}
	nodesByID := sync.OnceValue(rs.cache.byNodeID)
	for handle := range rs.cache.attachments.Handles() {
		ids, shown := listed[handle]
		sighted := rs.isSighted(handle, ids)
		for p, a := range rs.cache.attachments.Of(handle) {
			if !rs.canJudge(a) {
				continue
			}
			s, disagreed := &a.listing, a.listing.misses > 0
			s.returned = s.returned && rs.began.Before(s.shownBy)
			if s.sighted = s.sighted || sighted; rs.shows(a.Main, ids) {
				*s = sightings{since: s.since, settled: s.settled, sighted: s.sighted, here: s.here || a.Main.Mountable(), returned: s.returned, called: s.called, shownBy: s.shownBy}
			} else {
				rs.miss(a, shown && isClear(ids, nodesByID()), shown, interval)
			}
			if disagreed || s.misses > 0 {
				changed = append(changed, p)
			}
		}
	}
	return rs.findStrays(listed, nodesByID, changed)
}

// canJudge is false for a record whose last call had not ended when the listing began.
func (rs *Reports) canJudge(a *Attachment) bool {
	return a.Main.Claimed() && a.Main.Kind == Main && a.Main.Saved.NodeID != "" && rs.begun > a.listing.settled
}

// isSighted reports whether the listing shows the volume on the machine of a confirmed record.
func (rs *Reports) isSighted(handle string, ids []string) bool {
	for _, a := range rs.cache.attachments.Of(handle) {
		if rs.canJudge(a) && a.Main.Attached && rs.shows(a.Main, ids) {
			rs.sighted = rs.begun
			return true
		}
	}
	return false
}

// shows reports whether any ID is, or may be, that of the record's machine.
func (rs *Reports) shows(r *Record, ids []string) bool {
	return slices.ContainsFunc(ids, func(id string) bool {
		return id != "" && (id == r.Saved.NodeID || id == r.Saved.FormerNodeID || id == rs.cache.machines.Present(r.Node).NodeID)
	})
}

// isClear is false if the volume is listed on something that no node is called, which may be any machine under
// another spelling. One driver adds an empty ID for each real one, so those count only if there is nothing else.
func isClear(ids []string, nodesByID map[string]string) bool {
	named := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	return (len(named) > 0 || len(ids) == 0) && !slices.ContainsFunc(named, func(id string) bool { return nodesByID[id] == "" })
}

// miss takes in a listing that does not show the attachment.
func (rs *Reports) miss(a *Attachment, absent, shown bool, interval time.Duration) {
	s, began := &a.listing, rs.began
	if s.repeated {
		s.repeated, s.blind, s.sighted, s.here, rs.blind = false, true, false, false, rs.begun
	}
	// An earlier leader's Attach may just have ended, unless the volume has been seen under another confirmed record.
	if s.shownBy.IsZero() && !a.calls.neverSent && (!s.sighted || !a.Main.Mountable()) {
		s.mayHaveAttached(began)
	}
	if absent && (s.here && !s.returned || !began.Before(s.shownBy)) {
		s.absences = min(s.absences+1, listingsToAgree)
	} else {
		s.absences = 0
	}
	s.misses = min(s.misses+1, listingsToAgree)
	if a.Main.Attached && !s.unlisted && (shown || s.misses == listingsToAgree) && !began.Before(s.retryAt) {
		// The gaps double from two intervals. Half of one is taken off, since listings are not quite that far apart.
		s.unlisted, s.retries = true, min(s.retries+1, 20)
		s.retryAt = began.Add(time.Duration(min(float64(interval)*(math.Exp2(float64(s.retries))-0.5), math.MaxInt64/2)))
	}
}
