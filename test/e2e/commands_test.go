package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/explain"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
)

// operator is a user with one of the roles in deploy/operator.
func (s *site) operator(role string) (kubeconfig string) {
	s.lab.Kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--user="+role)
	return s.lab.Kubeconfig(role)
}

func TestTheDrainCommand(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{Latency: 300 * time.Millisecond}, "rbac", "operator")
	s.sidecar()
	s.Running()
	s.AddVolume("logs")
	s.AddWorkload(fake.DaemonSet, "agent", "n0", "logs")
	s.AwaitRuns(s.PodOf("agent"), "n0")
	t.Setenv("KUBECONFIG", strings.TrimPrefix(s.operator("mooring-drain"), "--kubeconfig="))

	output, code := s.command("drain", "n0")
	s.Expect(code == 1 && s.RunsOn("old") == "n0", "a pod with no controller to block, got %d", code)
	s.expectAll(output, "pod default/old has no controller to replace it; --force evicts it")

	output, code = s.command("drain", "--ignore-daemonsets", "node/n0", "--force", "--timeout=1m")
	s.Expect(code == 0 && s.On("data")() && !strings.Contains(output, "\x1b"), "success in plain lines, got %d:\n%s", code, output)
	s.expectAll(output, "node/n0: drained; 1 volume still attached for pods that stay: logs")

	s.AddPod("stranded", "n1", "data")
	s.AwaitRuns("stranded", "n1")
	s.Lose("n1")
	output, code = s.command("drain", "n1", "--force")
	s.Expect(code == 0, "an unreachable node to count as drained, got %d:\n%s", code, output)
	s.expectAll(output, "the node is unreachable", "Power the machine off")

	output, code = s.command("drain", "n9")
	s.Expect(code == 2 && strings.Contains(output, "there is no node n9"), "a wrong call, got %d:\n%s", code, output)
	output, code = s.command("drain", "n2", s.lab.Kubeconfig("nobody"))
	s.Expect(code == 1 && strings.Contains(output, `User "nobody" cannot`), "the permission to be named, got %d:\n%s", code, output)
}

func TestTheExplainCommand(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{NonFencing: true}, "rbac", "operator")
	s.sidecar()
	s.Running()
	s.Lose("n0")
	s.Replace()
	s.Await("the wait is on the record", func() bool { return s.Record("data", "n0").Annotations[record.KeyWait] != "" })
	kubeconfig := s.operator("mooring-explain")

	for _, subject := range []string{"pod/new", "pvc/data", "pv/data", "node/n0", "Nodes/n1"} {
		output, code := s.command("explain", subject, kubeconfig)
		s.Expect(code == 0, "success, got %d:\n%s", code, output)
		s.expectAll(output, "node n0: attached, waiting (CannotFence)", "node n1: not attached, for pod default/new", "since: ", "remedy: Power the machine off")
		t.Log(output)
	}
	output, _ := s.command("explain", "-o", "json", "pod", "new", kubeconfig)
	var report explain.Report
	s.Must(json.Unmarshal([]byte(output), &report))
	wait := report.Volumes[0].Nodes[1].Wait
	s.Expect(wait.Reason == reconciler.ReasonCannotFence && wait.Node == "n0" && !wait.Since.IsZero(), "the cause, got %+v", wait)

	output, code := s.command("explain", "pod/new", "-n", "kube-system", kubeconfig)
	s.Expect(code == 1 && strings.Contains(output, "in namespace kube-system"), "the namespace to be named, got %d:\n%s", code, output)
}
