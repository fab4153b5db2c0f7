package actualstate_test

import (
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

func bridge(driver string) *storagev1.VolumeAttachment {
	va := attached()
	va.Name, va.UID, va.Spec.Attacher, va.Labels = va.Name+"-1", "bridge", record.BridgeAttacher, map[string]string{record.KeyBridge: driver}
	return va
}

func named(name string) *storagev1.VolumeAttachment {
	va := objects.Request(driver, "data", "n0")
	va.Name, va.Status.Attached = name, true
	return va
}

func TestTheNameOfARecordTellsItsKind(t *testing.T) {
	main := attached().Name
	copied, inline := attached(), named(main)
	copied.Spec.NodeName = "n1"
	inline.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: new(objects.Spec(driver, "data"))}
	for va, want := range map[*storagev1.VolumeAttachment]actualstate.Kind{
		named(main): actualstate.Main, inline: actualstate.Main, bridge(driver): actualstate.Bridge,
		named("mine"): actualstate.Alias, named("csi-mine"): actualstate.Alias, named("own" + main[3:]): actualstate.Alias,
		named(mooring.AttachmentName(driver, "earlier", "n0")): actualstate.Unidentified, copied: actualstate.Unidentified,
	} {
		cache := actualstate.New(driver, nil)
		cache.SetPersistentVolume(volume("data"))
		cache.SetVolumeAttachment(va, now)
		r, identified := cache.Record(va.Name), want != actualstate.Unidentified
		if r.Kind != want || r.Claimed() != (want != actualstate.Alias) || slices.Contains(slices.Collect(cache.Sources("data")), r) != identified || slices.Contains(slices.Collect(cache.Holders()), "n1") != (va == copied) {
			t.Errorf("%s: got %+v, want kind %d", va.Name, r, want)
		}
		if changed := cache.DeleteVolumeAttachment(va.Name); len(changed) != 1 || len(slices.Collect(cache.Holders())) > 0 || len(slices.Collect(cache.Sources("data"))) > 0 {
			t.Errorf("%s: its deletion changed %v", va.Name, changed)
		}
	}
	expect(t, !actualstate.New(driver, nil).Concerns(bridge("other")), "another driver's bridge to be ignored")
}

func TestABridgeHoldsTheVolumeWhileItsMainRecordIsReplaced(t *testing.T) {
	cache := actualstate.New(driver, nil)
	cache.SetNode(node("data"), now)
	cache.SetVolumeAttachment(attached(), now)
	cache.SetVolumeAttachment(bridge(driver), now)
	cache.DeleteVolumeAttachment(attached().Name)
	a := cache.Attachment(here)
	expect(t, len(a.Others) == 1 && a.Holder().Kind == actualstate.Bridge && len(slices.Collect(cache.Sources("data"))) == 1, "the bridge alone to hold it")
	changed := cache.SetVolumeAttachment(attached(), now)
	cache.DeleteVolumeAttachment(bridge(driver).Name)
	expect(t, len(a.Others) == 0 && a.Holder() == a.Main && len(changed) == 1, "the main record alone to hold it")
}

func TestALostRecordLastsUntilAnotherMayBeMounted(t *testing.T) {
	cache, again := actualstate.New(driver, nil), attached()
	cache.SetNode(node("data"), now)
	cache.SetVolumeAttachment(attached(), now)
	cache.DeleteVolumeAttachment(again.Name)
	for _, again.Status.Attached = range []bool{false, true} {
		cache.SetVolumeAttachment(again, now)
		expect(t, (len(cache.Attachment(here).Others) == 0) == again.Status.Attached, "it to go with the confirmation")
	}
}

func TestOnlyARequestIsWithdrawn(t *testing.T) {
	for _, owned := range []bool{false, true} {
		h := newHistory().saves(func(s *actualstate.Saved) { s.Owned = owned })
		expect(t, h.Attachment(here).Withdrawn.IsZero(), "no withdrawal yet")
		for range 2 {
			h.after(time.Second).editRecord(func(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.Now()) })
		}
		expect(t, h.Attachment(here).Withdrawn.Equal(now.Add(time.Second)) != owned, "the first sight of the deletion")
		expect(t, h.restarted().Attachment(here).Withdrawn.Equal(h.now) != owned, "a new process to start again")
	}
}

func TestWhatCallsHaveShownBelongsToOneRecordAndOneBoot(t *testing.T) {
	for want, changes := range map[bool][]func(*listed){
		true: {
			func(l *listed) { l.SetVolumeAttachment(attached(), now) },
			func(l *listed) { va := attached(); va.Status.Attached = false; l.SetVolumeAttachment(va, now) },
		},
		false: {
			func(l *listed) { va := attached(); va.UID = "second"; l.SetVolumeAttachment(va, now) },
			func(l *listed) { n := objects.Node("n0"); n.Status.NodeInfo.BootID = "next"; l.SetNode(n, now) },
			func(l *listed) { l.Reports().Postponed(here) },
			func(l *listed) { l.attach(nil) },
		},
	} {
		for i, change := range changes {
			l := newListed().attach(errFailed)
			if change(l); l.Reports().Outcomes(here).AttachFailed != want {
				t.Errorf("case %d is not %t", i, want)
			}
		}
	}
}

func TestAnotherDriversPVIdentifiesNothing(t *testing.T) {
	cache, pv, va := actualstate.New(driver, nil), volume("data"), named(attached().Name)
	pv.Spec.CSI.Driver = "other"
	cache.SetPersistentVolume(pv)
	cache.SetVolumeAttachment(va, now)
	expect(t, cache.Record(va.Name).Kind == actualstate.Unidentified, "the record to stay unidentified")
}

func TestOnlyARecordThatMayBeMountedAndLosesItsClaimIsLost(t *testing.T) {
	for name, h := range map[string]*history{
		"one that is updated": newHistory().saves(func(s *actualstate.Saved) { s.Owned = true }),
		"one that was never confirmed": newHistory().editRecord(unconfirm).
			editRecord(func(va *storagev1.VolumeAttachment) { va.Spec.Attacher = "other" }),
		"one that is unconfirmed": newHistory().editRecord(unconfirm),
	} {
		a := h.Attachment(here)
		expect(t, a == nil || len(a.Others) == 0, name+" not to be lost")
	}
}

func TestEachSourceOfAVolumesRecordsIsYieldedOnce(t *testing.T) {
	cache := actualstate.New(driver, nil)
	add := func(handle, node, pv string) string {
		va := objects.Request(driver, handle, node)
		if va.Annotations, va.Spec.Source.PersistentVolumeName = (actualstate.Saved{Handle: handle}).Annotations(), &pv; pv == "" {
			va.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: new(objects.Spec(driver, handle))}
		}
		cache.SetVolumeAttachment(va, now)
		return va.Name
	}
	expectSources := func(want ...string) {
		t.Helper()
		var got []string
		for r := range cache.Sources("data") {
			got = append(got, r.PersistentVolume)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	first, twin, inline := add("data", "n0", "pv"), add("data", "n1", "twin"), add("data", "n2", "")
	second := add("data", "n3", "pv")
	add("data", "n4", "")
	expectSources("", "", "pv", "twin")
	for _, name := range []string{first, twin, inline} {
		cache.DeleteVolumeAttachment(name)
	}
	expectSources("", "pv")
	add("another disk", "n5", "pv")
	cache.DeleteVolumeAttachment(second)
	expectSources("")
	add("data", "n6", "pv") // behind a record of the disk that a PV of this name once was
	expectSources("", "pv")
}

func TestWhatHasNoRecordOrNoNodeIsIgnored(t *testing.T) {
	cache := actualstate.New(driver, nil)
	cache.Release(here)
	cache.Reports().BeginDetach(here)
	cache.DeleteNode("n0", nil, now)
	expect(t, cache.Attachment(here) == nil && len(cache.Advance(now)) == 0, "nothing to change")
}
