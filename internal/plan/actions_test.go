package plan

import (
	"cmp"
	"errors"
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

// edit is one change to a scene.
type edit func(*scene)

func sceneAfter(edits ...edit) *scene {
	s := newScene(true)
	for _, e := range edits {
		e(s)
	}
	return s
}

var (
	errFailed = errors.New("failed")
	dataClaim = types.NamespacedName{Namespace: objects.Namespace, Name: "data"}

	silent, nodeDeleted edit = (*scene).unknown, (*scene).deleteNode
)

func wanted(s *scene)   { s.pod("old", "n0") }
func rival(s *scene)    { s.pod("new", "n1") }
func settled(s *scene)  { s.decide("n0") }
func unfenced(s *scene) { s.policy.DetachFences = func(mooring.Volume) bool { return false } }
func pvGone(s *scene) {
	s.desired.DeletePersistentVolume("data")
	s.actual.DeletePersistentVolume("data")
}

func running(s *scene) { s.pod("old", "n0", func(p *v1.Pod) { p.Status.Phase = v1.PodRunning }) }
func podGone(s *scene) {
	s.desired.DeletePod(types.NamespacedName{Namespace: objects.Namespace, Name: "old"}, s.now)
}

func remounted(s *scene) {
	s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = []v1.UniqueVolumeName{mooring.UniqueName(driver, "data")} })
}

func unmounted(s *scene)  { s.editNode(func(n *v1.Node) { n.Status.VolumesInUse = nil }) }
func rebooted(s *scene)   { s.editNode(func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" }) }
func standalone(s *scene) { s.policy.Mode = Standalone }
func timeout(s *scene)    { s.policy.ForceDetachAfter = time.Hour }
func dropped(s *scene)    { s.list("i-n0"); s.list(); s.list() }

func attachFails(s *scene) {
	s.actual.Reports().BeginAttach(here)
	s.actual.Reports().EndAttach(here, errFailed, s.now)
}
func detachFails(s *scene) {
	s.actual.Reports().BeginDetach(here)
	s.actual.Reports().EndDetach(here, errFailed, s.now)
}

func uncertain(s *scene) {
	s.editRecord(func(va *storagev1.VolumeAttachment) { va.Status.Attached = false })
}
func deleting(s *scene) {
	s.editRecord(func(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.NewTime(s.now)) })
}

func foreignFinalizer(s *scene) {
	s.editRecord(func(va *storagev1.VolumeAttachment) { va.Finalizers = append(va.Finalizers, "example.com/hold") })
}

func free(s *scene) {
	s.actual.Release(here)
	s.actual.DeleteVolumeAttachment(s.record.Name)
}

func requested(s *scene) {
	free(s)
	s.record = objects.Request(driver, "data", "n0")
	s.actual.SetVolumeAttachment(s.record, s.now)
}

// inherited is as external-attacher leaves a record.
func inherited(s *scene) {
	s.editRecord(func(va *storagev1.VolumeAttachment) { delete(va.Annotations, record.KeyRecord) })
}

func unidentified(s *scene) { free(s); pvGone(s); inherited(s) }

func later(d time.Duration) edit { return func(s *scene) { s.after(d) } }

func nodeID(id string) edit {
	return func(s *scene) { s.actual.SetCSINode(objects.CSINode("n0", driver, id), s.now) }
}

func namesake(id, boot string) edit { return func(s *scene) { s.namesake(id, boot) } }
func override(value string) edit    { return func(s *scene) { s.override(value) } }

func stored(change func(*actualstate.Saved)) edit {
	return func(s *scene) {
		saved := s.actual.Record(s.record.Name).Saved
		change(&saved)
		s.editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations = saved.Annotations() })
	}
}

var notOwned = stored(func(saved *actualstate.Saved) { saved.Owned = false })

// either leaves it open whether n0 is still the machine that has the volume.
func either(s *scene) {
	stored(func(saved *actualstate.Saved) { saved.Rebooted = true })(s)
	nodeID("i-renamed")(s)
}

func volume(name string, change func(*v1.PersistentVolume)) edit {
	return func(s *scene) {
		pv, claim := objects.Bound(name, objects.Spec(driver, "data"))
		change(pv)
		claim.Namespace = pv.Spec.ClaimRef.Namespace
		s.desired.SetPersistentVolume(pv)
		s.actual.SetPersistentVolume(pv)
		s.desired.SetClaim(claim)
	}
}

func manyNodes(pv *v1.PersistentVolume) { pv.Spec.AccessModes[0] = v1.ReadWriteMany }

var shared = volume("data", manyNodes)

func usesTwin(namespace string) edit {
	return func(s *scene) {
		s.pod("twin", "n1", func(p *v1.Pod) { p.Namespace, p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = namespace, "twin" })
	}
}

// other adds a second record of the placement. A name that begins with a dash makes it a bridge.
func other(name string, change func(*storagev1.VolumeAttachment)) edit {
	return func(s *scene) {
		va := objects.Request(driver, "data", "n0")
		if va.Name = name; name[0] == '-' {
			va = s.record.DeepCopy()
			va.Name, va.DeletionTimestamp = va.Name+name, nil
		}
		change(va)
		s.actual.SetVolumeAttachment(va, s.now)
	}
}

func asIs(*storagev1.VolumeAttachment)       {}
func inStep(va *storagev1.VolumeAttachment)  { va.Status.Attached = true }
func leaving(va *storagev1.VolumeAttachment) { va.DeletionTimestamp = new(metav1.Now()) }

// words sums up a step. Of what it saves, they give the flags, and what differs from the scene's first record.
func (s *scene) words(step Step) string {
	words := []string{string(step.Action), string(step.Wait.Reason), string(step.Attachment.Proof)}
	say := func(is bool, word string) {
		if is {
			words = append(words, word)
		}
	}
	saved, saves := step.Saved, step.Action == Record || step.Action == Attach || step.Action == Replace
	say(step.Attached, "attached")
	say(step.ClearOverride, "clears")
	say(step.Background, "background")
	say(step.Waiver != NoWaiver, "waived")
	say(step.AlsoFrom != "", "also:"+step.AlsoFrom)
	say(step.Request != "", "request:"+strings.Replace(step.Request, s.record.Name, "main", 1))
	say(saves && !saved.Owned, "unowned")
	say(saves && !saved.Fences, "unfenced")
	say(saves && saved.ByClass, "by-class")
	say(saves && saved.MultiNode, "multi-node")
	say(saves && saved.WasAttached, "was-attached")
	say(saves && saved.HeldBack, "held-back")
	say(saves && saved.Rebooted, "rebooted")
	say(saves && saved.StandsFor != "", "stands:"+saved.StandsFor)
	say(saves && saved.BootID != bootID, "boot:"+saved.BootID)
	say(saves && saved.NodeID != "i-n0", "id:"+saved.NodeID)
	say(saves && saved.Claim() != dataClaim, "claim:"+saved.ClaimName)
	say(step.AwaitsListing, "awaits-listing")
	say(!step.Recheck.IsZero(), "recheck:"+step.Recheck.Sub(s.now).String())
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestTheStepForOnePlacement(t *testing.T) {
	class := func(s *scene) {
		s.desired.SetStorageClass(&storagev1.StorageClass{Name: "nfs", Annotations: map[string]string{mooring.AnnotationDetachFences: "false"}})
		volume("data", func(pv *v1.PersistentVolume) { pv.Spec.StorageClassName = "nfs" })(s)
	}
	evicted := func(s *scene) {
		s.pod("old", "n0", func(p *v1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.now.Add(30 * time.Second))) })
	}
	claimGone := func(s *scene) { s.desired.DeleteClaim(dataClaim) }
	stray := func(s *scene) { s.list("i-n0") }
	forced := func(s *scene) { s.actual.AddDeadMount(here, s.now); free(s) }
	heldBack := func(s *scene) { wanted(s); rebooted(s); settled(s) }
	for name, c := range map[string]struct {
		edits []edit
		want  string
	}{
		"all is well":                        {[]edit{wanted}, ""},
		"a pod wants it":                     {[]edit{free, wanted}, "Attach"},
		"a request wants it":                 {[]edit{requested}, "Attach unowned"},
		"a request and a pod want it":        {[]edit{requested, wanted}, "Attach"},
		"a request, standalone":              {[]edit{requested, standalone}, "Discard request:main"},
		"a request for a lost node":          {[]edit{requested, silent}, "Discard request:main"},
		"a request for a Node that is gone":  {[]edit{requested, nodeDeleted}, "Discard request:main"},
		"the same, with a pod left":          {[]edit{requested, wanted, nodeDeleted}, "NodeNotLive"},
		"the same, with a claim that's gone": {[]edit{requested, wanted, claimGone, nodeDeleted}, "NodeNotLive recheck:1s"},
		"a request that was served":          {[]edit{notOwned}, ""},
		"served, and its Node is gone":       {[]edit{notOwned, unmounted, nodeDeleted}, "Detach recheck:1m0s"},
		"served, and withdrawn":              {[]edit{notOwned, deleting}, "Mounted"},
		"served, and a pod comes":            {[]edit{notOwned, wanted}, "Record attached"},
		"an alias":                           {[]edit{free, other("mine", asIs)}, "Attach"},
		"an alias that is withdrawn":         {[]edit{free, other("mine", leaving)}, ""},
		"an alias for a lost node":           {[]edit{free, other("mine", asIs), silent}, "Discard request:mine"},
		"an alias that lags":                 {[]edit{other("mine", asIs)}, "Record attached"},
		"an alias that has caught up":        {[]edit{other("mine", inStep)}, ""},
		"an alias that lags, and is leaving": {[]edit{other("mine", leaving)}, "Mounted"},
		"an alias with our finalizer": {[]edit{other("mine", func(va *storagev1.VolumeAttachment) {
			va.Finalizers, va.Status.Attached = []string{record.Finalizer(driver)}, true
		})}, "Record attached was-attached"},

		"inherited, and in use":          {[]edit{inherited}, "Record attached"},
		"inherited, and unused":          {[]edit{inherited, unmounted}, "Record attached unowned"},
		"inherited, from a deleted Node": {[]edit{inherited, wanted, unmounted, nodeDeleted}, "Record attached boot: recheck:1m0s"},
		"its finalizer was removed":      {[]edit{wanted, func(s *scene) { s.editRecord(func(va *storagev1.VolumeAttachment) { va.Finalizers = nil }) }}, "Record attached"},
		"its node ID was removed": {[]edit{wanted, func(s *scene) {
			s.editRecord(func(va *storagev1.VolumeAttachment) { delete(va.Annotations, record.KeyNodeID) })
		}}, "Record attached"},
		"its class says not to fence":  {[]edit{wanted, class}, "Record attached unfenced by-class"},
		"the backend is passive":       {[]edit{wanted, func(s *scene) { s.policy.Passive = true }}, "Record attached unfenced"},
		"there is no backend to ask":   {[]edit{wanted, func(s *scene) { s.policy.DetachFences = nil }}, ""},
		"it has become multi-node":     {[]edit{wanted, shared}, "Record attached multi-node"},
		"no pod wants it any more":     {[]edit{shared, class}, "Mounted"},
		"its PV is being deleted":      {[]edit{free, wanted, volume("data", func(pv *v1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Now()) })}, "VolumeDeleting"},
		"unidentified":                 {[]edit{unidentified, wanted}, "recheck:1s"},
		"unidentified, with a twin PV": {[]edit{unidentified, volume("twin", manyNodes), usesTwin(objects.Namespace), other("mine", func(va *storagev1.VolumeAttachment) { *va.Spec.Source.PersistentVolumeName = "twin" })}, "UnknownVolume recheck:1s"},

		"deleted while wanted":         {[]edit{wanted, deleting}, "Replace was-attached"},
		"deleted before it was ready":  {[]edit{wanted, uncertain, deleting}, "Replace"},
		"deleted, and held by another": {[]edit{wanted, foreignFinalizer, deleting}, "OtherFinalizer"},
		"only a bridge is left":        {[]edit{wanted, other("-a", asIs), free}, "Record was-attached"},
		"a bridge has done its job":    {[]edit{wanted, other("-a", uncertainRecord)}, "Record attached"},
		"a bridge outlasts a deletion": {[]edit{wanted, deleting, other("-a", uncertainRecord)}, "Replace was-attached"},
		"so does one that's unclaimed": {[]edit{wanted, other("-a", func(va *storagev1.VolumeAttachment) { va.Finalizers = nil; leaving(va) })}, ""},
		"only the listing shows it":    {[]edit{running, free, stray}, "Record was-attached"},
		"the same, and a pod waits":    {[]edit{wanted, free, stray}, "Attach"},

		"rebooted":                        {[]edit{wanted, rebooted}, "Record was-attached held-back"},
		"rebooted, and not listed":        {[]edit{wanted, rebooted, dropped}, "Record was-attached"},
		"rebooted, and held back":         {[]edit{heldBack}, "Attach was-attached rebooted boot:next"},
		"held back, and refused":          {[]edit{heldBack, attachFails}, "Record attached was-attached held-back stands:next awaits-listing"},
		"held back, and then not listed":  {[]edit{stray, heldBack, dropped}, "Record was-attached"},
		"held back, with only a bridge":   {[]edit{heldBack, other("-a", asIs), free}, "Record was-attached"},
		"standing":                        {[]edit{heldBack, attachFails, settled}, "Attach background was-attached rebooted boot:next awaits-listing"},
		"standing, and not listed":        {[]edit{heldBack, attachFails, settled, dropped}, "Record was-attached"},
		"recreated":                       {[]edit{wanted, namesake("i-n0", "next"), settled}, "Attach was-attached boot:next"},
		"renamed":                         {[]edit{wanted, nodeID("i-renamed")}, "Record attached id:i-renamed"},
		"renamed, and unmounted":          {[]edit{nodeID("i-renamed"), unmounted, settled}, "Detach also:i-n0"},
		"perhaps renamed":                 {[]edit{either, settled}, "NodeIDChanged recheck:1m0s"},
		"perhaps renamed, and unmounted":  {[]edit{either, unmounted, later(time.Minute)}, "Detach Fence also:i-renamed"},
		"perhaps renamed, never attached": {[]edit{uncertain, either, unmounted}, "Detach recheck:1m0s"},
		"perhaps renamed, and off":        {[]edit{either, settled, override(mooring.OverrideMachineOff)}, "Detach Operator recheck:1m0s"},
		"its driver has unregistered":     {[]edit{wanted, uncertain, nodeID("")}, "Attach"},

		"not listed":                    {[]edit{wanted, dropped}, "Attach background"},
		"not listed, and refused":       {[]edit{wanted, stray, attachFails, dropped}, "Record was-attached"},
		"refused again":                 {[]edit{wanted, attachFails}, "awaits-listing"},
		"refused from the start":        {[]edit{wanted, uncertain, attachFails}, "Attach"},
		"its Detach fails":              {[]edit{unmounted, detachFails}, "Detach awaits-listing"},
		"the same, and it's not listed": {[]edit{unmounted, stray, detachFails, dropped}, "Detach waived awaits-listing"},
		"the same, and multi-node":      {[]edit{shared, unmounted, stray, detachFails, dropped}, "Detach"},

		"an override that is no longer true": {[]edit{wanted, override("anything")}, "Record attached clears"},
		"an override that may yet be":        {[]edit{wanted, silent, override(mooring.OverrideMachineOff)}, "recheck:1m0s"},
		"an override that means nothing":     {[]edit{unfenced, silent, override("anything")}, "CannotFence awaits-listing recheck:1m0s"},
		"an operator has detached it":        {[]edit{silent, override(mooring.OverrideDetached)}, "Detach Operator waived recheck:1m0s"},

		"evicted":                       {[]edit{evicted}, ""},
		"evicted from a lost node":      {[]edit{evicted, silent}, "recheck:30s"},
		"and past its deadline":         {[]edit{unfenced, timeout, evicted, silent, later(time.Minute)}, "CannotFence awaits-listing recheck:59m30s"},
		"the timeout follows the pod":   {[]edit{unfenced, timeout, wanted, silent, later(time.Hour), podGone, later(time.Minute)}, "CannotFence awaits-listing recheck:59m0s"},
		"the minute follows the pod":    {[]edit{wanted, nodeDeleted, later(time.Hour), podGone}, "NodeVanished awaits-listing recheck:1m0s"},
		"a namesake's pod doesn't hold": {[]edit{wanted, namesake("i-next", "next"), later(time.Second), podGone}, "NodeVanished awaits-listing recheck:59s"},
		"under the brake":               {[]edit{silent, (*scene).brake, later(time.Minute)}, "OutageBrake awaits-listing"},
		"its claim is gone":             {[]edit{wanted, claimGone}, "ClaimUnresolved recheck:1s"},
		"its PV is gone":                {[]edit{wanted, pvGone}, "ClaimUnresolved recheck:1s"},
		"a dead mount":                  {[]edit{wanted, forced}, "DeadMount"},
		"one that may go unreported":    {[]edit{wanted, forced, namesake("i-n0", bootID)}, "DeadMount recheck:1m0s"},
		"a mount that may go so":        {[]edit{namesake("i-n0", bootID)}, "Mounted recheck:1m0s"},
		"one that has been reported":    {[]edit{namesake("i-n0", bootID), remounted}, "Mounted"},
	} {
		s := sceneAfter(c.edits...)
		if got := s.words(s.planner().Placement(here)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func uncertainRecord(va *storagev1.VolumeAttachment) { va.Status.Attached = false }

func TestWhichNodesAreDecidedTogether(t *testing.T) {
	third := func(s *scene) { s.pod("third", "n2") }
	twin := volume("twin", manyNodes)
	aged := func(name, node string, age time.Duration) edit {
		return func(s *scene) {
			s.pod(name, node, func(p *v1.Pod) { p.CreationTimestamp = metav1.NewTime(time.Time{}.Add(-age)) })
		}
	}
	elder := aged("elder", "n1", time.Hour)
	heldOnN1 := func(va *storagev1.VolumeAttachment) {
		va.Name, va.Spec.NodeName = mooring.AttachmentName(driver, "data", "n1"), "n1"
		va.Annotations = actualstate.Saved{Handle: "data", NodeID: "i-n1", NodeUID: "n1", BootID: bootID, Owned: true}.Annotations()
	}
	for name, c := range map[string]struct {
		edits        []edit
		around, want string
	}{
		"a newcomer, and the holder":        {[]edit{wanted, third, func(s *scene) { s.pod("new", "n9") }}, "n2", "n0=StillWanted n2=HeldElsewhere"},
		"a leaver, and one that waits":      {[]edit{wanted, third}, "n1", "n0=StillWanted n1= n2=HeldElsewhere"},
		"the holder, and all":               {[]edit{wanted, rival, func(s *scene) { s.pod("new", "n9") }, third}, "n0", "n0=StillWanted n2=HeldElsewhere n9="},
		"all, if the holder is leaving":     {[]edit{third, func(s *scene) { s.pod("new", "n9") }}, "n2", "n0=Mounted n2=HeldElsewhere n9="},
		"all, if nobody has it":             {[]edit{free, running, third}, "n2", "n0=Attach n2=HeldElsewhere"},
		"a pod goes before a request":       {[]edit{requested, third}, "n2", "n0=HeldElsewhere n2=Attach"},
		"one that cannot attach is no foe":  {[]edit{free, running, nodeID(""), third}, "n2", "n0=NoNodeID n2=Attach"},
		"a request awaits nothing":          {[]edit{wanted, other("mine", func(va *storagev1.VolumeAttachment) { va.Spec.NodeName = "n1" })}, "n1", "n0= n1=HeldElsewhere"},
		"a pod that runs goes first":        {[]edit{free, elder, running}, "n1", "n0=Attach n1=HeldElsewhere"},
		"a node's oldest pod speaks for it": {[]edit{free, elder, wanted, aged("eldest", "n0", 2*time.Hour)}, "n1", "n0=Attach n1=HeldElsewhere"},
		"two holders block each other":      {[]edit{wanted, uncertain, other("-a", heldOnN1)}, "n0", "n0=HeldElsewhere n1=Detach"},
		"a multi-node volume, alone":        {[]edit{shared, rival}, "n1", "n1=Attach"},
		"an unused twin has no say":         {[]edit{twin, wanted, rival}, "n1", "n0=StillWanted n1=HeldElsewhere+"},
		"nor does it hold back":             {[]edit{shared, volume("twin", func(*v1.PersistentVolume) {}), rival}, "n1", "n0=Mounted n1=Attach"},
		"a record's PV has a say":           {[]edit{twin, usesTwin(objects.Namespace)}, "n1", "n0=Mounted n1=HeldElsewhere+"},
		"and what it saved, once that goes": {[]edit{twin, usesTwin(objects.Namespace), pvGone}, "n1", "n0=Mounted n1=HeldElsewhere+"},
		"which may allow it": {
			[]edit{twin, usesTwin(objects.Namespace), stored(func(saved *actualstate.Saved) { saved.MultiNode = true }), pvGone}, "n1", "n0=Mounted n1=Attach",
		},
	} {
		var got []string
		for _, step := range sceneAfter(c.edits...).planner().Around("data", c.around) {
			word := step.Node + "=" + cmp.Or(string(step.Action), string(step.Wait.Reason))
			if !step.Recheck.IsZero() {
				word += "+"
			}
			got = append(got, word)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAWaitNamesItsCause(t *testing.T) {
	elsewhere := volume("twin", func(pv *v1.PersistentVolume) { pv.Spec.ClaimRef.Namespace = "secret" })
	noID := stored(func(saved *actualstate.Saved) { saved.NodeID = "" })
	for want, c := range map[string]struct {
		edits []edit
		node  string
	}{
		"and pod default/old still wants it on node n0":     {[]edit{wanted, rival, elsewhere}, "n0"},
		"and a pod that may be in another namespace still":  {[]edit{wanted, elsewhere, usesTwin("secret")}, "n0"},
		"and VolumeAttachment csi-":                         {[]edit{notOwned, rival}, "n0"},
		"is, or may be, attached to node n0":                {[]edit{wanted, rival}, "n1"},
		"goes first to node n0":                             {[]edit{free, running, rival}, "n1"},
		"node n0 is Unreachable. ":                          {[]edit{free, wanted, silent}, "n0"},
		"has no node ID for driver disk.example.com. Start": {[]edit{free, wanted, nodeID("")}, "n0"},
		"disk.example.com, and none was saved. Start":       {[]edit{nodeID(""), noID}, "n0"},
	} {
		wait := sceneAfter(c.edits...).planner().Placement(mooring.Placement{Handle: "data", Node: c.node}).Wait
		if !strings.Contains(wait.String(), want) || StoredWait(wait.Annotation()) != wait || !wait.Says(wait) || wait.Says(Wait{Reason: wait.Reason}) {
			t.Errorf("got %q, want %q", wait, want)
		}
	}
	if none := (Wait{}); none.String()+none.Annotation() != "" {
		t.Error("no wait has words")
	}
}

func TestACallDescribesTheVolumeEvenWithItsPVGone(t *testing.T) {
	secret := stored(func(saved *actualstate.Saved) { saved.SecretNamespace, saved.SecretName = "ns", "key" })
	inline := func(s *scene) {
		s.editRecord(func(va *storagev1.VolumeAttachment) {
			va.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: new(objects.Spec(driver, "data"))}
		})
	}
	as := func(name string) edit { return volume(name, func(*v1.PersistentVolume) {}) }
	for want, edits := range map[string][]edit{
		"data nil": {as("a"), as("z")},
		"a nil":    {as("z"), as("a"), as("m"), pvGone},
		" nil":     {inline},
		"data &SecretReference{Name:key,Namespace:ns,}": {secret, pvGone},
	} {
		step := sceneAfter(append(edits, unmounted)...).planner().Placement(here)
		v, source := step.Attachment.Volume, step.VolumeAttachment().Spec.Source
		if got := fmt.Sprint(v.PersistentVolume, " ", v.SecretRef.String()); got != want || step.Action != Detach || step.Attachment.Force || (source.InlineVolumeSpec != nil) != (v.PersistentVolume == "") {
			t.Errorf("%s: got %q from %+v", want, got, step)
		}
	}
}

func TestFencesFallsBackOnWhatWasSaved(t *testing.T) {
	s := sceneAfter(unfenced)
	holder := s.actual.Attachment(here).Holder()
	withPV := s.planner().Fences(nil, holder)
	pvGone(s)
	if got := []bool{withPV, s.planner().Fences(nil, holder), s.planner().Fences(nil, nil)}; !slices.Equal(got, []bool{false, true, false}) {
		t.Errorf("got %v", got)
	}
}

func TestANodesPlacementsAreListedOnce(t *testing.T) {
	for _, edits := range [][]edit{{}, {wanted}, {wanted, free}} {
		if got := slices.Collect(sceneAfter(edits...).planner().Placements("n0")); !slices.Equal(got, []mooring.Placement{here}) {
			t.Errorf("got %v", got)
		}
	}
}

func TestOnlyAnIntactRecordStoresAnything(t *testing.T) {
	s := sceneAfter(inherited)
	if r := s.actual.Record(s.record.Name); Stores(r, r.Saved) || Stores(nil, r.Saved) {
		t.Errorf("%+v needs no write", r)
	}
}

func TestAVolumeThatNothingDescribesIsNotMultiNode(t *testing.T) {
	if sceneAfter(free, pvGone).planner().Placement(here).MultiNode {
		t.Error("it is")
	}
}
