package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/patch"
)

type drainOptions struct {
	*kubeconfig
	output                              *format
	config                              drain.Config
	timeout                             time.Duration
	grace                               int64
	nodeSelector, podSelector, lastPods string
	dryRun                              string
}

func newDrain(c *kubeconfig) *cobra.Command {
	o := &drainOptions{kubeconfig: c}
	cmd := &cobra.Command{
		Use:   "drain (NODE... | -l SELECTOR)",
		Short: "Empty nodes and wait for their volumes",
		Long: "Cordons the nodes and then, one node at a time, evicts the pods and waits until their volumes are detached.\n" +
			"It exits with 0 when all are drained, unreachable or not, and with 1 at the first that is blocked.",
		Example: `  # See what would become of each pod.
  mooring drain n0 --dry-run

  # Empty a pool, and give up after ten minutes.
  mooring drain -l pool=old --delete-emptydir-data --timeout 10m`,
		ValidArgsFunction: c.completeNodes, RunE: o.run,
	}
	f := cmd.Flags()
	f.StringVarP(&o.nodeSelector, "selector", "l", "", "drain the nodes that match this label selector")
	f.StringVar(&o.dryRun, "dry-run", "none", "list each pod's fate, and change nothing; client and server mean the same")
	f.Lookup("dry-run").NoOptDefVal = "client"
	f.BoolVar(&o.config.Force, "force", false, "evict pods that have no controller to replace them")
	f.BoolVar(&o.config.DeleteEmptyDirData, "delete-emptydir-data", false, "evict pods that have emptyDir volumes, whose data is lost")
	f.Bool("ignore-daemonsets", true, "no effect: DaemonSet pods always stay")
	f.Int64Var(&o.grace, "grace-period", -1, "seconds for each pod to stop; negative for the pod's own")
	f.StringVar(&o.podSelector, "pod-selector", "", "evict only the pods that match this label selector")
	f.StringVar(&o.lastPods, "evict-last", "", "label selector of pods to evict only when the others and their volumes are gone")
	f.DurationVar(&o.timeout, "timeout", 0, "give up after this long in all; 0 leaves it to the attempts")
	f.IntVar(&o.config.Attempts, "attempts", drain.DefaultAttempts, "how many times to try")
	f.DurationVar(&o.config.AttemptTimeout, "attempt-timeout", drain.DefaultAttemptTimeout, "how long each attempt lasts")
	f.DurationVar(&o.config.Interval, "interval", drain.DefaultInterval, "pause between attempts")
	o.output = addOutputFlag(cmd)
	return cmd
}

// complete checks the flags, turns them into the Config, and returns the nodes that were named.
func (o *drainOptions) complete(cmd *cobra.Command, args []string) (nodes []drain.Node, _ error) {
	for _, arg := range args {
		name, err := nodeName(arg)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(nodes, drain.Node{Name: name}) {
			nodes = append(nodes, drain.Node{Name: name})
		}
	}
	selector, err := labels.Parse(o.nodeSelector)
	switch {
	case err != nil:
		return nil, wrongCallf("--selector: %w", err)
	case (len(nodes) == 0) == selector.Empty():
		return nil, wrongCallf("drain takes one node or more, or else --selector; see %s --help", cmd.CommandPath())
	case !slices.Contains([]string{"none", "false", "client", "server", "true"}, o.dryRun):
		return nil, wrongCallf("--dry-run must be none, client or server, and is %.40q", o.dryRun)
	case o.config.Attempts < 1:
		return nil, wrongCallf("--attempts must be at least 1")
	case o.config.AttemptTimeout <= 0 || o.config.Interval <= 0:
		return nil, wrongCallf("--attempt-timeout and --interval must be positive")
	case o.timeout < 0:
		return nil, wrongCallf("--timeout must not be negative")
	}
	// As with kubectl, a drain that is given only a timeout goes on until then.
	if o.timeout > 0 && !cmd.Flags().Changed("attempts") && !cmd.Flags().Changed("attempt-timeout") {
		o.config.AttemptTimeout = o.timeout
	}
	if o.grace >= 0 {
		o.config.GracePeriodSeconds = &o.grace
	}
	only, err := labels.Parse(o.podSelector)
	if err != nil {
		return nil, wrongCallf("--pod-selector: %w", err)
	}
	last, err := labels.Parse(o.lastPods)
	if err != nil {
		return nil, wrongCallf("--evict-last: %w", err)
	}
	o.config.Rules = []drain.Rule{
		{Skip: true, Match: func(pod *v1.Pod) bool { return !only.Matches(labels.Set(pod.Labels)) }},
		{Order: 1, Match: func(pod *v1.Pod) bool { return !last.Empty() && last.Matches(labels.Set(pod.Labels)) }},
	}
	return nodes, nil
}

func (o *drainOptions) run(cmd *cobra.Command, args []string) error {
	nodes, err := o.complete(cmd, args)
	if err != nil {
		return err
	}
	client, err := o.client()
	if err != nil {
		return err
	}
	drainer, err := drain.New(client, o.config)
	if err != nil {
		return wrongCall{err}
	}
	ctx, cancel := withTimeout(cmd.Context(), o.timeout)
	defer cancel()
	// A single node is left to the Drainer, which rides out an API server that is away.
	if len(nodes) != 1 {
		if nodes, err = o.find(ctx, client, nodes); err != nil {
			return nameRole(cmd, err)
		}
	}
	if o.dryRun != "none" && o.dryRun != "false" {
		return nameRole(cmd, o.forecast(ctx, cmd, drainer, nodes))
	}
	if len(nodes) > 1 {
		if err := cordon(ctx, client, nodes); err != nil {
			return nameRole(cmd, err)
		}
	}
	report := drainReport{Nodes: []drainedNode{}}
	for i := 0; i < len(nodes) && err == nil; i++ {
		var result drain.Result
		result, err = o.drainOne(ctx, drainer, nodes[i], o.output.chatter(cmd))
		report.add(result)
	}
	return errors.Join(err, show(cmd, *o.output, report, ""))
}

// find reads the named nodes, or else those that match, so that a mistake is found before any is touched.
func (o *drainOptions) find(ctx context.Context, client kubernetes.Interface, nodes []drain.Node) ([]drain.Node, error) {
	for i, node := range nodes {
		object, err := client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
		if apierr.Gone(err) {
			return nil, noSuchNode(node)
		}
		if err != nil {
			return nil, err
		}
		nodes[i].UID = object.UID
	}
	if len(nodes) > 0 {
		return nodes, nil
	}
	list, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: o.nodeSelector})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		nodes = append(nodes, drain.Node{Name: list.Items[i].Name, UID: list.Items[i].UID})
	}
	if len(nodes) == 0 {
		return nil, wrongCallf("no node matches --selector %.260q", o.nodeSelector)
	}
	return nodes, nil
}

func noSuchNode(node drain.Node) error { return wrongCallf("there is no node %s", node.Name) }

// cordon closes all the nodes first, so that no pod moves to one whose turn is still to come.
func cordon(ctx context.Context, client kubernetes.Interface, nodes []drain.Node) error {
	for _, node := range nodes {
		change := patch.Merge{Metadata: patch.Metadata{UID: node.UID}, Spec: patch.NodeSpec{Unschedulable: true}}
		if _, err := client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{}); err != nil && !apierr.Gone(err) {
			return fmt.Errorf("cordon node %s: %w", node.Name, err)
		}
	}
	return nil
}

func (o *drainOptions) drainOne(ctx context.Context, drainer *drain.Drainer, node drain.Node, out io.Writer) (drain.Result, error) {
	display := newProgress(out, node.Name, o.config.Attempts)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	answered := false
	result, err := drainer.Run(ctx, node, drain.Hooks{Progress: func(r drain.Result, err error) {
		// A person would rather hear at once that they lack a permission. Later on, it is more likely an outage.
		if answered = answered || err == nil; !answered && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) {
			giveUp(errors.New("grant this user the role mooring-drain from Mooring's deploy/ folder"))
			return
		}
		display.update(r, err)
	}})
	display.close()
	if result.Outcome == drain.NodeGone && result.Node.UID == "" {
		return result, noSuchNode(node)
	}
	say(out, summary(node.Name, result))
	if err != nil {
		return result, fmt.Errorf("node/%s: %w", node.Name, err)
	}
	return result, nil
}
