// Package e2e tests the library and the mooring binary against real Kubernetes programs.
// The script "run" in this folder installs those and runs the tests.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/harness"
)

var mooringBinary = flag.String("mooring", "", "the mooring binary; by default it is built")

func TestMain(m *testing.M) {
	flag.Parse()
	klog.SetLogger(harness.Silent())
	ctrllog.SetLogger(harness.Silent())
	if *mooringBinary != "" {
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "mooring")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		*mooringBinary, err = build(lab.Root, "./cmd/mooring", filepath.Join(dir, "mooring"))
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// build uses the package's own module, so the binary has the dependencies that a user's would.
func build(module, pkg, to string) (string, error) {
	if out, err := exec.CommandContext(context.Background(), "go", "build", "-C", module, "-o", to, pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return to, nil
}

// site is the fake's kubelets and cloud on a real API server.
type site struct {
	*harness.H
	lab    *lab.Lab
	socket string
}

// newSite has Leases of three seconds, and no garbage collection of pods.
func newSite(t testing.TB, cloud fake.CloudConfig) *site {
	return newSiteWith(t, fake.Config{Cloud: fake.NewCloud(cloud), LeaseDuration: 3 * time.Second, CollectAfter: time.Hour})
}

func newSiteWith(t testing.TB, config fake.Config) *site {
	l := lab.Start(t)
	config.Server = l.Client
	h := harness.New(t, config)
	return &site{H: h, lab: l, socket: l.ServeCSI(h.Cloud())}
}

// sidecar starts the binary as the account that has only the roles in deploy/.
func (s *site) sidecar(flags ...string) *lab.Process {
	return s.lab.Spawn(*mooringBinary, slices.Concat([]string{s.lab.Kubeconfig(lab.Account), s.socket}, flags)...)
}

// withRBAC is newSite with these folders of deploy/ applied.
func withRBAC(t testing.TB, cloud fake.CloudConfig, folders ...string) *site {
	s := newSite(t, cloud)
	s.lab.Apply(folders...)
	return s
}

// settles fails if writes or calls go on for a period.
func (s *site) settles(period time.Duration) {
	s.T.Helper()
	s.Await("writes and calls stop", func() bool {
		before := s.lab.Writes("") + len(s.Cloud().Calls())
		time.Sleep(period)
		return s.lab.Writes("")+len(s.Cloud().Calls()) == before
	})
}

// command runs the binary to its end.
func (s *site) command(args ...string) (output string, exitCode int) {
	p := s.lab.Spawn(*mooringBinary, args...)
	exitCode = p.ExitCode()
	return p.Log(), exitCode
}
