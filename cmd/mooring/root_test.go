package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// call runs a command line, with an answer on its standard input.
func (p program) call(t testing.TB, line, input string) (stdout, stderr string, exitCode int) {
	var out, errOut strings.Builder
	p.In, p.Out, p.ErrOut = strings.NewReader(input), &out, &errOut
	exitCode = p.run(t.Context(), strings.Fields(line))
	return out.String(), errOut.String(), exitCode
}

func withoutCluster(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", empty)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
}

func TestAWrongCallExitsWith2AndOneLineThatNamesTheCause(t *testing.T) {
	withoutCluster(t)
	for call, want := range map[string]string{
		"dran":                                  `unknown command "dran"; did you mean drain?`,
		"markdown n0":                           "did you mean mark-down?",
		"frobnicate":                            "see mooring help",
		"help stats":                            "did you mean status?",
		"completion bsh":                        "did you mean bash?",
		"completion bash x":                     "takes no argument",
		"--mode=both":                           "--mode must be",
		"--detach-fences false":                 `unexpected argument "false"`,
		"--timeout=15":                          "-timeout",
		"--worker-threads=0":                    "--worker-threads",
		"--http-endpoint=a --metrics-address=b": "only one of",
		"--metrics-path=/healthz":               "--metrics-path",
		"--metrics-path=/{":                     "--metrics-path",
		"--failover-on-shutdown":                "needs --failover",
		"--leader-election-labels=a":            "KEY:VALUE",
		"--leader-election --leader-election-renew-deadline=1m": "must be more than",
		"--\x1b[2J":                             `\x1b[2J`,
		"drain":                                 "one node",
		"drain a -l a=b":                        "or else --selector",
		"drain -l a=(":                          "--selector",
		"drain pod/a":                           "not a node's name",
		"drain a --attempts=0":                  "--attempts",
		"drain a --dry-run=maybe":               "--dry-run",
		"drain a --disable-eviction":            "unknown flag",
		"drain a --pod-selector=a=(":            "--pod-selector",
		"drain a":                               "found no kubeconfig",
		"drain a --kubeconfig=/missing":         "/missing",
		"explain":                               "pod/NAME",
		"explain deployment/a":                  "pod/NAME",
		"explain pod/a -o wide":                 "text, json or yaml",
		"explain pod/a --context=prod":          "prod",
		"--context prod explain pod a":          "prod",
		"status all":                            "takes no argument",
		"status --driver=a/b":                   "--driver",
		"check":                                 "--driver",
		"check disk":                            "follows --driver",
		"check --driver=d --attacher=x":         "NAMESPACE/NAME",
		"check --driver=d -- --detach-fence":    "-detach-fence",
		"check --driver=d -- --failover please": "only the sidecar's flags",
		"mark-down":                             "one node",
		"mark-down a b":                         "one node",
		"mark-down A!":                          "not a node's name",
		"mark-down a --timeout=-1s":             "--timeout",
	} {
		if _, stderr, code := (program{}).call(t, call, ""); code != 2 || !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("mooring %s: exit %d, %q; want 2 and %q", call, code, stderr, want)
		}
	}
}

func TestHelpAndCompletionSucceed(t *testing.T) {
	withoutCluster(t)
	for call, want := range map[string]string{
		"mooring help":                          "mark-down",
		"mooring --help":                        "-detach-fences",
		"mooring -version":                      "mooring ",
		"mooring drain -h":                      "--delete-emptydir-data",
		"mooring help explain":                  "mooring explain pod db-0",
		"mooring completion bash":               "__start_mooring",
		"mooring completion zsh":                "#compdef mooring",
		"mooring __complete explain -o j":       "json",
		"/bin/kubectl-mooring ":                 "kubectl mooring [command]",
		"/bin/kubectl-mooring --version":        "mooring ",
		"/bin/kubectl-mooring status --help":    "  kubectl mooring status --driver",
		"/bin/kubectl_complete-mooring mark-do": "mark-down",
	} {
		name, line, _ := strings.Cut(call, " ")
		if stdout, stderr, code := (program{name: name}).call(t, line, ""); code != 0 || !strings.Contains(stdout, want) {
			t.Errorf("%s: exit %d, %q, %q", call, code, stdout, stderr)
		}
	}
}

func TestAFlagsValueIsNeverTakenForACommand(t *testing.T) {
	for _, line := range []string{"", "-leader-election-namespace status -v 2", "--default-fstype check"} {
		if !isSidecar(program{}.newRoot(false), strings.Fields(line)) {
			t.Errorf("mooring %s is not the sidecar", line)
		}
	}
}
