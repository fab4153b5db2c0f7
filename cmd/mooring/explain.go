package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/explain"
)

func newExplain(c *kubeconfig) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain (KIND/NAME | KIND NAME)",
		Short: "Say where the volumes of a pod, pvc, pv or node are",
		Long:  "Says where each volume of a pod, pvc, pv or node is, what it waits for, since when, and the remedy. It changes nothing.",
		Example: `  # Why does this pod not start?
  mooring explain pod db-0 -n shop

  # What is left on a node, even one that was deleted?
  mooring explain node/n0 -o yaml`,
		SuggestFor: []string{"describe", "why"}, ValidArgsFunction: c.completeSubject,
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kind, name, _ := strings.Cut(strings.Join(args, "/"), "/")
		subject := explain.Subject{Kind: kindOf(kind), Name: name}
		if subject.Kind == "" || !isName(name) {
			return wrongCallf("explain takes one of pod/NAME, pvc/NAME, pv/NAME and node/NAME, and got %.300q", strings.Join(args, " "))
		}
		client, err := c.client()
		if err == nil && (subject.Kind == explain.Pod || subject.Kind == explain.Claim) {
			subject.Namespace, err = c.namespace()
		}
		if err != nil {
			return err
		}
		report, err := explain.Read(cmd.Context(), client, subject)
		if err != nil {
			return nameRole(cmd, err)
		}
		return show(cmd, *output, report, report.Text(time.Now()))
	}
	return cmd
}
