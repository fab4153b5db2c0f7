package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/client-go/tools/clientcmd"
)

// command is a subcommand that finds its cluster as kubectl does.
type command struct {
	*pflag.FlagSet
	usage  string
	config clientcmd.ClientConfig
}

func newCommand(name, usage string) *command {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	c := &command{
		FlagSet: pflag.NewFlagSet(name, pflag.ContinueOnError), usage: usage,
		config: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides),
	}
	c.SortFlags = false
	c.SetOutput(io.Discard)
	connection := pflag.NewFlagSet("", pflag.ContinueOnError)
	clientcmd.BindOverrideFlags(overrides, connection, clientcmd.RecommendedConfigOverrideFlags(""))
	connection.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "context" && (f.Name != "namespace" || name == "drain") })
	c.StringVar(&rules.ExplicitPath, "kubeconfig", "", "kubeconfig file; by default $KUBECONFIG, ~/.kube/config or the pod's account")
	c.AddFlagSet(connection)
	return c
}

// parse takes flags before and after the arguments.
func (c *command) parse(args []string, stdout io.Writer) error {
	err := c.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		say(stdout, c.usage+"\nFlags, besides kubectl's for the connection:\n"+c.FlagUsages())
		return errHelped
	}
	if err != nil {
		return wrongCallf("%w; see mooring %s --help", err, c.Name())
	}
	return nil
}

func (c *command) client() (kubernetes.Interface, error) {
	config, err := c.config.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, wrongCallf("found no kubeconfig: give --kubeconfig, or set KUBECONFIG")
	}
	if err != nil {
		return nil, wrongCall{fmt.Errorf("load the kubeconfig: %w", err)}
	}
	return newClient(config, 0, 0)
}
