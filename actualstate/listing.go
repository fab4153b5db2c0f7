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

// The degrees of absence. Only the first holds for a multi-node volume.
const (
	// NotAbsent means that no listing credibly speaks against the record.
	NotAbsent Absence = "NotAbsent"
	// AbsentUnlessJustAttached would be Absent, but the listing may be too old to show an Attach that worked unreported.
	// That is enough to hold new mounts back, and not to let the volume go.
	AbsentUnlessJustAttached Absence = "AbsentUnlessJustAttached"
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
	// lateAttach is how long an Attach may still take effect, after an error that says that it may be under way.
	lateAttach = 5 * time.Minute
	// callInFlight is a number that no listing reaches.
	callInFlight = math.MaxUint32
)

// sightings is what the listings have shown of one record.
type sightings struct {
	// Only a listing with a higher number began while the record existed, or after its last call had ended.
	since, settled uint32
	// Of the last listings running, misses did not show the attachment. absences also had the volume, and began
	// after shownBy. proofs also began after doubtUntil.
	misses, absences, proofs uint8
	// sighted is true if one showed the volume on the machine of a confirmed record.
	sighted bool
	// repeated is true from a repeated Attach that succeeded to the next listing. blind is true if that missed it.
	repeated, blind bool
	// arrived is true if the last Attach put the volume where it had not lately been, and no listing has shown that yet.
	// Only then does a sighting prove that the listings have caught up early. Any other may be of an earlier stay.
	arrived bool
	// unlisted asks for a repeated Attach. The next may be asked for at retryAt.
	unlisted bool
	retries  uint8
	retryAt  time.Time
	// shownBy is when a listing would show the last Attach that succeeded or timed out.
	// doubtUntil is when it would show one that is only suspected: it failed, or another leader may have begun it.
	shownBy, doubtUntil time.Time
}

func (s *sightings) restart(settled uint32) {
	s.settled, s.absences, s.proofs, s.unlisted = settled, 0, 0, false
}

func (s *sightings) expect(by time.Time) { s.shownBy = alarm.Later(s.shownBy, by) }

func (s *sightings) suspect(until time.Time) {
	s.doubtUntil, s.proofs = alarm.Later(s.doubtUntil, until), 0
}

func (s *sightings) attached(repeated, justDetached bool, err error, now time.Time) {
	switch s.repeated, s.arrived = repeated, false; {
	case err == nil: // the backend keeps calls in order, so no earlier one can still land
		s.shownBy, s.doubtUntil, s.arrived = now.Add(listingLag), time.Time{}, !repeated && !justDetached
	case errors.Is(err, context.DeadlineExceeded):
		s.expect(now.Add(lateAttach))
	case errors.Is(err, mooring.ErrMachineBusy): // a connection that breaks during the call gives this too
		s.suspect(now.Add(lateAttach))
	case !errors.Is(err, mooring.ErrMachineUnknown):
		s.suspect(now.Add(listingLag))
	}
}

// hit takes in a listing that shows the attachment.
func (s *sightings) hit(confirmed bool, began time.Time) {
	*s = sightings{since: s.since, settled: s.settled, sighted: s.sighted, arrived: s.arrived, shownBy: s.shownBy, doubtUntil: s.doubtUntil}
	if confirmed && (s.arrived || s.shownBy.IsZero()) {
		s.shownBy, s.arrived = began, false
	}
}

// extend counts the listings running of which something holds.
func extend(streak uint8, holds bool) uint8 {
	if !holds {
		return 0
	}
	return min(streak+1, listingsToAgree)
}

// Absence returns what the listings prove about a placement.
func (rs *Reports) Absence(p mooring.Placement) Absence {
	a := rs.cache.attachments.Get(p)
	switch {
	case a == nil || a.listing.absences < listingsToAgree || a.listing.blind:
		return NotAbsent
	case a.listing.sighted && a.listing.proofs < listingsToAgree:
		return AbsentUnlessJustAttached
	case a.listing.sighted:
		return Absent
	// A driver that lists replicas shows other volumes by luck, and this one where it never was.
	case a.listing.proofs == listingsToAgree && rs.sighted > max(a.listing.since, rs.blind) && len(rs.Strays(p.Handle)) == 0:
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
			if s.sighted = s.sighted || sighted; rs.shows(a.Main, ids) {
				s.hit(a.Main.Mountable(), rs.began)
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
		s.repeated, s.blind, s.sighted, rs.blind = false, true, false, rs.begun
	}
	// An earlier leader's Attach may just have ended, unless the volume has been seen under another confirmed record.
	if s.shownBy.IsZero() && s.doubtUntil.IsZero() && !a.calls.neverSent && (!s.sighted || !a.Main.Mountable()) {
		s.expect(began.Add(listingLag))
	}
	s.misses = extend(s.misses, true)
	s.absences = extend(s.absences, absent && !began.Before(s.shownBy))
	s.proofs = extend(s.proofs, s.absences > 0 && !began.Before(s.doubtUntil))
	if a.Main.Attached && !s.unlisted && (shown || s.misses == listingsToAgree) && !began.Before(s.retryAt) {
		// The gaps double from two intervals. Half of one is taken off, since listings are not quite that far apart.
		s.unlisted, s.retries = true, min(s.retries+1, 20)
		s.retryAt = began.Add(time.Duration(min(float64(interval)*(math.Exp2(float64(s.retries))-0.5), math.MaxInt64/2)))
	}
}
