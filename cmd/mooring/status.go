package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/status"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	watchInterval = 2 * time.Second
	// watchRest is how many times longer than a reading the pause after it is, which spares a large or ailing control plane.
	watchRest = 4
	// watchTimeout keeps a connection that hangs from leaving an old screen up.
	watchTimeout = time.Minute
	clearScreen  = "\x1b[H\x1b[2J"
)

func newStatus(c *kubeconfig) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every driver, lost node and waiting volume",
		Long:  "Shows each driver's leader and counts, the nodes that are not Live, the outage brake, dead mounts, and the waits, oldest first. It changes nothing.",
		Example: `  # Is anything stuck?
  mooring status

  # Follow one driver through an outage.
  mooring status --driver disk.example.com --watch`,
		SuggestFor: []string{"get"}, Args: refuseArguments, ValidArgsFunction: cobra.NoFileCompletions,
	}
	driver := cmd.Flags().String("driver", "", "show only this CSI driver")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep it current until interrupted")
	output := addOutputFlag(cmd)
	_ = cmd.RegisterFlagCompletionFunc("driver", c.completeDrivers)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := record.CheckDriver(*driver); err != nil && cmd.Flags().Changed("driver") {
			return wrongCallf("--driver %w", err)
		}
		client, err := c.client()
		if err != nil {
			return err
		}
		read := func(ctx context.Context) (status.Report, error) { return status.Read(ctx, client, *driver) }
		if *watch {
			return nameRole(cmd, watchStatus(cmd, *output, read))
		}
		report, err := read(cmd.Context())
		if err != nil {
			return nameRole(cmd, err)
		}
		return show(cmd, *output, report, report.Text(time.Now()))
	}
	return cmd
}

// watchStatus redraws a terminal, and elsewhere prints each change. Once it has had an answer, it rides out errors.
func watchStatus(cmd *cobra.Command, output format, read func(context.Context) (status.Report, error)) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	redraws := output == asText && terminal(out) != nil
	for shown := ""; ; {
		began := time.Now()
		readCtx, cancel := context.WithTimeout(ctx, watchTimeout)
		report, err := read(readCtx)
		cancel()
		state, _ := render(asJSON, report.Unaged(), "")
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && shown == "":
			return err
		case err != nil:
			if state = err.Error(); state != shown {
				say(cmd.ErrOrStderr(), "mooring: "+text.Line(state)+"; trying again\n")
			}
		case redraws:
			say(out, clearScreen+report.Text(time.Now()))
		case state != shown:
			say(out, map[format]string{asText: "--- " + began.UTC().Format(time.RFC3339) + "\n", asYAML: "---\n"}[output])
			if err := show(cmd, output, report, report.Text(time.Now())); err != nil {
				return err
			}
		}
		if shown = state; pause.For(ctx, clock.RealClock{}, min(watchTimeout, max(watchInterval, watchRest*time.Since(began)))) != nil {
			return nil
		}
	}
}
