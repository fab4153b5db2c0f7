package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/client-go/tools/clientcmd"
)

// kubeconfig finds the cluster as kubectl does.
type kubeconfig struct {
	flags *genericclioptions.ConfigFlags
	given kubernetes.Interface
}

func newKubeconfig(root *cobra.Command, given kubernetes.Interface) *kubeconfig {
	c := &kubeconfig{flags: genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag(), given: given}
	c.flags.AddFlags(root.PersistentFlags())
	// The others work too, and would bury a command's own.
	root.PersistentFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "kubeconfig" && f.Name != "context" && f.Name != "namespace" })
	_ = root.RegisterFlagCompletionFunc("context", c.completeContexts) // it fails only for a flag that does not exist
	_ = root.RegisterFlagCompletionFunc("namespace", c.completeNamespaces)
	return c
}

func (c *kubeconfig) loader() clientcmd.ClientConfig {
	// With a password flag, cli-runtime would prompt for one.
	if c.flags.Password != nil && *c.flags.Password == "" {
		c.flags.Password = nil
	}
	return c.flags.ToRawKubeConfigLoader()
}

func (c *kubeconfig) client() (kubernetes.Interface, error) {
	if c.given != nil {
		return c.given, nil
	}
	config, err := c.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && c.isFallback(config.Host) {
		return nil, wrongCallf("found no kubeconfig with a current context: give --kubeconfig or --context, or set KUBECONFIG")
	}
	if err != nil {
		return nil, wrongCall{fmt.Errorf("load the kubeconfig: %w", err)}
	}
	return newClient(config, 0, 0)
}

// isFallback reports whether the server is only kubectl's guess of localhost, which nobody asked for.
func (c *kubeconfig) isFallback(server string) bool {
	if server != clientcmd.ClusterDefaults.Server || server == *c.flags.APIServer {
		return false
	}
	raw, _ := c.loader().RawConfig() // it has just been loaded
	for _, cluster := range raw.Clusters {
		if cluster.Server == server {
			return false
		}
	}
	return true
}

func (c *kubeconfig) namespace() (string, error) {
	if c.given != nil && *c.flags.Namespace == "" {
		return "default", nil
	}
	namespace, _, err := c.loader().Namespace()
	if err != nil {
		return "", wrongCallf("find the namespace: %w", err)
	}
	return namespace, nil
}

// nameRole adds the remedy to a command's error, if that is a missing permission.
func nameRole(cmd *cobra.Command, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; grant this user the role mooring-%s from Mooring's deploy/operator", err, cmd.Name())
	}
	return err
}
