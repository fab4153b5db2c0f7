// Command mooring attaches and detaches the volumes of a CSI driver, in place of
// external-attacher. Its other commands are for the people who run that, and also
// work as "kubectl mooring" if the program is named kubectl-mooring.
//
//	mooring [flags]
//	mooring check --driver NAME
//	mooring status
//	mooring explain KIND/NAME
//	mooring mark-down NODE
//	mooring drain NODE...
//
// It exits with 0 on success, 1 on failure, a failed check or a blocked drain, and 2 for a wrong call.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/text"
)

const usage = `Usage:
  mooring [flags]               attach and detach a CSI driver's volumes
  mooring check --driver NAME   say whether a driver is ready for Mooring, or for a rollback
  mooring status                show every driver, lost node and waiting volume
  mooring explain KIND/NAME     say where the volumes of a pod, pvc, pv or node are
  mooring mark-down NODE        free the volumes and pods of a machine that is off
  mooring drain NODE...         empty nodes and wait for their volumes
  mooring help [COMMAND]        show a command's flags and examples
`

// wrongCall is a mistake on the command line.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

// errHelped ends a command that has printed its help or version.
var errHelped = errors.New("help was printed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	p := program{name: os.Args[0], IOStreams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}}
	code := p.run(ctx, os.Args[1:])
	klog.Flush()
	os.Exit(code)
}

// program is one run of the binary.
type program struct {
	genericiooptions.IOStreams
	// name is the one that it was called by.
	name string
	// cluster, if set, is used in place of the kubeconfig's.
	cluster kubernetes.Interface
}

func (p program) run(ctx context.Context, args []string) (exitCode int) {
	err := p.dispatch(ctx, args)
	if err == nil || errors.Is(err, errHelped) {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		say(p.ErrOut, "mooring: "+strings.TrimSpace(text.Clean(line, 4096))+"\n")
	}
	if _, wrong := errors.AsType[wrongCall](err); wrong {
		return 2
	}
	return 1
}

// say has nowhere to report that the terminal is gone.
func say(out io.Writer, s string) { _, _ = io.WriteString(out, s) }
