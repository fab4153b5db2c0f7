package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/drain"
)

const drainUsage = `Usage: mooring drain NODE [flags]

Cordons the node, evicts its pods and waits until their volumes are detached.
Exits with 0 when the node is drained, unreachable or not, 1 when it is blocked, and 2 for a wrong call.
`

type drainOptions struct {
	*command
	config                drain.Config
	timeout               time.Duration
	grace                 int64
	podSelector, lastPods string
}

func newDrainOptions() *drainOptions {
	o := &drainOptions{command: newCommand("drain", drainUsage)}
	o.BoolVar(&o.config.Force, "force", false, "evict pods that have no controller to replace them")
	o.BoolVar(&o.config.DeleteEmptyDirData, "delete-emptydir-data", false, "evict pods that have emptyDir volumes, whose data is lost")
	o.Bool("ignore-daemonsets", true, "no effect: DaemonSet pods always stay")
	o.Int64Var(&o.grace, "grace-period", -1, "seconds for each pod to stop; negative for the pod's own")
	o.StringVar(&o.podSelector, "pod-selector", "", "evict only the pods that match this label selector")
	o.StringVar(&o.lastPods, "evict-last", "", "label selector of pods to evict only when the others and their volumes are gone")
	o.DurationVar(&o.timeout, "timeout", 0, "give up after this long in all; 0 leaves it to the attempts")
	o.IntVar(&o.config.Attempts, "attempts", drain.DefaultAttempts, "how many times to try")
	o.DurationVar(&o.config.AttemptTimeout, "attempt-timeout", drain.DefaultAttemptTimeout, "how long each attempt lasts")
	o.DurationVar(&o.config.Interval, "interval", drain.DefaultInterval, "pause between attempts")
	return o
}

// complete checks the flags, turns them into the Config, and returns the node's name.
func (o *drainOptions) complete() (string, error) {
	if o.NArg() != 1 {
		return "", wrongCallf("drain takes one node, and got %d; see mooring drain --help", o.NArg())
	}
	node := o.Arg(0)
	if kind, name, typed := strings.Cut(node, "/"); typed && kindOf(kind) == "node" {
		node = name
	}
	switch {
	case len(validation.IsDNS1123Subdomain(node)) > 0:
		return "", wrongCallf("%.260q is not a node's name", node)
	case o.config.Attempts < 1:
		return "", wrongCallf("--attempts must be at least 1")
	case o.config.AttemptTimeout <= 0 || o.config.Interval <= 0:
		return "", wrongCallf("--attempt-timeout and --interval must be positive")
	case o.timeout < 0:
		return "", wrongCallf("--timeout must not be negative")
	}
	// As with kubectl, a drain that is given only a timeout goes on until then.
	if o.timeout > 0 && !o.Changed("attempts") && !o.Changed("attempt-timeout") {
		o.config.AttemptTimeout = o.timeout
	}
	if o.grace >= 0 {
		o.config.GracePeriodSeconds = &o.grace
	}
	only, err := labels.Parse(o.podSelector)
	if err != nil {
		return "", wrongCallf("--pod-selector: %w", err)
	}
	last, err := labels.Parse(o.lastPods)
	if err != nil {
		return "", wrongCallf("--evict-last: %w", err)
	}
	o.config.Rules = []drain.Rule{
		{Skip: true, Match: func(pod *v1.Pod) bool { return !only.Matches(labels.Set(pod.Labels)) }},
		{Order: 1, Match: func(pod *v1.Pod) bool { return !last.Empty() && last.Matches(labels.Set(pod.Labels)) }},
	}
	return node, nil
}

func runDrain(ctx context.Context, args []string, stdout io.Writer) error {
	o := newDrainOptions()
	if err := o.parse(args, stdout); err != nil {
		return err
	}
	node, err := o.complete()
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
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("--timeout of %s has passed", o.timeout))
		defer cancel()
	}
	display := newProgress(stdout, node, o.config.Attempts)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	answered := false
	// The display says all that the log would.
	result, err := drainer.Run(klog.NewContext(ctx, klog.Logger{}), drain.Node{Name: node}, drain.Hooks{Progress: func(r drain.Result, err error) {
		// A person would rather hear at once that they lack a permission. Later on, it is more likely an outage.
		if answered = answered || err == nil; !answered && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)) {
			giveUp(errors.New("grant this user the role mooring-drain from Mooring's deploy/ folder"))
			return
		}
		display.update(r, err)
	}})
	display.close()
	if result.Outcome == drain.NodeGone && result.Node.UID == "" {
		return wrongCallf("there is no node %s", node)
	}
	say(stdout, summary(node, result))
	if err != nil {
		return fmt.Errorf("node/%s: %w", node, err)
	}
	return nil
}
