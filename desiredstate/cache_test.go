package desiredstate_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/test/objects"
)

const driver = "disk.example.com"

var (
	here = mooring.Placement{Handle: "vol-1", Node: "n0"}
	now  = time.Now()
)

// volumes has each description of vol-1, and whether a pod uses it.
func volumes(c *desiredstate.Cache) map[string]bool {
	used := map[string]bool{}
	for v, isUsed := range c.Volumes("vol-1") {
		used[v.PersistentVolume] = isUsed
	}
	return used
}

func key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: objects.Namespace, Name: name}
}

func filled() *desiredstate.Cache {
	c := desiredstate.New(driver, nil)
	pv, claim := objects.Bound("data", objects.Spec(driver, "vol-1"))
	c.SetPersistentVolume(pv)
	c.SetClaim(claim)
	c.SetNode(objects.Node("n0"))
	return c
}

func wanting(c *desiredstate.Cache, p mooring.Placement) (names []string) {
	for pod := range c.Wants(p) {
		names = append(names, pod.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func Example() {
	cache := filled() // has node n0, and the claim "data" on volume vol-1
	fmt.Println(cache.SetPod(objects.Pod("db", "n0", "data"), now), wanting(cache, here))
	fmt.Println(cache.DeleteNode("n0"), wanting(cache, here))
	fmt.Println(cache.SetNode(objects.Node("n0")), wanting(cache, here))
	// Output:
	// [{vol-1 n0}] [db]
	// [{vol-1 n0}] []
	// [{vol-1 n0}] [db]
}

func TestWhichPodsWantTheirVolumes(t *testing.T) {
	running := []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}}
	stopped := []v1.ContainerStatus{{State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}}}
	for name, c := range map[string]struct {
		status         v1.PodStatus
		deleted, wants bool
	}{
		"pending":                         {v1.PodStatus{Phase: v1.PodPending}, false, true},
		"running with reason Terminated":  {v1.PodStatus{Phase: v1.PodRunning, Reason: "Terminated", ContainerStatuses: stopped}, false, true},
		"failed":                          {v1.PodStatus{Phase: v1.PodFailed, ContainerStatuses: running}, false, false},
		"succeeded":                       {v1.PodStatus{Phase: v1.PodSucceeded}, false, false},
		"deleted and running":             {v1.PodStatus{ContainerStatuses: running}, true, true},
		"deleted, with a sidecar running": {v1.PodStatus{ContainerStatuses: stopped, InitContainerStatuses: running}, true, true},
		"deleted, and being debugged":     {v1.PodStatus{ContainerStatuses: stopped, EphemeralContainerStatuses: running}, true, true},
		"deleted and stopped":             {v1.PodStatus{ContainerStatuses: stopped}, true, false},
		"deleted before it started":       {v1.PodStatus{}, true, false},
	} {
		cache, pod := filled(), objects.Pod("db", "n0", "data")
		cache.SetPod(pod, now)
		if pod.Status = c.status; c.deleted {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		if cache.SetPod(pod, now); (wanting(cache, here) != nil) != c.wants {
			t.Errorf("%s: wants is not %t", name, c.wants)
		}
	}
}

func TestTheEarliestDeadlineCounts(t *testing.T) {
	cache, pod, first := filled(), objects.Pod("db", "n0", "data"), time.Now()
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{}}
	for _, deadline := range []time.Time{first.Add(time.Minute), first, first.Add(time.Hour)} {
		pod.DeletionTimestamp = new(metav1.NewTime(deadline))
		cache.SetPod(pod, now)
	}
	got := slices.Collect(maps.Keys(maps.Collect(cache.Wants(here))))
	if len(got) != 1 || !got[0].Deadline.Equal(first) {
		t.Errorf("got %+v", got)
	}
}

func TestAnEphemeralClaimMustBelongToItsPod(t *testing.T) {
	cache, pod := filled(), objects.Pod("db", "n0")
	pod.UID, pod.Spec.Volumes = "db", []v1.Volume{{Name: "tmp", Ephemeral: &v1.EphemeralVolumeSource{}}}
	pv, claim := objects.Bound("db-tmp", objects.Spec(driver, "vol-1"))
	cache.SetPod(pod, now)
	cache.SetPersistentVolume(pv)
	for owner, wants := range map[types.UID]bool{"db": true, "earlier-db": false, "": false} {
		claim.OwnerReferences = []metav1.OwnerReference{{UID: owner, Controller: new(true)}}
		cache.SetClaim(claim)
		if unresolved := len(slices.Collect(cache.Unresolved("n0", key("db-tmp")))) > 0; (wanting(cache, here) != nil) != wants || unresolved == wants {
			t.Errorf("owned by %s: wanted by %v, unresolved %t", owner, wanting(cache, here), unresolved)
		}
	}
}

func TestADriverThatNeedsNoAttachIsWantedNowhere(t *testing.T) {
	cache := filled()
	cache.SetPod(objects.Pod("db", "n0", "data"), now)
	registration := &storagev1.CSIDriver{Name: "other", Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}}
	if changed := cache.SetCSIDriver(registration); changed != nil {
		t.Errorf("another driver changed %v", changed)
	}
	registration.Name = driver
	if changed := cache.SetCSIDriver(registration); !slices.Contains(changed, here) || wanting(cache, here) != nil {
		t.Errorf("changed %v, wanted by %v", changed, wanting(cache, here))
	}
	if cache.DeleteCSIDriver(driver); wanting(cache, here) == nil {
		t.Error("a driver with no CSIDriver needs attaching")
	}
}

func TestOnlyInlineVolumesOfAMigratedPluginCount(t *testing.T) {
	cache, pod := desiredstate.New("ebs.csi.aws.com", intree.Translator{}), objects.Pod("db", "n0")
	cache.SetNode(objects.Node("n0"))
	pod.Spec.Volumes = []v1.Volume{
		{CSI: &v1.CSIVolumeSource{Driver: "ebs.csi.aws.com"}},
		{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: "d"}},
	}
	if cache.Concerns(pod) || cache.SetPod(pod, now) != nil {
		t.Error("an inline CSI volume, or another plugin's, counts")
	}
	pod.Spec.Volumes[0].VolumeSource = v1.VolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/vol-1"}}
	if changed := cache.SetPod(pod, now); !cache.Concerns(pod) || !slices.Equal(changed, []mooring.Placement{here}) || !volumes(cache)[""] {
		t.Errorf("changed %v", changed)
	}
	if cache.DeletePod(key("db"), now); len(volumes(cache)) > 0 {
		t.Error("the volume outlives its pod")
	}
}

func TestOfTwoPVsWithOneHandleOnlyThePodsIsInUse(t *testing.T) {
	cache := filled()
	twin, _ := objects.Bound("twin", objects.Spec(driver, "vol-1", v1.ReadWriteMany))
	cache.SetPersistentVolume(twin)
	cache.SetPod(objects.Pod("db", "n0", "data"), now)
	if got := volumes(cache); !maps.Equal(got, map[string]bool{"data": true, "twin": false}) {
		t.Errorf("got %v", got)
	}
	if cache.DeletePersistentVolume("data"); !maps.Equal(volumes(cache), map[string]bool{"twin": false}) {
		t.Errorf("got %v", volumes(cache))
	}
}

func TestAPodThatTheCacheHasNotSeenIsOverlooked(t *testing.T) {
	cache, pod := filled(), objects.Pod("db", "n0", "data")
	if !cache.Overlooks(pod, "vol-1", key("other")) || !cache.Overlooks(objects.Pod("db", "n0", "new"), "vol-1", key("new")) || cache.Overlooks(pod, "vol-2", key("other")) {
		t.Error("a new pod is misjudged")
	}
	if cache.SetPod(pod, now); cache.Overlooks(pod, "vol-1", key("data")) {
		t.Error("a known pod is overlooked")
	}
}

// model works the answer out from scratch.
type model struct {
	pods    map[string]*v1.Pod
	claims  map[string]*v1.PersistentVolumeClaim
	volumes map[string]*v1.PersistentVolume
	nodes   map[string]bool
}

// boundTo returns nil for a claim that leads to no PV.
func (m model) boundTo(name string) *v1.CSIPersistentVolumeSource {
	claim := m.claims[name]
	if claim == nil || claim.Status.Phase != v1.ClaimBound {
		return nil
	}
	pv := m.volumes[claim.Spec.VolumeName]
	if pv == nil || pv.Spec.CSI.Driver == driver && pv.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	return pv.Spec.CSI
}

func (m model) podsOn(node string, match func(claim string) bool) (names []string) {
	for name, pod := range m.pods {
		if pod.Spec.NodeName == node && slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return match(v.PersistentVolumeClaim.ClaimName) }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m model) wanting(p mooring.Placement) []string {
	return m.podsOn(p.Node, func(claim string) bool {
		source := m.boundTo(claim)
		return m.nodes[p.Node] && source != nil && source.Driver == driver && source.VolumeHandle == p.Handle
	})
}

func (m model) checkUnresolved(t *testing.T, c *desiredstate.Cache, node, claim string) {
	t.Helper()
	got := map[string]bool{}
	for pod := range c.Unresolved(node, key(claim)) {
		got[pod.Name] = true
	}
	if want := m.podsOn(node, func(named string) bool { return named == claim && m.boundTo(claim) == nil }); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
		t.Fatalf("claim %s on %s is unresolved for %v, want %v", claim, node, got, want)
	}
}

// checkForgets deletes every object, and expects nothing to be left of them.
func checkForgets(t *testing.T, c *desiredstate.Cache) {
	t.Helper()
	for i := range 3 {
		c.DeleteClaim(key(fmt.Sprint("c", i)))
		c.DeletePersistentVolume(fmt.Sprint("c", i))
		c.DeletePod(key(fmt.Sprint("p", i)), now)
		c.DeleteNode(fmt.Sprint("n", i))
	}
	c.Sweep(now.Add(time.Second))
	if left := cmp.Diff(desiredstate.New(driver, nil), c, cmp.Exporter(func(reflect.Type) bool { return true }), cmpopts.EquateEmpty()); left != "" {
		t.Fatalf("an empty cache holds:\n%s", left)
	}
}

// change applies one random event to both. A Set may hide a delete and a create.
func (m model) change(r *rand.Rand, c *desiredstate.Cache) []mooring.Placement {
	one := func(prefix string) string { return fmt.Sprint(prefix, r.IntN(3)) }
	pv, claim := objects.Bound(one("c"), objects.Spec([]string{driver, driver, "other"}[r.IntN(3)], one("h")))
	switch pod, node := one("p"), one("n"); r.IntN(12) {
	case 0, 1, 2:
		m.pods[pod] = objects.Pod(pod, node, one("c"), one("c"))
		m.pods[pod].UID = types.UID(fmt.Sprint(r.Uint64()))
		return c.SetPod(m.pods[pod], now)
	case 3:
		delete(m.pods, pod)
		return c.DeletePod(key(pod), now)
	case 4, 5:
		if m.claims[claim.Name] = claim; r.IntN(4) == 0 {
			claim.UID, claim.Spec.VolumeName = types.UID(one("c")), one("c")
		} else if r.IntN(4) == 0 {
			claim.Status.Phase = v1.ClaimLost
		}
		return c.SetClaim(claim)
	case 6:
		delete(m.claims, claim.Name)
		return c.DeleteClaim(key(claim.Name))
	case 7, 8:
		m.volumes[pv.Name] = pv
		return c.SetPersistentVolume(pv)
	case 9:
		delete(m.volumes, pv.Name)
		return c.DeletePersistentVolume(pv.Name)
	case 10:
		object := objects.Node(node)
		if object.UID, m.nodes[node] = types.UID(fmt.Sprint(r.Uint64())), r.IntN(4) > 0; !m.nodes[node] {
			object.Annotations = nil
		}
		return c.SetNode(object)
	default:
		delete(m.nodes, node)
		return c.DeleteNode(node)
	}
}

func TestAnyOrderOfEventsMatchesTheModelAndReportsWhatChanged(t *testing.T) {
	for seed := range uint64(100) {
		r, cache := rand.New(rand.NewPCG(seed, 0)), desiredstate.New(driver, nil)
		m := model{map[string]*v1.Pod{}, map[string]*v1.PersistentVolumeClaim{}, map[string]*v1.PersistentVolume{}, map[string]bool{}}
		before := map[mooring.Placement][]string{}
		for step := range 150 {
			changed := m.change(r, cache)
			for i := range 9 {
				p := mooring.Placement{Handle: fmt.Sprint("h", i/3), Node: fmt.Sprint("n", i%3)}
				got, want := wanting(cache, p), m.wanting(p)
				if !slices.Equal(got, want) || !slices.Equal(got, before[p]) && !slices.Contains(changed, p) {
					t.Fatalf("seed %d, step %d, %v: got %v, want %v, was %v, reported %v", seed, step, p, got, want, before[p], changed)
				}
				if used := cache.Used(p); used != slices.Contains(slices.Collect(cache.Nodes(p.Handle)), p.Node) || used != slices.Contains(slices.Collect(cache.On(p.Node)), p) {
					t.Fatalf("seed %d, step %d, %v: the indexes disagree", seed, step, p)
				}
				m.checkUnresolved(t, cache, p.Node, fmt.Sprint("c", i/3))
				before[p] = got
			}
		}
		checkForgets(t, cache)
	}
}
