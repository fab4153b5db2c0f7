package mooring_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

func ExampleJudge() {
	now := time.Now()
	silent := mooring.Evidence{
		Health: mooring.NodeHealth{Ready: v1.ConditionUnknown},
		Lease:  mooring.Lease{Renewed: now.Add(-time.Minute), Duration: 40 * time.Second},
	}
	state, _ := mooring.Judge(silent, now)
	fmt.Println(state)

	silent.MachineOff = true
	fmt.Println(mooring.Judge(silent, now))
	// Output:
	// Unreachable
	// Down MachineOff
}

func TestNamesAreThoseThatKubernetesAndExternalAttacherUse(t *testing.T) {
	for got, want := range map[string]string{
		mooring.AttachmentName("ebs.csi.aws.com", "vol-0123", "node-1"): "csi-07ecfc852da5dfbbd7b01cdb93df1864837f37ce73ed4e3cb83ccc4a0168a004",
		string(mooring.UniqueName("d.example", "a/b")):                  "kubernetes.io/csi/d.example^a/b",
		record.Finalizer("ebs.csi.aws.com"):                             "external-attacher/ebs-csi-aws-com",
		record.Finalizer("odd."):                                        "external-attacher/odd-X",
		record.LeaderLease("ebs.csi.aws.com"):                           "external-attacher-leader-ebs-csi-aws-com",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzUniqueNames(f *testing.F) {
	for _, seed := range []string{"a/b", "^", "a^b^", `"'`, "卷", "", "kubernetes.io/csi/^x", "kubernetes.io/iscsi/1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		driver, handle, ok := mooring.ParseUniqueName(mooring.UniqueName("d.example", text))
		if ok != (text != "") || ok && (driver != "d.example" || handle != text) {
			t.Errorf("handle %q came back as %q, %q, %t", text, driver, handle, ok)
		}
		if driver, handle, ok := mooring.ParseUniqueName(v1.UniqueVolumeName(text)); ok && string(mooring.UniqueName(driver, handle)) != text {
			t.Errorf("name %q was read as %q and %q", text, driver, handle)
		}
	})
}

func TestJudge(t *testing.T) {
	type health = mooring.NodeHealth
	now := time.Now()
	renewing := mooring.Lease{Renewed: now.Add(-time.Second), Duration: 40 * time.Second}
	runOut := mooring.Lease{Renewed: now.Add(-40 * time.Second), Duration: 40 * time.Second}
	ahead := mooring.Lease{Renewed: now.Add(time.Hour), Duration: 40 * time.Second, FirstSeen: now.Add(-time.Minute)}
	ready, notReady, unknown := v1.ConditionTrue, v1.ConditionFalse, v1.ConditionUnknown
	for name, c := range map[string]struct {
		mooring.Evidence
		want mooring.NodeState
	}{
		"ready":                                 {mooring.Evidence{Health: health{Ready: ready}}, mooring.Live},
		"not ready, with a Lease that ran out":  {mooring.Evidence{Health: health{Ready: notReady}, Lease: runOut}, mooring.Live},
		"unknown, and renewing":                 {mooring.Evidence{Health: health{Ready: unknown}, Lease: renewing}, mooring.Live},
		"unknown, and run out":                  {mooring.Evidence{Health: health{Ready: unknown}, Lease: runOut}, mooring.Unreachable},
		"unknown, with no Lease":                {mooring.Evidence{Health: health{Ready: unknown}}, mooring.Unreachable},
		"unknown, with a clock that runs ahead": {mooring.Evidence{Health: health{Ready: unknown}, Lease: ahead}, mooring.Unreachable},
		"deleted while unknown":                 {mooring.Evidence{Health: health{Ready: unknown}, Deleted: true}, mooring.Unreachable},
		"deleted while unknown and renewing":    {mooring.Evidence{Health: health{Ready: unknown}, Deleted: true, Lease: renewing}, mooring.Vanished},
		"deleted while ready":                   {mooring.Evidence{Health: health{Ready: ready}, Deleted: true}, mooring.Vanished},
		"never seen":                            {mooring.Evidence{Deleted: true}, mooring.Vanished},
		"tainted, and run out":                  {mooring.Evidence{Health: health{Ready: ready, PowerTaint: true}, Lease: runOut}, mooring.Down},
		"tainted, and renewing":                 {mooring.Evidence{Health: health{Ready: unknown, PowerTaint: true}, Lease: renewing}, mooring.Live},
		"tainted, unknown and deleted":          {mooring.Evidence{Health: health{Ready: unknown, PowerTaint: true}, Deleted: true}, mooring.Down},
		"tainted, not ready and deleted":        {mooring.Evidence{Health: health{Ready: notReady, PowerTaint: true}, Deleted: true}, mooring.Vanished},
		"marked down":                           {mooring.Evidence{Health: health{Ready: ready, MarkedDown: true, MarkedRenewal: renewing.Renewed}, Lease: renewing}, mooring.Down},
		"marked down, and renewed since":        {mooring.Evidence{Health: health{Ready: ready, MarkedDown: true, MarkedRenewal: runOut.Renewed}, Lease: renewing}, mooring.Live},
		"stopped, says the backend":             {mooring.Evidence{Deleted: true, MachineOff: true}, mooring.Down},
		"stopped, said the backend, but Live":   {mooring.Evidence{Health: health{Ready: ready}, MachineOff: true}, mooring.Live},
	} {
		if got, proof := mooring.Judge(c.Evidence, now); got != c.want || (proof != "") != (got == mooring.Down) {
			t.Errorf("%s: got %s (%s), want %s", name, got, proof, c.want)
		}
	}
}

func TestAMarkIsBoundToOneBootOfOneNode(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		before := h.Node("n0")
		h.PowerOff("n0")
		h.Must(mooring.MarkDown(h.Ctx(), h, before))
		marked := h.Node("n0")
		h.Expect(mooring.HealthOf(marked).MarkedDown, "a mark")

		copied := h.Node("n1")
		copied.Annotations, copied.Status.NodeInfo = marked.Annotations, marked.Status.NodeInfo
		h.Expect(!mooring.HealthOf(copied).MarkedDown, "a mark not to carry over to another Node")
		marked.Status.Conditions[0].LastHeartbeatTime.Time = time.Now().Add(time.Second)
		h.Expect(!mooring.HealthOf(marked).MarkedDown, "a later heartbeat to void it")

		h.Reboot("n0")
		h.Expect(!mooring.HealthOf(h.Node("n0")).MarkedDown, "a reboot to void it")
		h.Expect(errors.Is(mooring.MarkDown(h.Ctx(), h, before), mooring.ErrOtherMachine), "a late mark to be refused")
		h.Expect(mooring.MarkDown(h.Ctx(), h, nil) != nil, "an error for no node")
	})
}

func FuzzADamagedMarkIsNoMark(f *testing.F) {
	for _, seed := range []string{"", "true", "{}", "null", `{"v":1}`, `{"v":2,"nodeUID":"u-7f3a","bootID":"boot-n0"}`, `{"v":1,"nodeUID":"u-7f3a"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, mark string) {
		node := objects.Node("n0")
		node.UID, node.Annotations[record.KeyDown] = "u-7f3a", mark
		// Only text that names this Node and this boot can be a mark. JSON can spell them with escapes.
		if names := strings.Contains(mark, "u-7f3a") && strings.Contains(mark, "boot-n0"); mooring.HealthOf(node).MarkedDown && !names && !strings.Contains(mark, `\u`) {
			t.Errorf("%q counts as a mark", mark)
		}
	})
}

func TestSecretsDoNotPrint(t *testing.T) {
	a := mooring.Attachment{Secrets: mooring.Secrets{"password": "hunter2"}}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v %q", a, a, a, a.Secrets)
	if err := json.NewEncoder(&out).Encode(a); err != nil {
		t.Fatal(err)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("call", "attachment", a, "secrets", a.Secrets)
	if strings.Contains(out.String(), "hunter2") {
		t.Error(out.String())
	}
}

func TestAHandleThatIsNotTextIsNoVolume(t *testing.T) {
	pv, _ := objects.Bound("pv", objects.Spec("d.example", "\xff"))
	if volume, ok := mooring.VolumeOf(pv, nil); ok {
		t.Errorf("got %+v", volume)
	}
}
