package desiredstate_test

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/test/objects"
)

func TestHowAPodUsesEachOfItsVolumes(t *testing.T) {
	cache := filled()
	for name, readOnly := range map[string]bool{"theirs": false, "their-read-only": true} {
		pv, claim := objects.Bound(name, objects.Spec("other", name))
		pv.Spec.CSI.ReadOnly = readOnly
		cache.SetPersistentVolume(pv)
		cache.SetClaim(claim)
	}
	claim := func(name string, readOnly bool) v1.VolumeSource {
		return v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}}
	}
	type use struct {
		pv                         string
		ours, unresolved, readOnly bool
	}
	for _, readOnly := range []bool{false, true} {
		for source, want := range map[v1.VolumeSource]use{
			claim("data", readOnly):                            {pv: "data", ours: true, readOnly: readOnly},
			claim("theirs", readOnly):                          {pv: "theirs", readOnly: readOnly},
			claim("their-read-only", readOnly):                 {pv: "their-read-only", readOnly: true},
			claim("missing", readOnly):                         {unresolved: true},
			{CSI: &v1.CSIVolumeSource{ReadOnly: &readOnly}}:    {readOnly: readOnly},
			{NFS: &v1.NFSVolumeSource{ReadOnly: readOnly}}:     {readOnly: readOnly},
			{ISCSI: &v1.ISCSIVolumeSource{ReadOnly: readOnly}}: {readOnly: readOnly},
			{FC: &v1.FCVolumeSource{ReadOnly: readOnly}}:       {readOnly: readOnly},
		} {
			pod := objects.Pod("db", "n0")
			pod.Spec.Volumes = []v1.Volume{{EmptyDir: &v1.EmptyDirVolumeSource{}}, {VolumeSource: source}}
			uses := cache.Uses(pod)
			if u := uses[0]; len(uses) != 1 || (use{u.PersistentVolume, u.Volume != nil, u.Unresolved, u.ReadOnly}) != want {
				t.Errorf("%s: got %+v, want %+v", source.String(), uses, want)
			}
		}
	}
}

func TestAStartIsNeverLaterThanItWasFirstSeen(t *testing.T) {
	cache, pod, ahead := filled(), objects.Pod("db", "n0", "data"), now.Add(time.Hour)
	startsAt := func(at time.Time) {
		pod.Status.ContainerStatuses = []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: metav1.NewTime(at)}}}}
	}
	startsAt(ahead)
	got := []time.Time{cache.LastStart(pod)}
	cache.SetPod(pod, now)
	cache.SetPod(pod, now.Add(time.Minute))
	got = append(got, cache.LastStart(pod))
	pod.UID = "namesake"
	got = append(got, cache.LastStart(pod))
	pod.UID = ""
	startsAt(ahead.Add(time.Hour))
	if got = append(got, cache.LastStart(pod)); !slices.EqualFunc(got, []time.Time{ahead, now, ahead, ahead.Add(time.Hour)}, time.Time.Equal) {
		t.Errorf("got %v", got)
	}
}

func TestAPodsUpdateReportsOnlyAChange(t *testing.T) {
	cache, pod := filled(), objects.Pod("db", "n0", "data", "missing")
	cache.SetPod(pod, now)
	same := cache.SetPod(pod, now)
	pod.Status.Phase = v1.PodRunning
	if started := cache.SetPod(pod, now); same != nil || !slices.Equal(started, []mooring.Placement{here}) {
		t.Errorf("changed %v, and then %v", same, started)
	}
	for p, v := range cache.Wants(here) {
		if !p.Started || v.Deleting {
			t.Errorf("got %+v and %+v", p, v)
		}
	}
	if cache.DeletePod(key("db"), now); !cache.Vacated(here).Equal(now) {
		t.Errorf("vacated at %s", cache.Vacated(here))
	}
}

func TestWhichPodsCanConcernTheDriver(t *testing.T) {
	for want, changes := range map[bool][]func(*v1.Pod){
		true: {
			func(*v1.Pod) {},
			func(p *v1.Pod) { p.Spec.Volumes = []v1.Volume{{Ephemeral: &v1.EphemeralVolumeSource{}}} },
			func(p *v1.Pod) { p.Status.Phase, p.DeletionTimestamp = v1.PodFailed, new(metav1.Now()) },
		},
		false: {
			func(p *v1.Pod) { p.Spec.NodeName = "" },
			func(p *v1.Pod) { p.Spec.Volumes = []v1.Volume{{NFS: &v1.NFSVolumeSource{}}} },
			func(p *v1.Pod) { p.Status.Phase = v1.PodFailed },
		},
	} {
		for i, change := range changes {
			pod := objects.Pod("db", "n0", "data")
			if change(pod); desiredstate.New(driver, nil).Concerns(pod) != want {
				t.Errorf("case %d is not %t", i, want)
			}
		}
	}
}
