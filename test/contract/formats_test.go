package contract

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// A released golden file never changes. A new format gets a new file, and a reader test of its own.
const currentFormat = "testdata/format-2.json"

var create = flag.Bool("create", false, "write the current golden file, if there is none")

// stored has one of each thing that Mooring leaves on cluster objects.
type stored struct {
	// Waiting has a record and a wait. Bridge stood in for it once.
	Waiting, Bridge *storagev1.VolumeAttachment
	// Node is marked down, and has a dead mount and the failover taint.
	Node *v1.Node
}

func essentials(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: meta.Name, Labels: meta.Labels, Annotations: meta.Annotations, Finalizers: meta.Finalizers}
}

func produce(h *harness.H) (s stored) {
	var once sync.Once
	h.API().Observe(func(_, after runtime.Object) {
		if va, ok := after.(*storagev1.VolumeAttachment); ok && va.Labels[record.KeyBridge] != "" {
			once.Do(func() { s.Bridge = va.DeepCopy() })
		}
	})
	spec := harness.Spec("zones/a/disks/shared")
	spec.AccessModes, spec.CSI.ControllerPublishSecretRef = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}, &v1.SecretReference{Namespace: "storage", Name: "array"}
	_, err := h.CoreV1().Secrets("storage").Create(h.Ctx(), &v1.Secret{Name: "array"}, metav1.CreateOptions{})
	h.Must(err)
	h.AddPersistentVolume("shared", spec)
	h.AddPod("reader", "n2", "shared")
	h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
	h.Start(reconciler.Config{})
	h.StartFailover(failover.Config{}, true)
	for _, event := range []func(){
		func() {},
		func() { h.Reboot("n2") },
		func() { h.DeleteRecord(spec.CSI.VolumeHandle, "n2") },
		func() { h.SetUnmountsStuck("n2", true); h.DeletePod("reader") },
		func() { node := h.Node("n0"); h.PowerOff("n0"); h.Must(mooring.MarkDown(h.Ctx(), h, node)) },
	} {
		event()
		time.Sleep(7 * time.Second)
	}
	s.Waiting, s.Node = h.Record(spec.CSI.VolumeHandle, "n2"), h.Node("n0")
	s.Bridge.Name = s.Waiting.Name + "-UID" // that varies from run to run
	s.Waiting.ObjectMeta, s.Bridge.ObjectMeta = essentials(s.Waiting.ObjectMeta), essentials(s.Bridge.ObjectMeta)
	s.Node.ObjectMeta = metav1.ObjectMeta{Name: s.Node.Name, UID: s.Node.UID, Annotations: s.Node.Annotations}
	s.Node.Status.Conditions = nil
	return s
}

func TestThisReleaseStoresTheCurrentFormat(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		got, err := json.MarshalIndent(produce(h), "", "  ")
		h.Must(err)
		want, err := os.ReadFile(currentFormat)
		if os.IsNotExist(err) && *create {
			want, err = got, os.WriteFile(currentFormat, got, 0o644)
		}
		h.Must(err)
		h.Expect(string(got) == string(want), "no change of format:\n%s", cmp.Diff(string(want), string(got)))
	})
}

func TestEachFormatIsReadWhole(t *testing.T) {
	want := actualstate.Saved{
		Handle: "zones/a/disks/shared", ClaimNamespace: "default", ClaimName: "shared", SecretNamespace: "storage", SecretName: "array",
		NodeID: "i-n2", ProviderID: "fake://i-n2", NodeUID: "00000000-0000-4000-8000-000000000008", BootID: "boot-6",
		Rebooted: true, Fences: true, MultiNode: true, Owned: true, WasAttached: true,
	}
	expectRead(t, "format-1.json", want)
	want.BootID, want.SystemUUID = "b0070000-0000-4000-8000-000000000006", "5157e300-0000-4000-8000-000000000003"
	expectRead(t, "format-2.json", want)
}

// No one history stores all of these at once.
func TestTheRarerItemsOfFormat2KeepTheirSpelling(t *testing.T) {
	saved := record.Saved{Handle: "data", NodeID: "new", FormerNodeID: "old", HeldBack: true, StandsFor: "7", ByClass: true}
	got := []string{
		saved.Annotations()[record.KeyRecord], record.KeyVerdict(fake.Driver), record.TaintDeadMount,
		record.Format(record.Verdict{Version: record.NoteVersion, State: string(mooring.Down), Renewal: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}),
	}
	want := strings.Fields(read(t, "test/contract/testdata/format-2-rare.txt"))
	if parsed, intact := record.ParseSaved(want[0]); !slices.Equal(got, want) || !intact || parsed != saved {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func expectRead(t *testing.T, file string, want actualstate.Saved) {
	t.Helper()
	var s stored
	if err := json.Unmarshal([]byte(read(t, "test/contract/testdata/"+file)), &s); err != nil {
		t.Fatal(err)
	}
	now, actual := time.Now(), actualstate.New(fake.Driver, nil)
	s.Node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, LastHeartbeatTime: metav1.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}}
	actual.SetNode(s.Node, now)
	actual.SetVolumeAttachment(s.Bridge, now)
	actual.SetVolumeAttachment(s.Waiting, now)
	for name, kind := range map[string]actualstate.Kind{s.Waiting.Name: actualstate.Main, s.Bridge.Name: actualstate.Bridge} {
		if r := actual.Record(name); r.Kind != kind || !r.Intact || !r.Finalizer || r.Saved != want {
			t.Errorf("got %+v", r)
		}
	}
	wait := reconciler.Explain(desiredstate.New(fake.Driver, nil), actual, reconciler.Policy{Driver: fake.Driver}, want.Handle, now)[0].Wait
	if wait.Reason != reconciler.ReasonMounted || wait.Node != "n2" || wait.Since.Year() != 2000 || !strings.Contains(wait.Remedy, "kubelet") {
		t.Errorf("got %+v", wait)
	}
	tainted := slices.ContainsFunc(s.Node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == record.KeyTaint(fake.Driver) })
	verdict := actual.Machines().Judge("n0")
	if verdict.Proof != mooring.ProofMarkDown || !actual.DeadMount(mooring.Placement{Handle: "data", Node: "n0"}, now) || !tainted {
		t.Errorf("got %+v of %+v", verdict, actual.Node("n0"))
	}
}
