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
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/objects"
)

const driver = "disk.example.com"

var (
	here  = mooring.Placement{Handle: "data", Node: "n0"}
	saved = actualstate.Saved{Handle: "data", NodeID: "i-n0", NodeUID: "n0", BootID: "boot-n0", Fences: true}
	now   = time.Now()
)

func attached() *storagev1.VolumeAttachment {
	va := objects.Request(driver, "data", "n0")
	va.UID, va.Annotations, va.Finalizers, va.Status.Attached = "first", saved.Annotations(), []string{record.Finalizer(driver)}, true
	return va
}

func node(inUse ...string) *v1.Node {
	n := objects.Node("n0")
	n.UID = "n0"
	for _, handle := range inUse {
		n.Status.VolumesInUse = append(n.Status.VolumesInUse, mooring.UniqueName(driver, handle))
	}
	return n
}

func volume(handle string) *v1.PersistentVolume {
	pv, _ := objects.Bound("data", objects.Spec(driver, handle))
	return pv
}

// force does to the cache what a forced detach does.
func force(cache *actualstate.Cache) {
	cache.SetVolumeAttachment(attached(), now)
	cache.AddDeadMount(here, now)
	cache.Release(here)
	cache.DeleteVolumeAttachment(attached().Name)
}

func expect(t *testing.T, ok bool, what string) {
	t.Helper()
	if !ok {
		t.Fatal("expected " + what)
	}
}

func Example() {
	cache := actualstate.New(driver, nil)
	cache.SetNode(node("data"), now)
	fmt.Println(cache.SetVolumeAttachment(attached(), now))

	// A record outlives its Node, and so does what the Node last reported.
	cache.DeleteNode("n0", node("data"), now)
	holder := cache.Attachment(here).Holder()
	fmt.Println(holder.Phase(), cache.Whereabouts(holder, now).MayBeMounted)
	// Output:
	// [{data n0}]
	// attached true
}

func TestAPhaseFollowsTheRecord(t *testing.T) {
	for want, change := range map[actualstate.Phase]func(*storagev1.VolumeAttachment){
		actualstate.Attached:  func(va *storagev1.VolumeAttachment) { va.Finalizers = nil },
		actualstate.Uncertain: func(va *storagev1.VolumeAttachment) { va.Status.Attached = false },
		actualstate.Detaching: func(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.Now()) },
		actualstate.Requested: func(va *storagev1.VolumeAttachment) { *va = *objects.Request(driver, "data", "n0") },
	} {
		cache, va := actualstate.New(driver, nil), attached()
		cache.SetVolumeAttachment(va, now)
		change(va)
		cache.SetVolumeAttachment(va, now)
		expect(t, cache.Record(va.Name).Phase() == want && cache.Count(want) == 1 && cache.Names("data"), string(want))
		va.Spec.Attacher = "other"
		cache.SetVolumeAttachment(va, now)
		expect(t, cache.Count(want) == 0 && !cache.Names("data") && len(slices.Collect(cache.Placements())) == 0, "another driver's record to be ignored")
	}
}

func TestARecordThatSavedNothingIsIdentifiedByItsPV(t *testing.T) {
	cache, va := actualstate.New(driver, nil), attached()
	va.Annotations = nil
	cache.SetVolumeAttachment(va, now)
	expect(t, cache.Attachment(here) == nil && cache.UnidentifiedHolder("data") != nil && cache.UnidentifiedHolder("other") == nil, "its name alone to tell")
	cache.SetPersistentVolume(volume("another"))
	expect(t, cache.Record(va.Name).Kind == actualstate.Unidentified, "a PV of another handle not to fit")

	changed := cache.SetPersistentVolume(volume("data"))
	expect(t, slices.Contains(changed, here) && cache.UnidentifiedHolder("data") == nil, "its PV to identify it")
	expect(t, slices.Equal(cache.DeletePersistentVolume("data"), []mooring.Placement{here}) && cache.DeletePersistentVolume("data") == nil, "one change")
	cache.SetVolumeAttachment(va, now)
	expect(t, slices.Equal(slices.Collect(cache.Nodes("data")), []string{"n0"}), "it to stay identified")
}

func TestARecordRemovedUnderAMountIsKeptAsLost(t *testing.T) {
	for _, released := range []bool{false, true} {
		cache := actualstate.New(driver, nil)
		cache.SetNode(node("data"), now)
		if cache.SetVolumeAttachment(attached(), now); released {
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
	cache := actualstate.New(driver, nil)
	cache.SetVolumeAttachment(attached(), now)
	cache.SetNode(node("a", "b", "data"), now)
	expect(t, slices.Contains(cache.Advance(now), "n0"), "a new Node to be a change of machine")
	next := node("data", "c", "a")
	next.Status.VolumesInUse = append(next.Status.VolumesInUse, "kubernetes.io/csi/other^x", "junk")
	changed := cache.SetNode(next, now)
	expect(t, len(cache.Advance(now)) == 0 && slices.Equal(changed, []mooring.Placement{{Handle: "b", Node: "n0"}, {Handle: "c", Node: "n0"}}), "b and c")
}

func TestACSINodeOfAnEarlierNodeGivesNoID(t *testing.T) {
	cache, csiNode := actualstate.New(driver, nil), objects.CSINode("n0", driver, "i-old")
	cache.SetNode(node(), now)
	csiNode.OwnerReferences = []metav1.OwnerReference{{Kind: "Node", UID: "earlier"}}
	cache.SetCSINode(csiNode, now)
	expect(t, cache.Machines().Present("n0").NodeID == "", "no ID")
	csiNode.OwnerReferences[0].UID = "n0"
	cache.SetCSINode(csiNode, now)
	expect(t, cache.Machines().Present("n0").NodeID == "i-old", "the ID")
}

func TestADeletedNodeIsForgottenInTheEnd(t *testing.T) {
	cache := actualstate.New(driver, nil)
	cache.SetNode(node(), now)
	cache.DeleteNode("n0", nil, now)
	cache.Sweep(now)
	expect(t, len(slices.Collect(cache.Machines().Names())) == 1, "it to be remembered at first")
	cache.Sweep(now.Add(2 * time.Hour))
	expect(t, len(slices.Collect(cache.Machines().Names())) == 0, "nothing to be left")
}

func TestAClearedDeadMountStaysClearedWhileItsAnnotationIsStillThere(t *testing.T) {
	cache, n := actualstate.New(driver, nil), node("data")
	n.CreationTimestamp = metav1.NewTime(now)
	cache.SetNode(n, now)
	force(cache)
	n.Annotations[record.KeyDeadMounts(driver)] = cache.DeadMountAnnotation("n0", now)
	cache.SetNode(n, now)
	for _, n.Status.VolumesInUse = range [][]v1.UniqueVolumeName{nil, nil, node("data").Status.VolumesInUse} {
		cache.SetNode(n, now)
		expect(t, !cache.DeadMount(here, now), "no dead mount")
	}
}

func TestADeadMountLastsUntilItIsUnmountedOrTheMachineReboots(t *testing.T) {
	later := now.Add(time.Minute)
	stored := func() (*actualstate.Cache, *v1.Node) {
		cache, n := actualstate.New(driver, nil), node("data")
		n.CreationTimestamp = metav1.NewTime(now)
		cache.SetNode(n, now)
		force(cache)
		n.Annotations[record.KeyDeadMounts(driver)] = cache.DeadMountAnnotation("n0", now)
		cache = actualstate.New(driver, nil)
		cache.SetNode(n, now)
		expect(t, cache.DeadMount(here, later), "it to outlast a restart")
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
		value := cache.DeadMountAnnotation("n0", later)
		expect(t, !cache.DeadMount(here, later) && value == "", name+" to end it")
	}
}

func TestADeadMountAwaitsANodeThatRegistersAgain(t *testing.T) {
	cache, again := actualstate.New(driver, nil), node()
	force(cache)
	again.UID, again.CreationTimestamp = "again", metav1.NewTime(now)
	cache.SetNode(again, now)
	expect(t, cache.DeadMount(here, now), "it to count before the kubelet's first report")
	again.Annotations[record.KeyDeadMounts(driver)] = cache.DeadMountAnnotation("n0", now)
	cache = actualstate.New(driver, nil)
	cache.SetNode(again, now)
	expect(t, cache.DeadMount(here, now), "the next leader to think so too")
	expect(t, !cache.DeadMount(here, now.Add(time.Minute)), "it to lapse if that never lists it")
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
		cache, n := actualstate.New(driver, nil), node("data")
		n.UID, n.Status.NodeInfo.BootID = c.uid, "next"
		cache.SetNode(n, now)
		cache.SetCSINode(objects.CSINode("n0", driver, c.nodeID), now)
		if c.deleted {
			cache.DeleteNode("n0", n, now)
			cache.DeleteCSINode("n0", now)
			n.UID = "returned"
		}
		force(cache)
		cache.SetNode(n, now)
		if got := cache.DeadMount(here, now.Add(time.Hour)); got != c.dead {
			t.Errorf("%s: the mount is dead: %t", name, got)
		}
	}
}

func TestADeadMountIsNotPutDownToANodeOlderThanItsRecord(t *testing.T) {
	cache, older, successor := actualstate.New(driver, nil), node(), node()
	older.UID, older.Status.NodeInfo.BootID, successor.Status.NodeInfo.BootID = "older", "long ago", "successor"
	cache.SetCSINode(objects.CSINode("n0", driver, "i-n0"), now)
	cache.DeleteNode("n0", older, now)
	cache.SetNode(successor, now)
	cache.SetCSINode(objects.CSINode("n0", driver, "i-other"), now)
	force(cache)
	cache.SetNode(node("data"), now)
	expect(t, cache.DeadMount(here, now), "it to await the boot that was saved")
}

func FuzzWhatIsSavedIsReadBack(f *testing.F) {
	for _, handle := range []string{"a/b^c", `"\`, "卷\u2028", "<&>", "\x00"} {
		f.Add(handle, "i-0")
	}
	f.Fuzz(func(t *testing.T, handle, nodeID string) {
		if handle == "" || strings.ToValidUTF8(handle+" "+nodeID, "") != handle+" "+nodeID {
			return
		}
		want, va := actualstate.Saved{Handle: handle, NodeID: nodeID}, objects.Request(driver, handle, "n0")
		va.Annotations = want.Annotations()
		cache := actualstate.New(driver, nil)
		if cache.SetVolumeAttachment(va, now); !cache.Record(va.Name).Intact || cache.Record(va.Name).Saved != want {
			t.Errorf("got %+v", cache.Record(va.Name))
		}
	})
}

func TestANodeIsRememberedWhileItExistsOrHasARecord(t *testing.T) {
	exists, recorded := actualstate.New(driver, nil), actualstate.New(driver, nil)
	exists.SetNode(node(), now)
	recorded.SetVolumeAttachment(attached(), now)
	for _, cache := range []*actualstate.Cache{exists, recorded} {
		cache.Sweep(now)
		cache.Sweep(now.Add(2 * time.Hour))
		expect(t, len(slices.Collect(cache.Machines().Names())) == 1, "it to be kept")
	}
}

func TestADeadMountIsOnlyOnTheMachineThatHadIt(t *testing.T) {
	forced := func(boot string) *history {
		h := newHistory().editNode(func(n *v1.Node) { n.Status.NodeInfo.BootID = boot }).saves(func(s *actualstate.Saved) { s.BootID = boot })
		h.AddDeadMount(here, h.now)
		expect(t, h.DeadMount(here, h.now), "a dead mount")
		return h
	}
	for name, h := range map[string]*history{
		"a deleted Node":                  forced(bootID).deleted(),
		"a namesake that gives no boot":   forced(bootID).deleted().registers(""),
		"a namesake, if neither gave one": forced("").deleted().registers(""),
		"a namesake with the same count":  forced("7").deleted().registers("7").id("i-next"),
	} {
		expect(t, !h.DeadMount(here, h.now), "no dead mount on "+name)
	}
	h := forced("")
	h.node.Annotations[record.KeyDeadMounts(driver)] = h.DeadMountAnnotation("n0", now)
	expect(t, h.restarted().DeadMount(here, now), "one on a Node with no boot ID to outlast a restart")
	expect(t, !h.DeadMount(mooring.Placement{Handle: "other", Node: "n0"}, now), "none of another volume")
}

func TestAnEntryWithNoRecordIsUnrecorded(t *testing.T) {
	cache, n := actualstate.New(driver, nil), node()
	for _, handle := range []string{"data", "stale"} {
		n.Status.VolumesAttached = append(n.Status.VolumesAttached, v1.AttachedVolume{Name: mooring.UniqueName(driver, handle)})
	}
	cache.SetNode(n, now)
	cache.SetVolumeAttachment(attached(), now)
	expect(t, slices.Equal(cache.Unrecorded("n0"), []mooring.Placement{{Handle: "stale", Node: "n0"}}), "only the stale one")
}
