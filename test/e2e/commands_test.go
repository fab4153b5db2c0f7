package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/fake"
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
	var report struct {
		Volumes []struct{ Nodes []reconciler.Explanation }
	}
	s.Must(json.Unmarshal([]byte(output), &report))
	wait := report.Volumes[0].Nodes[1].Wait
	s.Expect(wait.Reason == reconciler.ReasonCannotFence && wait.Node == "n0" && !wait.Since.IsZero(), "the cause, got %+v", wait)

	output, code := s.command("explain", "pod/new", "-n", "kube-system", kubeconfig)
	s.Expect(code == 1 && strings.Contains(output, "in namespace kube-system"), "the namespace to be named, got %d:\n%s", code, output)
}

func TestStatusCheckAndMarkDownNeedOnlyTheirRoles(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{NonFencing: true}, "rbac", "operator")
	s.sidecar()
	s.Running()
	roles := map[string]string{}
	expect := func(exitCode int, line string, parts ...string) {
		t.Helper()
		args := strings.Fields(line)
		if roles[args[0]] == "" {
			roles[args[0]] = s.operator("mooring-" + args[0])
		}
		output, code := s.command(append([]string{roles[args[0]]}, args...)...)
		t.Logf("$ mooring %s\n%s", line, output)
		s.Expect(code == exitCode && !strings.Contains(output, "not checked:") && !strings.Contains(output, "may not read"), "exit code %d and every right, got %d", exitCode, code)
		s.expectAll(output, parts...)
	}
	check := "check --driver " + fake.Driver
	expect(0, check+" --service-account kube-system/mooring -- --leader-election", "has all that Mooring needs", "1 attachment would stay in place")
	expect(1, check+" --service-account kube-system/mooring -- --failover", "- delete pods")
	expect(0, "drain n0 --dry-run --force", "pod default/old would be evicted")
	expect(1, "mark-down n0 --yes", "its Lease is being renewed")

	s.Lose("n0")
	s.Replace()
	s.Await("the wait is on the record", func() bool { return s.Record("data", "n0").Annotations[record.KeyWait] != "" })
	expect(0, "status", "Unreachable", "CannotFence", "mooring mark-down n0")
	s.PowerOff("n0")
	expect(0, "mark-down n0 --yes", "volume data is free")
	s.AwaitRuns("new", "n1")
	expect(1, check+" --rollback", "node/n0 has data")
}
