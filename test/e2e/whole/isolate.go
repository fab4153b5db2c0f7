package whole

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/k8s-mooring/mooring/test/e2e/lab"
)

// builtVariable tells the isolated copy of the test program where its programs and images are.
const builtVariable = "MOORING_E2E_BUILT"

var givenMooring = flag.String("mooring", "", "the mooring binary, linked statically; by default it is built")

func built(name string) string { return filepath.Join(os.Getenv(builtVariable), name) }

// Main is the TestMain of a package that calls Start. It builds what the clusters run, and then
// runs the tests in a network namespace with no route out. No process outlives them.
func Main(m *testing.M) int {
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())
	if gate := os.Getenv(lab.KubeletSwitch); gate == "" || gate == lab.Isolated {
		return m.Run()
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runIsolated() (err error) {
	for _, program := range []string{"containerd", "ctr", "runc", "ip", "nsenter", filepath.Join(cniPlugins, "ptp")} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("install containerd, containernetworking-plugins and iproute2: %w", err)
		}
	}
	dir, err := os.MkdirTemp("", "mooring")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.Setenv(builtVariable, dir); err != nil {
		return err
	}
	if err := buildPrograms(); err != nil {
		return err
	}
	if err := buildImages(); err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), "unshare", append([]string{"--net"}, lab.Unshare(outerNetwork, os.Args...)...)...)
	cmd.Env = append(os.Environ(), lab.KubeletSwitch+"="+lab.Isolated)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func buildPrograms() error {
	if err := build(filepath.Join(lab.Root, "test/e2e"), "./whole/cmd/..."); err != nil {
		return err
	}
	if *givenMooring == "" {
		return build(lab.Root, "./cmd/mooring")
	}
	path, err := filepath.Abs(*givenMooring)
	if err != nil {
		return err
	}
	return os.Symlink(path, built("mooring"))
}

// build has the settings of deploy/Dockerfile.
func build(module, packages string) error {
	cmd := exec.CommandContext(context.Background(), "go", "build", "-C", module, "-trimpath", "-ldflags=-s", "-o", built(""), packages)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", packages, err, out)
	}
	return nil
}
