package actualstate_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/objects"
)

// listed is a cache that has "data" attached to n0 and "other" to n1, and the time on its clock.
type listed struct {
	*actualstate.Cache
	now time.Time
}

func newListed() *listed {
	l := &listed{actualstate.New(driver, nil), now}
	for _, name := range []string{"n0", "n1"} {
		n := objects.Node(name)
		l.SetNode(n, now)
		l.SetCSINode(objects.CSINode(name, driver, "i-"+name), now)
	}
	l.SetPersistentVolume(volume("data"))
	l.SetVolumeAttachment(attached(), now)
	other := objects.Request(driver, "other", "n1")
	other.Annotations, other.Status.Attached = actualstate.Saved{Handle: "other", NodeID: "i-n1"}.Annotations(), true
	l.SetVolumeAttachment(other, now)
	return l
}

// claimed is a record that this process has made.
func claimed() *listed {
	l := newListed()
	l.Reports().Claimed(here)
	return l
}

func (l *listed) take(listing map[string][]string) (changed []mooring.Placement, strayed []string) {
	l.Reports().BeginListing(l.now)
	return l.Reports().EndListing(listing, time.Minute)
}

// list takes a listing that has "data" on these machines.
func (l *listed) list(ids ...string) *listed {
	l.take(map[string][]string{"data": ids})
	return l
}

func (l *listed) listOther() *listed {
	l.take(map[string][]string{"data": nil, "other": {"i-n1"}})
	return l
}

func (l *listed) after(d time.Duration) *listed {
	l.now = l.now.Add(d)
	return l
}

func (l *listed) attach(err error) *listed {
	l.Reports().BeginAttach(here)
	l.Reports().EndAttach(here, err, l.now)
	return l
}

func (l *listed) detach(err error) *listed {
	l.Reports().BeginDetach(here)
	l.Reports().EndDetach(here, err, l.now)
	return l
}

var errFailed = errors.New("failed")

func TestWhenAnAbsenceIsCredible(t *testing.T) {
	seen := func() *listed { return newListed().list("i-n0") }
	twice := func(l *listed, listing map[string][]string) *listed {
		l.take(listing)
		l.take(listing)
		return l
	}
	for want, cases := range map[actualstate.Absence]map[string]*listed{
		actualstate.Absent: {
			"long after a repeated Attach timed out": seen().attach(context.DeadlineExceeded).after(5 * time.Minute).list().list(),
			"long after one was refused as busy":     seen().attach(mooring.ErrMachineBusy).after(5 * time.Minute).list().list(),
			"missing twice":                          seen().list().list(),
			"on another node":                        seen().list("i-n1").list("", "i-n1"),
			"twice after a failed Detach":            seen().detach(errFailed).list().list(),
			"with that Detach repeated between":      seen().detach(errFailed).list().detach(errFailed).list(),
			"30 s after an Attach that failed":       seen().attach(errFailed).after(30 * time.Second).list().list(),
		},
		actualstate.AbsentUnlessJustAttached: {
			"after an Attach that failed":     seen().attach(errFailed).after(29 * time.Second).list().after(time.Second).list(),
			"after one that may be under way": seen().attach(mooring.ErrMachineBusy).attach(errFailed).after(4 * time.Minute).list().list(),
		},
		actualstate.AbsentIfUnmounted: {
			"only another volume was seen":          newListed().listOther().after(30 * time.Second).listOther().listOther(),
			"once a listing can have caught up":     newListed().attach(errFailed).after(30 * time.Second).listOther().listOther(),
			"long after an Attach timed out":        newListed().attach(context.DeadlineExceeded).after(5 * time.Minute).listOther().listOther(),
			"after an Attach to an unknown machine": claimed().attach(mooring.ErrMachineUnknown).listOther().listOther(),
		},
		actualstate.NotAbsent: {
			"never seen, and listed elsewhere":      twice(newListed().listOther().after(time.Minute), map[string][]string{"data": {"i-n1"}, "other": {"i-n1"}}),
			"never seen":                            newListed().list().list(),
			"missing once":                          seen().list(),
			"not twice running":                     seen().list().list("i-n0").list(),
			"the volume is left out":                twice(seen(), map[string][]string{}),
			"the listings failed":                   twice(seen(), nil),
			"under an ID that may be this one":      seen().list("zones/z/i-n0").list("zones/z/i-n0"),
			"under an empty ID":                     seen().list("").list(""),
			"a call came between":                   seen().list().detach(errFailed).list(),
			"a repeated Detach timed out":           seen().detach(errFailed).list().detach(context.DeadlineExceeded).list(),
			"a repeated Detach was refused":         seen().detach(errFailed).list().detach(mooring.ErrMachineBusy).list(),
			"blind to a repeated Attach":            seen().attach(nil).after(time.Hour).list().list().list(),
			"the listing may be behind":             newListed().attach(errFailed).after(29 * time.Second).listOther().listOther(),
			"even where the volume was once seen":   seen().attach(context.DeadlineExceeded).list("i-n0").after(4 * time.Minute).list().list(),
			"an Attach that timed out may yet land": newListed().attach(context.DeadlineExceeded).attach(errFailed).after(4 * time.Minute).listOther().listOther(),
		},
	} {
		for name, l := range cases {
			if got := l.Reports().Absence(here); got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestAnEarlierLeadersAttachGetsTimeToBeListed(t *testing.T) {
	for _, confirmed := range []bool{false, true} {
		l, va := newListed(), attached()
		va.Status.Attached = confirmed
		l.SetVolumeAttachment(va, now)
		expect(t, l.listOther().listOther().Reports().Absence(here) == actualstate.NotAbsent, "no absence at first")
		expect(t, l.after(30*time.Second).listOther().listOther().Reports().Absence(here) == actualstate.AbsentIfUnmounted, "one later")
	}
}

func TestAnotherLeadersAttachMayHaveFollowedAGap(t *testing.T) {
	for _, own := range []bool{false, true} {
		l, va := newListed(), attached()
		va.Status.Attached = false
		if l.SetVolumeAttachment(va, now); own {
			l.attach(nil)
		}
		l.SetVolumeAttachment(attached(), now)
		// The sighting may be from before a Detach, and the absence from before the Attach.
		expect(t, (l.list("i-n0").list().list().Reports().Absence(here) == actualstate.Absent) == own, "an absence at once only after our own call")
		expect(t, l.after(30*time.Second).list().list().Reports().Absence(here) == actualstate.Absent, "one later")
	}
}

func TestAnotherLeadersAttachIsAwaitedWhateverOursDidBefore(t *testing.T) {
	confirm := func(*storagev1.VolumeAttachment) {}
	seen := func() *listed { return newListed().list("i-n0").edit(unconfirm) }
	for name, l := range map[string]*listed{
		"it was confirmed once": seen().attach(nil).edit(confirm).edit(unconfirm),
		"it failed":             seen().attach(errFailed),
		"its retry failed":      newListed().edit(unconfirm).attach(nil).attach(errFailed),
	} {
		got := l.after(time.Hour).edit(confirm).list("i-n0").list().list().Reports().Absence(here)
		expect(t, got == actualstate.NotAbsent, name+": no absence")
	}
}

func TestOnlyAListingThatShowsAConfirmedRecordIsASighting(t *testing.T) {
	for name, l := range map[string]*listed{"never shown": newListed().list(), "shown unconfirmed": newListed().edit(unconfirm).list("i-n0").list()} {
		expect(t, l.after(time.Hour).list().list().Reports().Absence(here) == actualstate.NotAbsent, name+": no absence")
	}
}

func TestTheGapsBetweenRepeatedAttachesDouble(t *testing.T) {
	var minutes []int
	l := newListed()
	for minute := range 32 {
		if l.list().Attachment(here).Unlisted() {
			minutes = append(minutes, minute)
			l.attach(nil)
		}
		l.after(time.Minute)
	}
	if !slices.Equal(minutes, []int{0, 2, 6, 14, 30}) {
		t.Errorf("repeated at minutes %v", minutes)
	}
	expect(t, l.list("i-n0").list().Attachment(here).Unlisted(), "a sighting to start the gaps again")
}

func TestAVolumeThatIsLeftOutMustBeSoTwice(t *testing.T) {
	l := newListed()
	changed, _ := l.take(map[string][]string{})
	expect(t, !l.Attachment(here).Unlisted() && slices.Contains(changed, here), "one listing not to count, since pages are no snapshot")
	l.take(map[string][]string{})
	expect(t, l.Attachment(here).Unlisted(), "two to count")
	changed, _ = l.take(map[string][]string{"data": {"i-n0"}})
	expect(t, !l.Attachment(here).Unlisted() && slices.Contains(changed, here), "a sighting to end it")
	changed, _ = l.take(map[string][]string{"data": {"i-n0"}})
	expect(t, !slices.Contains(changed, here), "agreement to change nothing")
}

func TestAListingSaysNothingOfAVolumeThatChangedMeanwhile(t *testing.T) {
	l := newListed()
	l.Reports().BeginListing(now)
	l.attach(nil)
	l.Reports().EndListing(map[string][]string{"data": nil}, time.Minute)
	expect(t, !l.Attachment(here).Unlisted(), "an attach in flight not to count as missing")

	l.Reports().BeginListing(now)
	l.Release(here)
	l.DeleteVolumeAttachment(attached().Name)
	_, strayed := l.Reports().EndListing(map[string][]string{"data": {"i-n0"}}, time.Minute)
	expect(t, strayed == nil, "a detach in flight not to count as a stray")
}

func TestAStrayIsReportedOnceAndThenForgotten(t *testing.T) {
	l, listing := newListed(), map[string][]string{"data": {"i-n0", "", "i-n1"}, "of another cluster": {"x"}}
	_, first := l.take(listing)
	_, second := l.take(listing)
	expect(t, slices.Equal(first, []string{"data"}) && second == nil && slices.Equal(l.Reports().Strays("data"), []string{"i-n1"}), "one report, of i-n1")
	expect(t, len(l.list("i-n0").Reports().Strays("data")) == 0, "it to go with the listing")
}

func TestAThrottledDetachHasNotFailed(t *testing.T) {
	for _, err := range []error{mooring.ErrNodeFull, &mooring.RetryAfterError{Delay: time.Second, Err: errFailed}} {
		expect(t, !newListed().detach(err).Reports().Outcomes(here).DetachFailed, "no failure for "+err.Error())
	}
}

func TestWhenAMachineCountsAsUnknown(t *testing.T) {
	unknown := mooring.ErrMachineUnknown
	for name, c := range map[string]struct {
		*listed
		want bool
	}{
		"every Attach was refused":    {claimed().attach(unknown).detach(unknown), true},
		"one may have taken effect":   {claimed().attach(errFailed).attach(unknown).detach(unknown), false},
		"an earlier leader's may":     {newListed().attach(unknown).detach(unknown), false},
		"the Detach says otherwise":   {claimed().attach(unknown).detach(errFailed), false},
		"said so for nearly as long":  {newListed().detach(unknown).after(5*time.Minute - 1).detach(unknown), false},
		"said so for five minutes":    {newListed().detach(unknown).after(5 * time.Minute).detach(unknown), true},
		"with another answer between": {newListed().detach(unknown).detach(errFailed).after(time.Hour).detach(unknown), false},
	} {
		if got := c.Reports().Outcomes(here); got.MachineUnknown != c.want || !got.DetachFailed || got.AttachFailed {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func (l *listed) edit(change func(*storagev1.VolumeAttachment)) *listed {
	va := attached()
	change(va)
	l.SetVolumeAttachment(va, l.now)
	return l
}

func unconfirm(va *storagev1.VolumeAttachment) { va.Status.Attached = false }

func TestOnlyAListingThatCanSpeakOfARecordCounts(t *testing.T) {
	seen := func() *listed { return newListed().list("i-n0") }
	during := func(l *listed, change func(), listing map[string][]string) *listed {
		l.Reports().BeginListing(l.now)
		change()
		l.Reports().EndListing(listing, time.Minute)
		return l
	}
	renamed, formerly, detaching, unasked, remade := seen(), seen(), seen().list(), seen().list(), newListed()
	renamed.SetCSINode(objects.CSINode("n0", driver, "i-new"), now)
	formerly.edit(func(va *storagev1.VolumeAttachment) {
		va.Annotations = actualstate.Saved{Handle: "data", NodeID: "i-n0", FormerNodeID: "i-n1"}.Annotations()
	})
	unasked.Reports().EndListing(map[string][]string{"data": nil}, time.Minute)
	during(remade, func() { remade.edit(func(va *storagev1.VolumeAttachment) { va.UID = "second" }) }, map[string][]string{"other": {"i-n1"}})
	for name, l := range map[string]*listed{
		"under the machine's new ID":         renamed.list("i-new").list("i-new"),
		"under its former one":               formerly.list("i-n1").list("i-n1"),
		"another leader's call came between": seen().list().edit(unconfirm).list(),
		"a Detach is under way":              during(detaching, func() { detaching.Reports().BeginDetach(here) }, map[string][]string{"data": nil}),
		"a listing that never began":         unasked,
		"seen only while unconfirmed":        newListed().edit(unconfirm).list("i-n0").list().list(),
		"others were seen before its time":   remade.list().after(time.Minute).list().list(),
		"a record with no node ID": newListed().edit(func(va *storagev1.VolumeAttachment) { va.Annotations = nil }).
			listOther().after(time.Minute).listOther().listOther(),
		"a request": newListed().edit(func(va *storagev1.VolumeAttachment) {
			va.Annotations, va.Finalizers, va.Status.Attached = map[string]string{record.KeyNodeID: "i-n0"}, nil, false
		}).listOther().after(time.Minute).listOther().listOther(),
	} {
		if got := l.Reports().Absence(here); got != actualstate.NotAbsent {
			t.Errorf("%s: got %s", name, got)
		}
	}
	expect(t, seen().list().edit(func(*storagev1.VolumeAttachment) {}).list().Reports().Absence(here) == actualstate.Absent, "any other update to outdate nothing")
	expect(t, !newListed().edit(unconfirm).list().Attachment(here).Unlisted(), "only a confirmed attachment to be repeated")
}

func TestAStrayGoesWhenARecordExplainsIt(t *testing.T) {
	l := newListed()
	l.DeleteVolumeAttachment(attached().Name)
	l.list("i-n0", "i-n1").SetVolumeAttachment(attached(), now)
	expect(t, slices.Equal(l.Reports().Strays("data"), []string{"i-n1"}), "only the other to be left")
}

func TestAListingThatLagsMayReplayTheGapBeforeAnAttach(t *testing.T) {
	back := func(gap time.Duration) *listed {
		l := newListed().detach(nil).after(gap).edit(func(va *storagev1.VolumeAttachment) { va.UID, va.Status.Attached = "second", false })
		l.Sweep(l.now)
		return l.attach(nil).edit(func(va *storagev1.VolumeAttachment) { va.UID = "second" })
	}
	for name, l := range map[string]*listed{"a repeated Attach": newListed().list("i-n0").attach(nil), "one soon after a Detach": back(29 * time.Second)} {
		expect(t, l.list("i-n0").after(29*time.Second).list().list().Reports().Absence(here) == actualstate.NotAbsent, "no absence just after "+name)
		expect(t, l.after(time.Second).list().list().Reports().Absence(here) == actualstate.Absent, "one 30 s after "+name)
	}
	expect(t, back(30*time.Second).list("i-n0").list().list().Reports().Absence(here) == actualstate.Absent, "an old Detach not to matter")
}

func TestAnOldRecordIsAbsentAtOnceIfTheVolumeIsSeenUnderAnother(t *testing.T) {
	for confirmed, want := range map[bool]actualstate.Absence{true: actualstate.Absent, false: actualstate.NotAbsent} {
		l, old := newListed(), objects.Request(driver, "data", "scrapped")
		old.Annotations, old.Status.Attached = actualstate.Saved{Handle: "data", NodeID: "i-scrapped"}.Annotations(), confirmed
		l.SetVolumeAttachment(old, now)
		expect(t, l.list("i-n0").list("i-n0").Reports().Absence(mooring.Placement{Handle: "data", Node: "scrapped"}) == want, string(want))
	}
}

func TestAnotherLeadersAttachGetsTimeToBeListedOnceItsRecordIsDeleted(t *testing.T) {
	for confirmed, want := range map[bool]actualstate.Absence{false: actualstate.NotAbsent, true: actualstate.AbsentIfUnmounted} {
		l := newListed().attach(errFailed).after(time.Hour).edit(func(va *storagev1.VolumeAttachment) {
			va.Status.Attached, va.DeletionTimestamp = confirmed, new(metav1.Now())
		})
		expect(t, l.after(29*time.Second).listOther().listOther().Reports().Absence(here) == want, string(want)+" at first")
		expect(t, l.after(time.Second).listOther().listOther().Reports().Absence(here) == actualstate.AbsentIfUnmounted, "an absence later")
	}
}
