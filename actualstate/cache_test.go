package actualstate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

var (
	here  = mooring.Placement{Handle: "data", Node: "n0"}
	saved = actualstate.Saved{Handle: "data", NodeID: "i-n0", NodeUID: "n0", BootID: "boot-n0", Fences: true}
	now   = time.Now()
)

func attached() *storagev1.VolumeAttachment {
	va := harness.Request("data", "n0")
	va.UID, va.Annotations, va.Finalizers, va.Status.Attached = "first", saved.Annotations(), []string{record.Finalizer(fake.Driver)}, true
	return va
}

func node(inUse ...string) *v1.Node {
	n := objects.Node("n0")
	n.UID = "n0"
	for _, handle := range inUse {
		n.Status.VolumesInUse = append(n.Status.VolumesInUse, mooring.UniqueName(fake.Driver, handle))
	}
	return n
}

func volume(handle string) *v1.PersistentVolume {
	pv, _ := objects.Bound("data", harness.Spec(handle))
	return pv
}

func expect(t *testing.T, ok bool, what string) {
	t.Helper()
	if !ok {
		t.Fatal("expected " + what)
	}
}

func Example() {
	cache := actualstate.New(fake.Driver, nil)
	cache.SetNode(node("data"), now)
	fmt.Println(cache.SetVolumeAttachment(attached()))

	// A record outlives its Node, and so does what the Node last reported.
	cache.DeleteNode("n0", node("data"), now)
	fmt.Println(cache.Attachment(here).Holder().Phase(), cache.Node("n0").Former.MayUse("data"))
	// Output:
	// [{data n0}]
	// attached true
}

func TestAPhaseFollowsTheRecord(t *testing.T) {
	for want, change := range map[actualstate.Phase]func(*storagev1.VolumeAttachment){
		actualstate.Attached:  func(va *storagev1.VolumeAttachment) { va.Finalizers = nil },
		actualstate.Uncertain: func(va *storagev1.VolumeAttachment) { va.Status.Attached = false },
		actualstate.Detaching: func(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.Now()) },
		actualstate.Requested: func(va *storagev1.VolumeAttachment) { *va = *harness.Request("data", "n0") },
	} {
		cache, va := actualstate.New(fake.Driver, nil), attached()
		cache.SetVolumeAttachment(va)
		change(va)
		cache.SetVolumeAttachment(va)
		expect(t, cache.Record(va.Name).Phase() == want && cache.Count(want) == 1 && cache.Names("data"), string(want))
		va.Spec.Attacher = "other"
		cache.SetVolumeAttachment(va)
		expect(t, cache.Count(want) == 0 && !cache.Names("data") && len(slices.Collect(cache.Placements())) == 0, "another driver's record to be ignored")
	}
}

func TestARecordThatSavedNothingIsIdentifiedByItsPV(t *testing.T) {
	cache, va := actualstate.New(fake.Driver, nil), attached()
	va.Annotations = nil
	cache.SetVolumeAttachment(va)
	expect(t, cache.Attachment(here) == nil && cache.UnidentifiedHolder("data") != nil && cache.UnidentifiedHolder("other") == nil, "its name alone to tell")
	cache.SetPersistentVolume(volume("another"))
	expect(t, cache.Record(va.Name).Kind == actualstate.Unidentified, "a PV of another handle not to fit")

	changed := cache.SetPersistentVolume(volume("data"))
	expect(t, slices.Contains(changed, here) && cache.UnidentifiedHolder("data") == nil, "its PV to identify it")
	expect(t, slices.Equal(cache.DeletePersistentVolume("data"), []mooring.Placement{here}) && cache.DeletePersistentVolume("data") == nil, "one change")
	cache.SetVolumeAttachment(va)
	expect(t, slices.Equal(slices.Collect(cache.Nodes("data")), []string{"n0"}), "it to stay identified")
}

func TestARecordRemovedUnderAMountIsKeptAsLost(t *testing.T) {
	for _, released := range []bool{false, true} {
		cache := actualstate.New(fake.Driver, nil)
		cache.SetNode(node("data"), now)
		if cache.SetVolumeAttachment(attached()); released {
			cache.Release(here)
		}
		cache.DeleteVolumeAttachment(attached().Name)
		cache.Sweep(now)
		expect(t, cache.Attachment(here).Holder().Mountable() != released, "only a record that we did not release to be kept")

		// A standby sees the leader's releases as losses, and must not hoard them.
		cache.SetNode(node(), now)
		cache.Sweep(now)
		expect(t, cache.Attachment(here) == nil, "it to be forgotten once unmounted")
	}
}

func TestANodeEventReportsOnlyWhatItChanged(t *testing.T) {
	cache := actualstate.New(fake.Driver, nil)
	cache.SetVolumeAttachment(attached())
	_, machineChanged := cache.SetNode(node("a", "b", "data"), now)
	expect(t, machineChanged, "a new Node to be a change of machine")
	next := node("data", "c", "a")
	next.Status.VolumesInUse = append(next.Status.VolumesInUse, "kubernetes.io/csi/other^x", "junk")
	changed, machineChanged := cache.SetNode(next, now)
	expect(t, !machineChanged && slices.Equal(changed, []mooring.Placement{{Handle: "b", Node: "n0"}, {Handle: "c", Node: "n0"}}), "b and c")
}

func TestACSINodeOfAnEarlierNodeGivesNoID(t *testing.T) {
	cache, csiNode := actualstate.New(fake.Driver, nil), objects.CSINode("n0", fake.Driver, "i-old")
	cache.SetNode(node(), now)
	csiNode.OwnerReferences = []metav1.OwnerReference{{Kind: "Node", UID: "earlier"}}
	cache.SetCSINode(csiNode)
	expect(t, cache.Node("n0").ID() == "", "no ID")
	csiNode.OwnerReferences[0].UID = "n0"
	_, changed := cache.SetCSINode(csiNode)
	_, again := cache.SetCSINode(csiNode)
	expect(t, changed && !again && cache.Node("n0").ID() == "i-old", "the ID, once")
}

func TestAnAnswerThatTheNodeHasOvertakenIsDropped(t *testing.T) {
	cache, machine := actualstate.New(fake.Driver, nil), mooring.Machine{NodeName: "n0", NodeID: "i-n0"}
	asked := cache.Revision()
	cache.SetNode(node(), now)
	cache.SetProbe("n0", asked, actualstate.Probe{})
	expect(t, !cache.SetMachineOff(machine, asked, true) && cache.Node("n0").Probe == nil, "neither answer to count")
	for _, off := range []bool{true, false} {
		expect(t, cache.SetMachineOff(machine, cache.Revision(), off) && cache.Node("n0").MachineOff("i-n0") == off, "a current one to count")
	}
}

func TestADeletedNodeIsForgottenInTheEnd(t *testing.T) {
	cache := actualstate.New(fake.Driver, nil)
	cache.SetNode(node(), now)
	cache.SetProbe("n0", cache.Revision(), actualstate.Probe{})
	expect(t, slices.Equal(cache.Sweep(now), []string{"n0"}), "the probe to be dropped")
	cache.DeleteNode("n0", nil, now)
	expect(t, cache.Node("n0").Former.MayUse("anything") && cache.DeleteNode("n0", nil, now) == nil, "a tombstone to prove nothing")
	cache.Sweep(now)
	cache.Sweep(now.Add(2 * time.Hour))
	expect(t, len(slices.Collect(cache.NodeNames())) == 0, "nothing to be left")
}

func TestADeadMountLastsUntilItIsUnmountedOrTheMachineReboots(t *testing.T) {
	later := now.Add(time.Minute)
	stored := func() (*actualstate.Cache, *v1.Node) {
		cache, n := actualstate.New(fake.Driver, nil), node("data")
		n.CreationTimestamp = metav1.NewTime(now)
		cache.SetNode(n, now)
		cache.AddDeadMount(here, saved)
		n.Annotations[record.KeyDeadMounts(fake.Driver)], _ = cache.Node("n0").DeadMountAnnotation(now)
		cache = actualstate.New(fake.Driver, nil)
		cache.SetNode(n, now)
		expect(t, cache.Node("n0").DeadMount("data", later), "it to outlast a restart")
		return cache, n
	}
	for name, end := range map[string]func(*v1.Node){
		"an unmount":  func(n *v1.Node) { n.Status.VolumesInUse = nil },
		"a reboot":    func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" },
		"an operator": func(n *v1.Node) { n.Annotations = nil },
	} {
		cache, n := stored()
		end(n)
		cache.SetNode(n, later)
		value, _ := cache.Node("n0").DeadMountAnnotation(later)
		expect(t, !cache.Node("n0").DeadMount("data", later) && value == "", name+" to end it")
	}
}

func TestADeadMountAwaitsANodeThatRegistersAgain(t *testing.T) {
	cache, again := actualstate.New(fake.Driver, nil), node()
	cache.AddDeadMount(here, saved)
	again.UID, again.CreationTimestamp = "again", metav1.NewTime(now)
	cache.SetNode(again, now)
	expect(t, cache.Node("n0").DeadMount("data", now), "it to count before the kubelet's first report")
	again.Annotations[record.KeyDeadMounts(fake.Driver)], _ = cache.Node("n0").DeadMountAnnotation(now)
	cache = actualstate.New(fake.Driver, nil)
	cache.SetNode(again, now)
	expect(t, cache.Node("n0").DeadMount("data", now), "the next leader to think so too")
	expect(t, !cache.Node("n0").DeadMount("data", now.Add(time.Minute)), "it to lapse if that never lists it")
}

func TestADeadMountBelongsToTheLastBootOfItsMachine(t *testing.T) {
	for name, c := range map[string]struct {
		uid           types.UID
		nodeID        string
		deleted, dead bool
	}{
		"rebooted":                           {"n0", "i-n0", false, true},
		"rebooted and deleted":               {"n0", "i-n0", true, true},
		"deleted after its CSINode":          {"n0", "", true, true},
		"registered anew and deleted":        {"second", "i-n0", true, true},
		"a successor, deleted":               {"n0", "i-other", true, false},
		"a namesake with no driver, deleted": {"second", "", true, false},
	} {
		cache, n := actualstate.New(fake.Driver, nil), node("data")
		n.UID, n.Status.NodeInfo.BootID = c.uid, "next"
		cache.SetNode(n, now)
		cache.SetCSINode(objects.CSINode("n0", fake.Driver, c.nodeID))
		if c.deleted {
			cache.DeleteNode("n0", n, now)
			cache.DeleteCSINode("n0")
			n.UID = "returned"
		}
		cache.AddDeadMount(here, saved)
		cache.SetNode(n, now)
		if got := cache.Node("n0").DeadMount("data", now.Add(time.Hour)); got != c.dead {
			t.Errorf("%s: the mount is dead: %t", name, got)
		}
	}
}

func TestADeadMountIsNotPutDownToANodeOlderThanItsRecord(t *testing.T) {
	cache, older, successor := actualstate.New(fake.Driver, nil), node(), node()
	older.UID, older.Status.NodeInfo.BootID, successor.Status.NodeInfo.BootID = "older", "long ago", "successor"
	cache.SetCSINode(objects.CSINode("n0", fake.Driver, "i-n0"))
	cache.DeleteNode("n0", older, now)
	cache.SetNode(successor, now)
	cache.SetCSINode(objects.CSINode("n0", fake.Driver, "i-other"))
	cache.AddDeadMount(here, saved)
	cache.SetNode(node("data"), now)
	expect(t, cache.Node("n0").DeadMount("data", now), "it to await the boot that was saved")
}

func TestListings(t *testing.T) {
	type listing = map[string][]string
	for name, c := range map[string]struct {
		listings []listing
		want     actualstate.Listing
		strays   string
	}{
		"there":                            {[]listing{{"data": {"i-n0"}, "of another cluster": {"x"}}}, actualstate.Consistent, ""},
		"nowhere":                          {[]listing{{"data": nil}}, actualstate.Missing, ""},
		"back again":                       {[]listing{{"data": nil}, {"data": {"i-n0"}}}, actualstate.Consistent, ""},
		"left out once":                    {[]listing{{}}, actualstate.Consistent, ""},
		"left out twice":                   {[]listing{{}, nil, {}}, actualstate.Doubtful, ""},
		"on another node":                  {[]listing{{"data": {"i-n1"}}}, actualstate.Missing, "i-n1"},
		"under an ID that may be this one": {[]listing{{"data": {"zones/z/i-n0"}}}, actualstate.Consistent, "zones/z/i-n0"},
	} {
		cache := actualstate.New(fake.Driver, nil)
		cache.SetCSINode(objects.CSINode("n1", fake.Driver, "i-n1"))
		cache.SetPersistentVolume(volume("data"))
		cache.SetVolumeAttachment(attached())
		for _, listed := range c.listings {
			cache.BeginListing()
			cache.EndListing(listed)
		}
		if got, strays := cache.Attachment(here).Listing, strings.Join(cache.Strays("data"), ","); got != c.want || strays != c.strays || cache.Strays("of another cluster") != nil {
			t.Errorf("%s: got %v and strays %q", name, got, strays)
		}
	}
}

func TestAListingSaysNothingOfAVolumeThatChangedMeanwhile(t *testing.T) {
	cache := actualstate.New(fake.Driver, nil)
	cache.SetPersistentVolume(volume("data"))
	cache.SetVolumeAttachment(attached())
	cache.BeginListing()
	cache.Touch(here)
	changed, _ := cache.EndListing(map[string][]string{"data": nil})
	expect(t, changed == nil, "an attach in flight not to count as missing")

	cache.BeginListing()
	cache.DeleteVolumeAttachment(attached().Name)
	_, strayed := cache.EndListing(map[string][]string{"data": {"i-n0"}})
	expect(t, strayed == nil, "a detach in flight not to count as a stray")

	cache.BeginListing()
	_, strayed = cache.EndListing(map[string][]string{"data": {"i-n0"}})
	cache.SetVolumeAttachment(attached())
	expect(t, len(strayed) == 1 && len(cache.Strays("data")) == 0, "a record to explain a stray")
}

func FuzzWhatIsSavedIsReadBack(f *testing.F) {
	for _, handle := range []string{"a/b^c", `"\`, "卷\u2028", "<&>", "\x00"} {
		f.Add(handle, "i-0")
	}
	f.Fuzz(func(t *testing.T, handle, nodeID string) {
		if handle == "" || strings.ToValidUTF8(handle+" "+nodeID, "") != handle+" "+nodeID {
			return
		}
		want, va := actualstate.Saved{Handle: handle, NodeID: nodeID}, harness.Request(handle, "n0")
		va.Annotations = want.Annotations()
		cache := actualstate.New(fake.Driver, nil)
		if cache.SetVolumeAttachment(va); !cache.Record(va.Name).Intact || cache.Record(va.Name).Saved != want {
			t.Errorf("got %+v", cache.Record(va.Name))
		}
	})
}
