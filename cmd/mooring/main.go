// Command mooring attaches and detaches the volumes of a CSI driver, in place of
// external-attacher. It also drains nodes, and explains what a volume waits for.
//
//	mooring [flags]
//	mooring drain NODE [flags]
//	mooring explain pod/NAME | pvc/NAME | pv/NAME | node/NAME [flags]
//
// It exits with 0 on success, 1 on failure or a blocked drain, and 2 for a wrong call.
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

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/text"
)

const usage = `Usage:
  mooring [flags]               attach and detach a CSI driver's volumes
  mooring drain NODE [flags]    empty a node and wait for its volumes
  mooring explain KIND/NAME     say where the volumes of a pod, pvc, pv or node are
`

// wrongCall is a mistake on the command line.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

// errHelped ends a command that has printed its help or version.
var errHelped = errors.New("help was printed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	klog.Flush()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	var err error
	switch {
	case len(args) == 0 || strings.HasPrefix(args[0], "-"):
		err = runSidecar(ctx, args, stdout)
	case args[0] == "drain":
		err = runDrain(ctx, args[1:], stdout)
	case args[0] == "explain":
		err = runExplain(ctx, args[1:], stdout)
	case args[0] == "help":
		say(stdout, usage)
	default:
		err = wrongCallf("unknown command %q; the commands are drain and explain", args[0])
	}
	if err == nil || errors.Is(err, errHelped) {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		say(stderr, "mooring: "+strings.TrimSpace(text.Clean(line, 4096))+"\n")
	}
	if _, wrong := errors.AsType[wrongCall](err); wrong {
		return 2
	}
	return 1
}

// say has nowhere to report that the terminal is gone.
func say(out io.Writer, s string) { _, _ = io.WriteString(out, s) }
