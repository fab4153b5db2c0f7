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
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

func ExampleAttachmentName() {
	fmt.Println(mooring.AttachmentName("ebs.csi.aws.com", "vol-0123", "node-1"))
	// Output: csi-07ecfc852da5dfbbd7b01cdb93df1864837f37ce73ed4e3cb83ccc4a0168a004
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

func TestAMarkIsBoundToOneBootOfOneNode(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		before := h.Node("n0")
		h.PowerOff("n0")
		h.Must(mooring.MarkDown(h.Ctx(), h, before))
		marked := h.Node("n0")
		h.Expect(machine.Troubled(marked), "a mark")

		copied := h.Node("n1")
		copied.Annotations, copied.Status.NodeInfo = marked.Annotations, marked.Status.NodeInfo
		h.Expect(!machine.Troubled(copied), "a mark not to carry over to another Node")
		marked.Status.Conditions[0].LastHeartbeatTime.Time = time.Now().Add(time.Second)
		h.Expect(!machine.Troubled(marked), "a later heartbeat to void it")

		h.Reboot("n0")
		h.Expect(!machine.Troubled(h.Node("n0")), "a reboot to void it")
		h.Expect(errors.Is(mooring.MarkDown(h.Ctx(), h, before), mooring.ErrOtherMachine), "a late mark to be refused")
		h.Expect(mooring.MarkDown(h.Ctx(), h, nil) != nil, "an error for no node")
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
