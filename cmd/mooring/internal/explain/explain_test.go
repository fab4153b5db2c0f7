package explain_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/explain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func expect(h *harness.H, kind explain.Kind, name string, parts ...string) {
	h.T.Helper()
	report, err := explain.Read(h.Ctx(), h, explain.Subject{Kind: kind, Namespace: fake.Namespace, Name: name})
	got := report.Text(time.Now())
	if err != nil {
		got = err.Error()
	}
	for _, part := range parts {
		h.Expect(strings.Contains(got, part), "%q in:\n%s", part, got)
	}
}

func TestEachSubjectShowsTheReasonThatTheControllerGives(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		expect(h, explain.Pod, "old", "pv data, claim default/data, driver disk.fake.example, handle data\n  node n0: attached, for pod default/old\n")

		h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Err: errors.New("busy \x1b[2J")})
		h.Replace()
		time.Sleep(100 * time.Millisecond)
		expect(h, explain.Pod, "new", `DetachFailed: busy \x1b[2J`)
		time.Sleep(3 * time.Minute)
		h.DeleteNode("n0")
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		time.Sleep(5 * time.Minute)
		for kind, name := range map[explain.Kind]string{explain.Pod: "new", explain.Claim: "data", explain.PersistentVolume: "data", explain.Node: "n0"} {
			expect(h, kind, name, "node n0: detaching, waiting (DetachFailed)", "(8m ago)", h.Wait("data", "n0").Remedy, harness.RecordName("data", "n0"))
		}
	})
}

func TestAWaitWithNoRecordIsWorkedOut(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		h.Lose("n0")
		h.AddPod("db", "n0", "data", "missing", "nfs")
		h.AddPersistentVolume("nfs", v1.PersistentVolumeSpec{NFS: &v1.NFSVolumeSource{}})
		expect(h, explain.Pod, "db", "NodeNotLive: node n0 is Unreachable", "claim default/missing\n  the claim does not exist", "not a CSI volume")
		expect(h, explain.Node, "n1", "node/n1 has no persistent volumes")
		for _, kind := range []explain.Kind{explain.Pod, explain.Claim, explain.PersistentVolume, explain.Node} {
			expect(h, kind, "typo", `"typo" not found`)
		}
	})
}
