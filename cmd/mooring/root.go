package main

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

// dispatch runs the sidecar, whose command line is external-attacher's and not cobra's, or else a command.
func (p program) dispatch(ctx context.Context, args []string) error {
	name := filepath.Base(p.name)
	if strings.HasPrefix(name, "kubectl_complete-") {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	plugin := strings.HasPrefix(name, "kubectl")
	root := p.newRoot(plugin)
	if !plugin && isSidecar(root, args) {
		return runSidecar(ctx, args, p.Out)
	}
	tuneGC(loosenGC)
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	// The commands say all that client-go's log would.
	return root.ExecuteContext(klog.NewContext(ctx, klog.Logger{}))
}

// isSidecar lets kubectl's flags come before a command, but never takes a flag's value for one.
func isSidecar(root *cobra.Command, args []string) bool {
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		return false
	}
	if found, _, _ := root.Find(args); found == root {
		return true
	}
	_, err := parseOptions(args, io.Discard)
	return err == nil
}

func (p program) newRoot(plugin bool) *cobra.Command {
	root := &cobra.Command{
		Use: "mooring", Version: version(), SilenceErrors: true, SilenceUsage: true, SuggestionsMinimumDistance: 2,
		Long: "Looks after the volumes that Mooring attaches.",
		Args: refuseUnknownCommand, RunE: showHelp,
	}
	if plugin {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl mooring"}
	} else {
		root.Long += "\nWith no command, it is the sidecar that attaches them; mooring --help has those flags."
	}
	root.SetIn(p.In)
	root.SetOut(p.Out)
	root.SetErr(p.ErrOut)
	root.SetVersionTemplate("mooring {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return wrongCallf("%w; see %s --help", err, cmd.CommandPath())
	})
	c := newKubeconfig(root, p.cluster)
	root.AddCommand(newCheck(c), newStatus(c), newExplain(c), newMarkDown(c), newDrain(c))
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
		cmd.Example = strings.ReplaceAll(cmd.Example, "  mooring ", "  "+root.DisplayName()+" ")
	}
	// cobra's own help and completion succeed whatever they are given.
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				found, rest, _ := root.Find(args)
				return refuseUnknownCommand(found, rest)
			}
		case "completion":
			cmd.Args, cmd.RunE, cmd.SuggestionsMinimumDistance = refuseUnknownCommand, showHelp, root.SuggestionsMinimumDistance
			for _, shell := range cmd.Commands() {
				shell.Args = refuseArguments
			}
		}
	}
	return root
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func refuseUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if similar := cmp.Or(cmd.SuggestionsFor(args[0])...); similar != "" {
		return wrongCallf("unknown command %.80q; did you mean %s?", args[0], similar)
	}
	return wrongCallf("unknown command %.80q; see %s", args[0], strings.Replace(cmd.CommandPath(), "mooring", "mooring help", 1))
}

func refuseArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return wrongCallf("%s takes no argument, and got %.80q", cmd.Name(), args[0])
	}
	return nil
}
