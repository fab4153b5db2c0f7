package main

import (
	"cmp"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/check"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
)

func newCheck(c *kubeconfig) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --driver NAME [flags] [-- SIDECAR FLAGS]",
		Short: "Say whether a driver is ready for Mooring, or for a rollback",
		Long: "Checks the cluster, the driver and its attacher, and says what Mooring would do to each attachment and to a lost node's.\n" +
			"It changes nothing. It exits with 1 if any check fails; warnings do not count.",
		Example: `  # Before the swap, with the flags that you mean to add.
  mooring check --driver disk.example.com -- --detach-fences --failover

  # Before going back to external-attacher.
  mooring check --driver disk.example.com --rollback`,
		SuggestFor: []string{"doctor", "verify"}, ValidArgsFunction: cobra.NoFileCompletions,
	}
	var request check.Request
	cmd.Flags().StringVar(&request.Driver, "driver", "", "the CSI driver's name (required)")
	cmd.Flags().BoolVar(&request.Rollback, "rollback", false, "check what is in the way of a return to external-attacher")
	attacher := cmd.Flags().String("attacher", "", "NAMESPACE/NAME of the Deployment or StatefulSet that has the attacher, if it cannot be found")
	account := cmd.Flags().String("service-account", "", "NAMESPACE/NAME of the account that will run Mooring; by default the attacher's")
	output := addOutputFlag(cmd)
	_ = cmd.RegisterFlagCompletionFunc("driver", c.completeDrivers)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			return wrongCallf("unexpected argument %.80q; the driver follows --driver, and the sidecar's flags follow --", args[0])
		}
		if err := record.CheckDriver(request.Driver); err != nil {
			return wrongCallf("--driver %w", err)
		}
		if request.Attacher, err = namespacedName("attacher", *attacher); err != nil {
			return err
		}
		if request.Account, err = namespacedName("service-account", *account); err != nil {
			return err
		}
		// Whether they go together depends on the attacher's own, so only their spelling is checked here.
		sidecar := new(options).flags()
		sidecar.SetOutput(io.Discard)
		if err := sidecar.Parse(args); err != nil || sidecar.NArg() > 0 {
			return wrongCallf("after --: %w; see mooring --help", cmp.Or(err, errors.New("only the sidecar's flags may come")))
		}
		request.Flags, request.Parse = args, settingsFor(request.Driver)
		client, err := c.client()
		if err != nil {
			return err
		}
		report, err := check.Run(cmd.Context(), client, request)
		if err != nil {
			return nameRole(cmd, err)
		}
		if err := show(cmd, *output, report, report.Text()); err != nil || report.Count(check.Failure) == 0 {
			return err
		}
		return errors.New(page.Count(report.Count(check.Failure), "check") + " failed")
	}
	return cmd
}

// settingsFor reads a command line with the sidecar's own code, so that the two cannot differ.
func settingsFor(driver string) func([]string, string) (check.Settings, error) {
	return func(args []string, namespace string) (check.Settings, error) {
		o, err := parseOptions(args, io.Discard)
		if err != nil {
			return check.Settings{}, err
		}
		o.election.namespace = cmp.Or(o.election.namespace, namespace)
		return check.Settings{
			Policy: reconciler.Policy{
				Driver: driver, Mode: o.controller.Mode, ForceDetachAfter: o.controller.ForceDetachAfter,
				DetachFences: func(mooring.Volume) bool { return o.detachFences },
			},
			Failover: o.failover, EarlyDetection: o.controller.EarlyDetection, Elects: o.election.enabled,
			Lists: o.controller.DriftInterval != reconciler.NoDriftCheck, QPS: o.qps, Workers: o.controller.MaxCalls, Rights: o.permissions(driver),
		}, nil
	}
}
