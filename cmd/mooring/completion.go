package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/explain"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/feed"
)

// A shell should not hang on a cluster that is away.
const completionTimeout = 3 * time.Second

// names lists the names of one resource.
type names func(context.Context, kubernetes.Interface) []string

// namesIn has no way to show an error, and so offers nothing.
func namesIn[L runtime.Object](ctx context.Context, client survey.Lister[L]) (all []string) {
	objects, _ := survey.List[feed.Object](ctx, client, "")
	for _, object := range objects {
		all = append(all, object.GetName())
	}
	return all
}

func (c *kubeconfig) namesOf(kind explain.Kind) names {
	return func(ctx context.Context, client kubernetes.Interface) []string {
		namespace, _ := c.namespace()
		switch core := client.CoreV1(); kind {
		case explain.Pod:
			return namesIn(ctx, core.Pods(namespace))
		case explain.Claim:
			return namesIn(ctx, core.PersistentVolumeClaims(namespace))
		case explain.PersistentVolume:
			return namesIn(ctx, core.PersistentVolumes())
		case explain.Node:
			return namesIn(ctx, core.Nodes())
		default:
			return nil
		}
	}
}

func (c *kubeconfig) offer(cmd *cobra.Command, list names, before, typed string) (offers []string, _ cobra.ShellCompDirective) {
	client, err := c.client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	for _, name := range list(ctx, client) {
		if strings.HasPrefix(before+name, typed) {
			offers = append(offers, before+name)
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

func (c *kubeconfig) completeNodes(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.offer(cmd, c.namesOf(explain.Node), "", typed)
}

func (c *kubeconfig) completeSubject(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	kind, _, slashed := strings.Cut(typed, "/")
	switch {
	case len(args) == 1:
		return c.offer(cmd, c.namesOf(kindOf(args[0])), "", typed)
	case len(args) > 1:
		return nil, cobra.ShellCompDirectiveNoFileComp
	case slashed:
		return c.offer(cmd, c.namesOf(kindOf(kind)), kind+"/", typed)
	default:
		return []string{"pod", "pvc", "pv", "node"}, cobra.ShellCompDirectiveNoFileComp
	}
}

func (c *kubeconfig) completeDrivers(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.offer(cmd, func(ctx context.Context, client kubernetes.Interface) []string {
		return namesIn(ctx, client.StorageV1().CSIDrivers())
	}, "", typed)
}

func (c *kubeconfig) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.offer(cmd, func(ctx context.Context, client kubernetes.Interface) []string {
		return namesIn(ctx, client.CoreV1().Namespaces())
	}, "", typed)
}

func (c *kubeconfig) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	raw, _ := c.loader().RawConfig()
	return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
}
