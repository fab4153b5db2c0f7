package lab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a program that is killed when its test ends. If the test failed, the end of its log is shown.
type Process struct {
	*os.Process
	lab    *Lab
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts a program.
func (l *Lab) Spawn(path string, args ...string) *Process {
	l.T.Helper()
	return l.SpawnAs(filepath.Base(path), path, args...)
}

// SpawnAs is Spawn with a name for the log.
func (l *Lab) SpawnAs(name, path string, args ...string) *Process {
	l.T.Helper()
	log, err := os.CreateTemp(l.Dir, name+"-*.log")
	l.Must(err)
	cmd := exec.CommandContext(l.T.Context(), path, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), "POD_NAMESPACE=kube-system")
	l.Must(cmd.Start())
	l.Must(log.Close())
	p := &Process{Process: cmd.Process, lab: l, log: log.Name(), cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ExitCode has the result
	}()
	l.T.Cleanup(func() {
		p.Crash()
		if text := p.Log(); l.T.Failed() {
			l.T.Logf("the log of %s ends:\n%s", name, text[max(0, len(text)-3000):])
		}
	})
	return p
}

// Run runs a program that must succeed, and returns what it printed.
func (l *Lab) Run(path string, args ...string) string {
	l.T.Helper()
	// Not the test's context, which has ended by the time of a cleanup.
	out, err := exec.CommandContext(context.Background(), path, args...).CombinedOutput()
	if err != nil {
		l.T.Fatalf("%s %v: %v\n%s", filepath.Base(path), args, err, out)
	}
	return string(out)
}

// Manager starts these controllers of kube-controller-manager, and waits until the first has synced.
func (l *Lab) Manager(controllers []string, flags ...string) *Process {
	l.T.Helper()
	p := l.Spawn(Binary(l.T, "kube-controller-manager"), slices.Concat(
		[]string{l.ByToken("manager"), "--leader-elect=false", "--secure-port=0", "--controllers=" + strings.Join(controllers, ",")}, flags)...)
	p.AwaitLog(`"Caches are synced" controller="` + syncNames[controllers[0]] + `"`)
	return p
}

// The controllers that the tests run.
const (
	AttachDetach = "persistentvolume-attach-detach-controller"
	StatefulSets = "statefulset-controller"
)

var syncNames = map[string]string{AttachDetach: "attach detach", StatefulSets: "stateful set", "disruption-controller": "disruption"}

// Log is all that the program has printed.
func (p *Process) Log() string {
	content, err := os.ReadFile(p.log)
	p.lab.Must(err)
	return string(content)
}

// AwaitLog waits until the program has printed this.
func (p *Process) AwaitLog(text string) {
	p.lab.T.Helper()
	p.lab.Await(2*time.Minute, "the log says "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Send sends a signal.
func (p *Process) Send(signal syscall.Signal) { p.lab.Must(p.Signal(signal)) }

// Crash kills the program without warning.
func (p *Process) Crash() {
	_ = p.Kill() // it may have exited
	<-p.exited
}

// ExitCode waits for the program to exit.
func (p *Process) ExitCode() int {
	p.lab.T.Helper()
	select {
	case <-p.exited:
	case <-time.After(5 * time.Minute):
		p.lab.T.Fatalf("%s has not exited", p.cmd.Path)
	}
	return p.cmd.ProcessState.ExitCode()
}
