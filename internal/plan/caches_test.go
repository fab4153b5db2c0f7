package plan

import (
	"cmp"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/objects"
)

const (
	driver = "disk.example.com"
	bootID = "6f1c0f0e-3c58-4d0b-9a55-0d6c3b1e7a10"
)

var here = mooring.Placement{Handle: "data", Node: "n0"}

// scene is the input of a decision: the volume "data" is attached to n0, which reports it in use, and no pod wants it.
type scene struct {
	desired *desiredstate.Cache
	actual  *actualstate.Cache
	policy  Policy
	now     time.Time
	node    *v1.Node
	record  *storagev1.VolumeAttachment
}

func newScene(fences bool) *scene {
	s := &scene{
		desired: desiredstate.New(driver, nil), actual: actualstate.New(driver, nil), now: time.Now(),
		policy: Policy{Driver: driver, DetachFences: func(mooring.Volume) bool { return fences }},
	}
	pv, claim := objects.Bound("data", objects.Spec(driver, "data"))
	s.desired.SetPersistentVolume(pv)
	s.actual.SetPersistentVolume(pv)
	s.desired.SetClaim(claim)
	for _, name := range []string{"n2", "n1", "n0"} {
		s.node = objects.Node(name)
		s.node.UID, s.node.Status.VolumesInUse = types.UID(name), []v1.UniqueVolumeName{mooring.UniqueName(driver, "data")}
		s.node.Status.NodeInfo.BootID = bootID
		s.actual.SetCSINode(objects.CSINode(name, driver, "i-"+name), s.now)
		s.editNode(func(*v1.Node) {})
	}
	s.record = objects.Request(driver, "data", "n0")
	s.record.Finalizers, s.record.Status.Attached = []string{record.Finalizer(driver)}, true
	s.record.Annotations = actualstate.Saved{
		Handle: "data", ClaimNamespace: objects.Namespace, ClaimName: "data", NodeID: "i-n0", NodeUID: "n0", BootID: bootID, Fences: fences, Owned: true,
	}.Annotations()
	s.actual.SetVolumeAttachment(s.record, s.now)
	return s
}

func (s *scene) editNode(change func(*v1.Node)) {
	change(s.node)
	s.desired.SetNode(s.node)
	s.actual.SetNode(s.node, s.now)
}

func (s *scene) editRecord(change func(*storagev1.VolumeAttachment)) {
	change(s.record)
	s.actual.SetVolumeAttachment(s.record, s.now)
}

func (s *scene) pod(name, node string, change ...func(*v1.Pod)) {
	pod := objects.Pod(name, node, "data")
	pod.UID, pod.Status.ContainerStatuses = types.UID(name), []v1.ContainerStatus{{}}
	for _, f := range change {
		f(pod)
	}
	s.desired.SetPod(pod, s.now)
}

func (s *scene) unknown() {
	s.editNode(func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown })
}

func (s *scene) taint(key string) {
	s.editNode(func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: key}} })
}

// renew has n0's kubelet renew its Lease, for the last time.
func (s *scene) renew() {
	for _, at := range []time.Time{s.now.Add(-time.Second), s.now} {
		s.actual.SetLease(objects.Lease("n0", at, 40*time.Second), s.now)
	}
}

func (s *scene) runOut() {
	s.renew()
	s.after(40 * time.Second)
}

func (s *scene) saysOff() {
	look, _ := s.actual.Machines().NextLook(s.actual.Machines().Last("n0"), machine.Ask, time.Second)
	s.actual.Machines().SetFinding(look, machine.Missed, s.now, s.now, time.Second)
}

func (s *scene) list(nodeIDs ...string) {
	s.actual.Reports().BeginListing(s.now)
	s.actual.Reports().EndListing(map[string][]string{"data": nodeIDs}, time.Minute)
}

func (s *scene) deleteNode() {
	s.desired.DeleteNode("n0")
	s.actual.DeleteNode("n0", s.node, s.now)
}

func (s *scene) namesake(nodeID, boot string) {
	s.deleteNode()
	s.actual.SetCSINode(objects.CSINode("n0", driver, nodeID), s.now)
	s.editNode(func(n *v1.Node) { n.UID, n.Status.NodeInfo.BootID, n.Status.VolumesInUse = "namesake", boot, nil })
}

func (s *scene) override(value string) {
	s.editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations[mooring.AnnotationOverride] = value })
}

func (s *scene) brake() {
	for _, name := range []string{"a", "b", "c", "d"} {
		silent := objects.Node(name)
		silent.Status.Conditions[0].Status = v1.ConditionUnknown
		s.actual.SetNode(silent, s.now)
	}
}

func (s *scene) planner() *Planner {
	s.actual.Advance(s.now)
	return s.policy.On(View{Desired: s.desired, Actual: s.actual, Now: s.now})
}

// decide does the bookkeeping that a loop owes, and returns the step for a node as one word.
func (s *scene) decide(node string) string {
	for _, step := range s.planner().Volume("data") {
		if step.Action == Record {
			s.editRecord(func(va *storagev1.VolumeAttachment) {
				va.Annotations, va.Status.Attached = step.VolumeAttachment().Annotations, step.Attached
			})
			return s.decide(node)
		}
		if step.Node == node && step.Attachment.Force {
			return "force:" + string(step.Attachment.Proof)
		}
		if step.Node == node {
			return cmp.Or(string(step.Action), string(step.Wait.Reason))
		}
	}
	return ""
}

func (s *scene) after(d time.Duration) {
	s.decide("n0")
	s.now = s.now.Add(d)
}

func TestEachRowOfTheNodeStateTable(t *testing.T) {
	const cloudShutdown = "node.cloudprovider.kubernetes.io/shutdown"
	pastDeadline := func(p *v1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Second))) }
	for _, c := range []struct {
		name             string
		set              func(*scene)
		fenced, unfenced string
	}{
		{"Down: out of service", func(s *scene) { s.taint(v1.TaintNodeOutOfService); s.runOut() }, "force:Taint", "force:Taint"},
		{"Down: marked", func(s *scene) {
			s.editNode(func(n *v1.Node) { n.Annotations[record.KeyDown] = `{"v":1,"nodeUID":"n0","bootID":"` + bootID + `"}` })
		}, "force:MarkDown", "force:MarkDown"},
		{"Down: says the backend", func(s *scene) { s.unknown(); s.saysOff() }, "force:MachineOff", "force:MachineOff"},
		{"Down: under the brake", func(s *scene) { s.unknown(); s.taint(v1.TaintNodeOutOfService); s.brake() }, "force:Taint", "force:Taint"},

		{"Live", func(*scene) {}, "Mounted", "Mounted"},
		{"Live: for a day", func(s *scene) { s.policy.ForceDetachAfter = time.Second; s.after(24 * time.Hour) }, "Mounted", "Mounted"},
		{"Live: not ready", func(s *scene) { s.editNode(func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionFalse }) }, "Mounted", "Mounted"},
		{"Live: unknown, and renewing", func(s *scene) { s.unknown(); s.renew() }, "Mounted", "Mounted"},
		{"Live: tainted, and renewing", func(s *scene) { s.taint(v1.TaintNodeOutOfService); s.renew() }, "Mounted", "Mounted"},
		{"Live: whatever an operator says", func(s *scene) { s.override(mooring.OverrideDetached) }, "Mounted", "Mounted"},
		{"Live: unmounted", func(s *scene) { s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = nil }) }, "Detach", "Detach"},
		{"Live: never confirmed", func(s *scene) { s.editRecord(func(va *storagev1.VolumeAttachment) { va.Status.Attached = false }) }, "Detach", "Detach"},
		{"Live: a pod past its deadline", func(s *scene) { s.pod("old", "n0", pastDeadline) }, "", ""},

		{"Unreachable", func(s *scene) { s.unknown(); s.runOut() }, "force:Fence", "CannotFence"},
		{"Unreachable: once the Lease runs out", func(s *scene) { s.unknown(); s.renew(); s.after(40 * time.Second) }, "force:Fence", "CannotFence"},
		{"Unreachable: suspended, or shut down", func(s *scene) { s.unknown(); s.taint(cloudShutdown) }, "force:Fence", "CannotFence"},
		{"Unreachable: and deleted", func(s *scene) { s.pod("old", "n0"); s.unknown(); s.deleteNode() }, "force:Fence", "CannotFence"},
		{"Unreachable: a pod past its deadline", func(s *scene) { s.pod("old", "n0", pastDeadline); s.unknown() }, "force:Fence", "CannotFence"},
		{"Unreachable: a pod that is not deleted", func(s *scene) { s.pod("old", "n0"); s.unknown() }, "", ""},
		{"Unreachable: under the brake", func(s *scene) { s.unknown(); s.brake() }, "OutageBrake", "CannotFence"},
		{"Unreachable: before the timeout", func(s *scene) { s.unknown(); s.policy.ForceDetachAfter = time.Minute; s.after(59 * time.Second) }, "force:Fence", "CannotFence"},
		{"Unreachable: after it", func(s *scene) { s.unknown(); s.policy.ForceDetachAfter = time.Minute; s.after(time.Minute) }, "force:Fence", "force:Timeout"},
		{"Unreachable: after it, under the brake", func(s *scene) { s.unknown(); s.brake(); s.policy.ForceDetachAfter = time.Minute; s.after(time.Minute) }, "OutageBrake", "OutageBrake"},
		{"Unreachable: says an operator", func(s *scene) { s.unknown(); s.brake(); s.override(" Machine-Off\n") }, "force:Operator", "force:Operator"},
		{"Unreachable: and no longer listed", func(s *scene) { s.list("i-n0"); s.unknown(); s.list(); s.list() }, "force:NotListed", "force:NotListed"},
		{"Unreachable: and never listed", func(s *scene) { s.unknown(); s.list(); s.list() }, "force:Fence", "CannotFence"},
		{"Unreachable: with the PV gone", func(s *scene) { s.unknown(); s.desired.DeletePersistentVolume("data") }, "force:Fence", "CannotFence"},

		{"Vanished", func(s *scene) { s.deleteNode(); s.after(59 * time.Second) }, "NodeVanished", "CannotFence"},
		{"Vanished: for a minute", func(s *scene) { s.deleteNode(); s.after(time.Minute) }, "force:Fence", "CannotFence"},
		{"Vanished: with a pod left", func(s *scene) { s.pod("old", "n0"); s.deleteNode(); s.after(time.Hour) }, "NodeVanished", "CannotFence"},
		{"Vanished: unmounted first", func(s *scene) { s.node.Status.VolumesInUse = nil; s.deleteNode() }, "Detach", "Detach"},
		{"Vanished: by a tombstone", func(s *scene) {
			s.unknown()
			s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = nil })
			s.actual.DeleteNode("n0", nil, s.now)
		}, "NodeVanished", "CannotFence"},
		{"Vanished: Live by its Lease to the end", func(s *scene) {
			s.pod("old", "n0")
			s.unknown()
			s.renew()
			s.after(0)
			s.actual.DeleteCSINode("n0", s.now)
			s.deleteNode()
		}, "NodeVanished", "CannotFence"},
		{"Vanished: behind a namesake", func(s *scene) { s.pod("old", "n0"); s.namesake("i-next", "next") }, "NodeVanished", "CannotFence"},
		{"Vanished: behind a namesake for a minute", func(s *scene) { s.pod("old", "n0"); s.namesake("i-next", "next"); s.after(time.Minute) }, "force:Fence", "CannotFence"},

		{"registered again: the last list holds", func(s *scene) { s.namesake("i-n0", bootID); s.after(59 * time.Second) }, "Mounted", "Mounted"},
		{"registered again: for a minute", func(s *scene) { s.namesake("i-n0", bootID); s.after(time.Minute) }, "Detach", "Detach"},
		{"registered again: and still attached", func(s *scene) { s.pod("old", "n0"); s.namesake("i-n0", bootID) }, "", ""},
		{"registered again: under a new ID, in the same boot", func(s *scene) { s.pod("old", "n0"); s.namesake("i-renamed", bootID) }, "", ""},
		{"recreated: attached again", func(s *scene) { s.pod("old", "n0"); s.namesake("i-n0", "next") }, "Attach", "Attach"},
		{"recreated: with no driver yet", func(s *scene) { s.pod("old", "n0"); s.namesake("", "next") }, "NoNodeID", "NoNodeID"},
		{"a claim that does not resolve", func(s *scene) {
			s.pod("old", "n0")
			s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = nil })
			s.desired.DeleteClaim(types.NamespacedName{Namespace: objects.Namespace, Name: "data"})
		}, "ClaimUnresolved", "ClaimUnresolved"},
	} {
		for fences, want := range map[bool]string{true: c.fenced, false: c.unfenced} {
			s := newScene(fences)
			if c.set(s); s.decide("n0") != want {
				t.Errorf("%s, fences=%t: got %q, want %q", c.name, fences, s.decide("n0"), want)
			}
		}
	}
}

func TestWhoGetsASingleNodeVolume(t *testing.T) {
	created := func(age time.Duration) func(*v1.Pod) {
		return func(p *v1.Pod) { p.CreationTimestamp = metav1.NewTime(time.Now().Add(-age)) }
	}
	for name, c := range map[string]struct {
		set  func(*scene)
		want [3]string
	}{
		"the holder keeps it":            {func(*scene) {}, [3]string{"StillWanted", "HeldElsewhere", "HeldElsewhere"}},
		"so does an uncertain one":       {uncertain, [3]string{"Attach", "HeldElsewhere", "HeldElsewhere"}},
		"unless it can never be settled": {func(s *scene) { uncertain(s); s.unknown() }, [3]string{"Detach", "HeldElsewhere", "HeldElsewhere"}},
		"otherwise the oldest pod wins":  {free, [3]string{"HeldElsewhere", "HeldElsewhere", "Attach"}},
		"if its node is Live": {func(s *scene) {
			free(s)
			s.pod("eldest", "n0", created(time.Hour))
			s.unknown()
		}, [3]string{"NodeNotLive", "HeldElsewhere", "Attach"}},
	} {
		s := newScene(true)
		for i, node := range []string{"n0", "n1", "n2"} {
			s.pod(node, node, created(time.Duration(i)*time.Minute))
		}
		c.set(s)
		if got := [3]string{s.decide("n0"), s.decide("n1"), s.decide("n2")}; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func FuzzADamagedAnnotationNeverForcesADetach(f *testing.F) {
	intact := newScene(false).record.Annotations[record.KeyRecord]
	for which := range uint8(7) {
		for _, damage := range []string{"", "null", "{", intact[1:], strings.Replace(intact, "i-n0", "i-n9", 1), strings.Replace(intact, `"owned"`, `"fences"`, 1), `{"v":2}`, "\xff"} {
			f.Add(which, damage)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, damage string) {
		// One scene has a Live node and a backend that fences. The other has a silent node, and no PV to ask about.
		for _, fences := range []bool{true, false} {
			s := newScene(fences)
			if !fences {
				s.unknown()
				s.desired.DeletePersistentVolume("data")
			}
			onRecord, onNode := []string{record.KeyRecord, record.KeyNodeID, record.KeyWait, mooring.AnnotationOverride}, []string{record.KeyDown, record.KeyDeadMounts(driver)}
			switch i := int(which % 7); {
			case strings.Contains(strings.ToLower(damage), "machine-off") || strings.Contains(strings.ToLower(damage), "detached") || strings.Contains(damage, `"nodeUID":"n0"`) && i == 4:
				return // that is no damage, but what an operator would write
			case i < 4:
				s.editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations[onRecord[i]] = damage })
			case i < 6:
				s.editNode(func(n *v1.Node) { n.Annotations[onNode[i-4]] = damage })
			default:
				s.editRecord(func(va *storagev1.VolumeAttachment) {
					va.Annotations[record.KeyRecord], va.Annotations[record.KeyNodeID] = damage, damage
				})
			}
			s.after(24 * time.Hour)
			if got := s.decide("n0"); got == "Detach" || strings.HasPrefix(got, "force") {
				t.Errorf("annotation %d as %q gives %s", which%7, damage, got)
			}
		}
	})
}
