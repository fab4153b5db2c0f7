package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/markdown"
	"github.com/k8s-mooring/mooring/internal/text"
)

type markDownOptions struct {
	*kubeconfig
	output             *format
	yes, force, dryRun bool
	timeout            time.Duration
}

func newMarkDown(c *kubeconfig) *cobra.Command {
	o := &markDownOptions{kubeconfig: c}
	cmd := &cobra.Command{
		Use:   "mark-down NODE",
		Short: "Free the volumes and pods of a machine that is off",
		Long: "Tells Mooring that a node's machine is powered off, deletes its pods that have persistent volumes, and follows those until they are free.\n" +
			"Power the machine off first: if it still runs, a volume can get two writers. A node whose Lease is being renewed is refused.",
		Example: `  # See what it would free.
  mooring mark-down n0 --dry-run

  # From a script that has just stopped the machine.
  mooring mark-down n0 --yes`,
		SuggestFor: []string{"down", "fence"}, ValidArgsFunction: c.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error { return nameRole(cmd, o.run(cmd, args)) },
	}
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask whether the machine is off")
	cmd.Flags().BoolVar(&o.force, "force", false, "also delete pods that have no controller to replace them")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be freed, and change nothing")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "stop following the volumes after this long; 0 is never")
	o.output = addOutputFlag(cmd)
	return cmd
}

func (o *markDownOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return wrongCallf("mark-down takes one node, and got %d; see %s --help", len(args), cmd.CommandPath())
	}
	if o.timeout < 0 {
		return wrongCallf("--timeout must not be negative")
	}
	node, err := nodeName(args[0])
	if err != nil {
		return err
	}
	client, err := o.client()
	if err != nil {
		return err
	}
	ctx, chatter := cmd.Context(), o.output.chatter(cmd)
	tell := func(line string) { say(chatter, text.Line(line)+"\n") }
	plan, err := markdown.Prepare(ctx, client, node, markdown.Options{Force: o.force, Tell: tell})
	if errors.Is(err, markdown.ErrNoSuchNode) {
		return wrongCall{err}
	}
	if err != nil {
		return err
	}
	if o.dryRun {
		return show(cmd, *o.output, plan, plan.Text())
	}
	if say(chatter, plan.Text()); !o.yes {
		if err := confirm(ctx, cmd.InOrStdin(), cmd.ErrOrStderr(), node); err != nil {
			return err
		}
	}
	ctx, cancel := withTimeout(ctx, o.timeout)
	defer cancel()
	if err = plan.Apply(ctx, tell); err == nil && plan.Cordon {
		tell("when the machine is back, run: kubectl uncordon " + node)
	}
	return errors.Join(err, show(cmd, *o.output, plan, ""))
}

// withTimeout applies a --timeout, for which zero is none.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("--timeout of %s has passed", timeout))
}

func confirm(ctx context.Context, in io.Reader, out io.Writer, node string) error {
	say(out, "If the machine still runs, a volume can get two writers. Is "+node+" powered off? [y/N] ")
	answers := make(chan string, 1)
	// A read from a terminal cannot be interrupted, so it is left behind.
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		say(out, "\n")
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("not confirmed, so nothing was changed; --yes skips the question")
}
