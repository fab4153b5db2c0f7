package e2e

import (
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/harness"
)

func (s *site) expectCalls(attaches, detaches int) {
	s.T.Helper()
	s.Expect(len(s.Calls(fake.OpAttach)) == attaches && len(s.Calls(fake.OpDetach)) == detaches,
		"%d attaches and %d detaches, got %v", attaches, detaches, s.Cloud().Calls())
}

func TestBesideTheStockControllerAndItsRestart(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac")
	// It verifies every second instead of every minute, so that it notices what Mooring does while the test looks.
	stock := func() *lab.Process {
		return s.lab.Manager([]string{lab.AttachDetach}, "--attach-detach-reconcile-sync-period=1s")
	}
	manager := stock()
	s.sidecar("--detach-fences")
	s.Running()
	s.settles(2 * time.Second)

	manager.Crash()
	manager = stock()
	s.settles(2 * time.Second)
	s.expectCalls(1, 0)

	// The stock controller still wants the volume on the deleted node, and asks again.
	s.Lose("n0")
	s.DeleteNode("n0")
	s.Await("the stock controller's new request is refused", func() bool {
		va := s.Record("data", "n0")
		return va != nil && len(va.Finalizers) == 0
	})
	s.AddPod("new", "n1", "data")
	s.AwaitRuns("new", "n1")
	s.settles(3 * time.Second)
	s.Expect(len(s.Record("data", "n0").Annotations) == 0, "the refused request to be left as it was")

	manager.Crash()
	s.ForceDeletePod("old")
	stock()
	s.settles(3 * time.Second)
	s.expectCalls(2, 1)
	s.Expect(s.Advertises("data", "n1") && s.RunsOn("new") == "n1", "the volume to stay on n1")

	s.DeletePod("new")
	// The request for n0 is left: the stock controller takes six minutes to withdraw it.
	s.Await("n1 lets go", func() bool { return s.On("data")() && s.Record("data", "n1") == nil })
	s.settles(2 * time.Second)
	s.expectCalls(2, 2)
}

func (s *site) get(url string) (status int, body string) {
	request, err := http.NewRequestWithContext(s.Ctx(), http.MethodGet, url, http.NoBody)
	s.Must(err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	content, err := io.ReadAll(response.Body)
	s.Must(err)
	s.Must(response.Body.Close())
	return response.StatusCode, string(content)
}

func (s *site) expectAll(text string, parts ...string) {
	s.T.Helper()
	for _, part := range parts {
		s.Expect(strings.Contains(text, part), "%q in:\n%s", part, text)
	}
}

func TestEverythingWorksWithOnlyTheShippedRBAC(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "example", "secrets")
	const password = "correct horse battery staple"
	_, err := s.CoreV1().Secrets("kube-system").Create(s.Ctx(), &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "array"}, StringData: map[string]string{"password": password},
	}, metav1.CreateOptions{})
	s.Must(err)
	spec := harness.Spec("locked")
	spec.CSI.ControllerPublishSecretRef = &v1.SecretReference{Namespace: "kube-system", Name: "array"}
	s.AddPersistentVolume("locked", spec)
	s.Cloud().Inject(fake.Fault{Times: 1})
	address := s.lab.FreeAddress()
	p := s.sidecar("--mode=standalone", "--detach-fences", "--leader-election", "--http-endpoint="+address, "-v=5", "--resync=1m", "--logging-format=json")

	s.AddPod("old", "n0", "locked")
	s.AwaitRuns("old", "n0")
	s.DeleteRecord("locked", "n0")
	s.Await("the record is replaced", func() bool { return len(s.Calls(fake.OpAttach)) == 3 && len(s.Records()) == 1 })
	s.Lose("n0")
	s.ForceDeletePod("old")
	s.AddPod("new", "n1", "locked")
	s.AwaitRuns("new", "n1")
	s.AwaitEvent("ForcedDetach")

	for _, path := range []string{"/healthz", "/healthz/leader-election", "/readyz"} {
		status, body := s.get("http://" + address + path)
		s.Expect(status == http.StatusOK, "%s to pass, got %d %s", path, status, body)
	}
	_, page := s.get("http://" + address + "/metrics")
	s.expectAll(page,
		`csi_sidecar_operations_seconds_count{driver_name="disk.fake.example",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"} 3`,
		`mooring_forced_detaches_total{driver="disk.fake.example",evidence="Fence"} 1`,
		`mooring_attachments{driver="disk.fake.example",state="attached"} 1`,
		"leader_election_master_status", "process_resident_memory_bytes")

	p.Send(syscall.SIGTERM)
	s.Expect(p.ExitCode() == 0, "a clean stop")
	log := p.Log()
	s.Expect(strings.Count(log, "This flag has no effect") == 1, "--resync to be mentioned once")
	s.Expect(!strings.Contains(log, "forbidden") && !strings.Contains(log, password), "no refusal and no secret in the log")
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac")
	account := s.lab.Kubeconfig(lab.Account)
	absent := filepath.Join(s.lab.Dir, "absent")
	waiting := s.lab.Spawn(*mooringBinary, account, "--csi-address="+absent)
	for want, args := range map[string][]string{
		"may not delete pods": {account, s.socket, "--failover"},
		"list leases.coordination.k8s.io in namespace kube-node-lease": {s.lab.Kubeconfig("nobody"), s.socket},
		"load kubeconfig " + absent:                                    {"--kubeconfig=" + absent, s.socket},
	} {
		output, code := s.command(args...)
		s.Expect(code == 1 && strings.Contains(output, want), "exit 1 and %q, got %d:\n%s", want, code, output)
	}
	s.Expect(waiting.ExitCode() == 1, "a missing socket to be fatal in the end")
	s.expectAll(waiting.Log(), "the CSI driver at "+absent+": nothing listened")
}

var quickElection = []string{
	"--mode=standalone", "--leader-election", "--leader-election-lease-duration=4s", "--leader-election-renew-deadline=3s", "--leader-election-retry-period=500ms",
}

func (s *site) twoReplicas() (leader, standby *lab.Process) {
	leader = s.sidecar(quickElection...)
	leader.AwaitLog("Caches are full")
	standby = s.sidecar(quickElection...)
	standby.AwaitLog("ttempting to acquire leader lease")
	_, err := s.CoordinationV1().Leases("kube-system").Get(s.Ctx(), "external-attacher-leader-disk-fake-example", metav1.GetOptions{})
	s.Must(err)
	return leader, standby
}

func TestTheStandbyFinishesWhatAKilledLeaderBegan(t *testing.T) {
	for _, op := range []fake.Op{fake.OpAttach, fake.OpDetach} {
		t.Run(string(op), func(t *testing.T) {
			s := withRBAC(t, fake.CloudConfig{}, "rbac")
			leader, _ := s.twoReplicas()
			s.Cloud().Inject(fake.Fault{Op: op, Kind: fake.LoseReply, Times: 1})
			s.AddPod("old", "n0", "data")
			if op == fake.OpDetach {
				s.AwaitRuns("old", "n0")
				s.DeletePod("old")
			}
			s.Await("the call is under way", func() bool { return len(s.Calls(op)) == 1 })
			leader.Crash()
			if op == fake.OpAttach {
				s.DeletePod("old")
			}
			s.AddPod("new", "n1", "data")
			s.AwaitRuns("new", "n1")
			s.Expect(s.On("data", "n1")() && len(s.Records()) == 1, "nothing left on n0")
		})
	}
}

func TestALeaderThatWasFrozenDoesNothingWhenItWakes(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac")
	leader, standby := s.twoReplicas()
	leader.Send(syscall.SIGSTOP)
	standby.AwaitLog("Caches are full")
	standby.Send(syscall.SIGSTOP)
	s.AddPod("old", "n0", "data")

	leader.Send(syscall.SIGCONT)
	s.Expect(leader.ExitCode() == 1 && strings.Contains(leader.Log(), "lost the Lease"), "it to exit")
	s.Expect(s.lab.Writes(lab.Account) == 0 && len(s.Cloud().Calls()) == 0, "no write and no call")
}

func TestTakingOverFromExternalAttacher(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac")
	s.AddVolume("leaving")
	s.Inherit("data", "n0")
	s.Inherit("leaving", "n1")
	s.Running()
	s.DeleteRecord("leaving", "n1")
	s.Must(s.CoreV1().PersistentVolumes().Delete(s.Ctx(), "leaving", metav1.DeleteOptions{}))
	uid := s.Record("data", "n0").UID

	s.sidecar()
	s.Await("the detach is finished and the PV released", func() bool { return s.PV("leaving") == nil && s.On("leaving")() })
	s.Await("the running pod's record is completed", func() bool { return s.Record("data", "n0").Annotations[record.KeyRecord] != "" })
	s.settles(time.Second)
	s.expectCalls(0, 1)
	va := s.Record("data", "n0")
	s.Expect(va.UID == uid && va.Annotations[record.KeyNodeID] == "i-n0" && slices.Equal(va.Finalizers, []string{"external-attacher/disk-fake-example"}),
		"a record that external-attacher can take back, got %+v", va.ObjectMeta)
	s.Expect(len(s.PV("data").Finalizers) == 1, "the finalizer of a PV in use to stay")

	s.AwaitRuns(s.MovePod("old", "n1"), "n1")
}

func TestTheControllerRuntimeExample(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac")
	binary, err := build(filepath.Join(lab.Root, "examples/controller-runtime"), ".", filepath.Join(s.lab.Dir, "example"))
	s.Must(err)
	metrics, probes := s.lab.FreeAddress(), s.lab.FreeAddress()
	p := s.lab.Spawn(binary, s.lab.Kubeconfig(lab.Account), s.socket, "--metrics-bind-address="+metrics, "--health-probe-bind-address="+probes)
	s.Running()
	s.Lose("n0")
	s.Replace()
	s.Expect(s.AwaitEvent("CannotFence").ReportingController == "mooring-example", "the manager's recorder")
	_, page := s.get("http://" + metrics + "/metrics")
	s.expectAll(page, `mooring_waits{driver="disk.fake.example",reason="CannotFence"} 1`)
	status, _ := s.get("http://" + probes + "/readyz")
	s.Expect(status == http.StatusOK, "readiness")
	p.Send(syscall.SIGTERM)
	s.Expect(p.ExitCode() == 0, "a clean stop")
}
