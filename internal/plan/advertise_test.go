package plan

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/record"
)

func TestWhatANodeIsPatchedWith(t *testing.T) {
	theirs, ours := v1.AttachedVolume{Name: mooring.UniqueName("other", "data")}, v1.AttachedVolume{Name: mooring.UniqueName(driver, "data")}
	listing := func(entries ...v1.AttachedVolume) edit {
		return func(s *scene) { s.editNode(func(n *v1.Node) { n.Status.VolumesAttached = entries }) }
	}
	countedBoot := func(s *scene) {
		stored(func(saved *actualstate.Saved) { saved.BootID = "next" })(s)
		rebooted(s)
	}
	inUse := func(s *scene) {
		s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = []v1.UniqueVolumeName{ours.Name} })
	}
	for change, cases := range map[string]map[string][]edit{
		"add": {
			"a pod wants it":                  {wanted, unmounted},
			"it is mounted":                   {},
			"it is mounted after a reboot":    {rebooted, settled},
			"a renamed machine has it":        {either, settled},
			"a returned Node may have it":     {namesake("i-n0", bootID)},
			"the same, with a counted boot":   {countedBoot, namesake("i-n0", "next"), settled},
			"the same, and no driver yet":     {countedBoot, namesake("", "next"), settled},
			"it is mounted, and being undone": {deleting},
		},
		"remove": {
			"it is being detached":   {listing(theirs, ours), unmounted, deleting},
			"it has no record":       {listing(theirs, ours), unmounted, free},
			"its mount will be dead": {listing(theirs, ours), silent, deleting, func(s *scene) { s.actual.AddDeadMount(here, s.now) }},
		},
		"none": {
			"it is listed":                   {listing(theirs, ours), wanted},
			"it was never confirmed":         {wanted, uncertain},
			"nobody wants it or has it":      {unmounted},
			"a new boot cannot have it":      {wanted, namesake("i-n0", "next"), inUse, settled},
			"another machine cannot have it": {wanted, countedBoot, namesake("i-next", "next"), inUse, settled},
			"a returned Node has settled":    {namesake("i-n0", bootID), later(time.Minute)},
			"its record is unidentified":     {listing(theirs, ours), unmounted, unidentified},
			"the Node is gone":               {wanted, nodeDeleted},
		},
	} {
		for name, edits := range cases {
			patch, differs := sceneAfter(append([]edit{listing(theirs)}, edits...)...).planner().NodePatch("n0")
			want, got := map[string][]v1.AttachedVolume{"add": {theirs, ours}, "remove": {theirs}}[change], patch.Status.VolumesAttached
			if differs != (want != nil) || differs && (got == nil || !slices.Equal(*got, want)) {
				t.Errorf("%s: got %v, want %v", name, got, want)
			}
		}
	}
}

func TestADeadMountIsStoredOnItsNodeOnce(t *testing.T) {
	s := sceneAfter(silent)
	s.actual.AddDeadMount(here, s.now)
	patch, differs := s.planner().NodePatch("n0")
	value := patch.Metadata.Annotations[record.KeyDeadMounts(driver)]
	if !differs || value == nil || len(patch.Metadata.Annotations) != 1 {
		t.Fatalf("got %+v", patch)
	}
	s.editNode(func(n *v1.Node) { n.Annotations[record.KeyDeadMounts(driver)] = *value })
	if again := s.planner().NodeAnnotations("n0"); again != nil {
		t.Errorf("got %v", again)
	}
}
