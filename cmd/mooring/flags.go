package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"strings"
	"time"

	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/examine"
	"github.com/k8s-mooring/mooring/reconciler"
)

const gateReleaseOnExit = "ReleaseLeaderElectionOnExit"

// options are the sidecar's flags: all of external-attacher's, and then its own.
type options struct {
	csiAddress, kubeconfig, defaultFSType      string
	maxEntries, maxGRPCLogLength, burst        int
	workers                                    uint
	qps                                        float64
	httpEndpoint, metricsAddress, metricsPath  string
	gates                                      map[string]bool
	logging                                    *logsapi.LoggingConfiguration
	election                                   electionOptions
	controller                                 reconciler.Config
	detachFences, failover, failoverOnShutdown bool
	// ignored has what was given and has no effect, each with the reason.
	ignored [][2]string
}

type electionOptions struct {
	enabled                                   bool
	namespace                                 string
	leaseDuration, renewDeadline, retryPeriod time.Duration
	labels                                    map[string]string
	releaseOnExit                             bool
}

func (o *options) flags() *flag.FlagSet {
	f := flag.NewFlagSet("mooring", flag.ContinueOnError)
	f.StringVar((*string)(&o.controller.Mode), "mode", string(reconciler.DefaultMode), "sidecar if Kubernetes' attach/detach controller runs, standalone if it is turned off")
	f.BoolVar(&o.detachFences, "detach-fences", false, "a detach cuts a running machine off from the volume, as on cloud disks; a wrong true gives two writers")
	f.DurationVar(&o.controller.ForceDetachAfter, "force-detach-after", 0, "without --detach-fences, accept the risk of two writers this long after a lost node's volume becomes unwanted; 0 is never")
	f.BoolVar(&o.failover, "failover", false, "delete the pods of a lost node, so that they are replaced")
	f.BoolVar(&o.failoverOnShutdown, "failover-on-shutdown", false, "with --failover, also delete them when their node announces a graceful shutdown")
	f.BoolVar(&o.controller.EarlyDetection, "early-detection", false, "take a node for unreachable within seconds, when its Lease is overdue and its kubelet's port is silent")
	f.DurationVar(&o.controller.DetectionSlack, "detection-slack", reconciler.DefaultDetectionSlack, "with --early-detection, how long the port must be silent")
	f.IntVar(&o.controller.MaxCallsPerNode, "max-calls-per-node", reconciler.DefaultMaxCallsPerNode, "most calls in flight for one node; a driver that takes fewer says so, and gets fewer")

	f.StringVar(&o.csiAddress, "csi-address", "/run/csi/socket", "the CSI driver's socket")
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file, when not running in a pod")
	f.StringVar(&o.defaultFSType, "default-fstype", "", "filesystem for a volume whose PV names none")
	f.DurationVar(&o.controller.CallTimeout, "timeout", reconciler.DefaultCallTimeout, "limit on each call to the driver")
	f.DurationVar(&o.controller.RetryInitial, "retry-interval-start", reconciler.DefaultRetryInitial, "delay after a failed call, which doubles each time")
	f.DurationVar(&o.controller.RetryMax, "retry-interval-max", reconciler.DefaultRetryMax, "longest delay after a failed call")
	f.DurationVar(&o.controller.DriftInterval, "reconcile-sync", reconciler.DefaultDriftInterval, "how often to compare the driver's list of attachments with the records; 0 is never")
	f.UintVar(&o.workers, "worker-threads", reconciler.DefaultMaxCalls, "most calls in flight")
	f.IntVar(&o.maxEntries, "max-entries", 0, "page size of ListVolumes; 0 leaves it to the driver")
	f.IntVar(&o.maxGRPCLogLength, "max-grpc-log-length", -1, "most characters of a gRPC reply to log at -v=5; -1 is all")
	f.Float64Var(&o.qps, "kube-api-qps", 0, "limit on API requests a second; 0 is none")
	f.IntVar(&o.burst, "kube-api-burst", 10, "burst allowed above --kube-api-qps")
	f.StringVar(&o.httpEndpoint, "http-endpoint", "", "address for metrics and health checks, such as :8080; off if empty")
	f.StringVar(&o.metricsAddress, "metrics-address", "", "older name of --http-endpoint")
	f.StringVar(&o.metricsPath, "metrics-path", "/metrics", "path of the metrics")
	f.Var(cliflag.NewMapStringBool(&o.gates), "feature-gates", "NAME=BOOL,...; only "+gateReleaseOnExit+" has an effect")
	f.Duration("resync", 0, "no effect")
	f.Bool("automaxprocs", false, "no effect")
	f.Bool("version", false, "print the version")

	e := &o.election
	f.BoolVar(&e.enabled, "leader-election", false, "act only while holding external-attacher's Lease")
	f.StringVar(&e.namespace, "leader-election-namespace", "", "namespace of the Lease; the pod's if empty")
	f.DurationVar(&e.leaseDuration, "leader-election-lease-duration", 15*time.Second, "how long a standby waits for a silent leader")
	f.DurationVar(&e.renewDeadline, "leader-election-renew-deadline", 10*time.Second, "how long the leader tries to renew before it gives up")
	f.DurationVar(&e.retryPeriod, "leader-election-retry-period", 5*time.Second, "time between tries to take or renew the Lease")
	e.labels = map[string]string{}
	f.Func("leader-election-labels", "KEY:VALUE,... to put on the Lease", func(list string) error {
		for item := range strings.SplitSeq(list, ",") {
			key, value, ok := strings.Cut(item, ":")
			if !ok {
				return fmt.Errorf("%q is not KEY:VALUE", item)
			}
			e.labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
		return nil
	})
	o.logging = logsapi.NewLoggingConfiguration()
	logsapi.AddGoFlags(o.logging, f)
	return f
}

func parseOptions(args []string, stdout io.Writer) (*options, error) {
	o := &options{}
	f := o.flags()
	f.SetOutput(io.Discard)
	switch err := f.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		say(stdout, usage+"\nFlags:\n")
		f.SetOutput(stdout)
		f.PrintDefaults()
		return nil, errHelped
	case err != nil:
		return nil, wrongCallf("%w; see mooring --help", err)
	case f.NArg() > 0:
		return nil, wrongCallf("unexpected argument %q; a command comes before its flags, and a boolean flag takes its value after =", f.Arg(0))
	case f.Lookup("version").Value.String() == "true":
		say(stdout, "mooring "+version()+"\n")
		return nil, errHelped
	}
	f.Visit(func(given *flag.Flag) { o.noteIgnored(given.Name) })
	o.controller.Mode = reconciler.Mode(strings.ToLower(string(o.controller.Mode)))
	o.controller.MaxCalls, o.election.releaseOnExit = int(o.workers), o.gates[gateReleaseOnExit]
	if err := o.validate(); err != nil {
		return nil, err
	}
	o.controller.DriftInterval = cmp.Or(o.controller.DriftInterval, reconciler.NoDriftCheck)
	return o, nil
}

func (o *options) noteIgnored(name string) {
	ignore := func(what, why string) { o.ignored = append(o.ignored, [2]string{what, why}) }
	switch {
	case name == "resync":
		ignore("--resync", "every change is acted on as it happens")
	case name == "automaxprocs":
		ignore("--automaxprocs", "the Go runtime already follows the container's CPU limit")
	case name == "kube-api-burst" && o.qps <= 0:
		ignore("--kube-api-burst", "there is no --kube-api-qps")
	case name == "force-detach-after" && o.detachFences:
		ignore("--force-detach-after", "with --detach-fences no volume waits for it")
	case name == "feature-gates":
		for gate := range o.gates {
			if gate != gateReleaseOnExit {
				ignore("--feature-gates="+gate, "only "+gateReleaseOnExit+" applies")
			}
		}
	}
}

func (o *options) validate() error {
	c, e := o.controller, o.election
	var problems []error
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{c.Mode != reconciler.Sidecar && c.Mode != reconciler.Standalone, "--mode must be sidecar or standalone"},
		{c.ForceDetachAfter < 0, "--force-detach-after must not be negative"},
		{c.CallTimeout <= 0, "--timeout must be positive"},
		{c.RetryInitial <= 0, "--retry-interval-start must be positive"},
		{c.RetryMax < c.RetryInitial, "--retry-interval-max must be at least --retry-interval-start"},
		{c.DriftInterval < 0, "--reconcile-sync must not be negative"},
		{c.MaxCallsPerNode < 1 || c.MaxCallsPerNode > math.MaxInt32, "--max-calls-per-node must be from 1 to 2147483647"},
		{c.EarlyDetection && !o.failover && !o.detachFences, "--early-detection needs --failover to move the pods, and --detach-fences or a StorageClass that says so to move their volumes"},
		{c.DetectionSlack != reconciler.DefaultDetectionSlack && !c.EarlyDetection, "--detection-slack needs --early-detection"},
		{c.DetectionSlack < examine.MinSlack, "--detection-slack must be at least " + examine.MinSlack.String()},
		{o.workers == 0 || o.workers > math.MaxInt32, "--worker-threads must be from 1 to 2147483647"},
		{o.maxEntries < 0 || o.maxEntries > math.MaxInt32, "--max-entries must be from 0 to 2147483647"},
		{o.qps > 0 && o.burst <= 0, "--kube-api-burst must be positive"},
		{o.csiAddress == "", "--csi-address must not be empty"},
		{o.httpEndpoint != "" && o.metricsAddress != "", "only one of --http-endpoint and --metrics-address can be set"},
		{!isFreePath(o.metricsPath), "--metrics-path must be a plain path that starts with /, and not that of a health check"},
		{o.failoverOnShutdown && !o.failover, "--failover-on-shutdown needs --failover"},
		{e.enabled && e.leaseDuration < time.Second, "--leader-election-lease-duration must be at least 1s"},
		{e.enabled && e.leaseDuration <= e.renewDeadline, "--leader-election-lease-duration must be more than --leader-election-renew-deadline"},
		{e.enabled && (e.retryPeriod <= 0 || e.renewDeadline <= e.retryPeriod*6/5), "--leader-election-renew-deadline must be more than 1.2 times --leader-election-retry-period, which must be positive"},
	} {
		if rule.broken {
			problems = append(problems, errors.New(rule.text))
		}
	}
	if problems != nil {
		return wrongCall{errors.Join(problems...)}
	}
	return nil
}

// announce logs, once, what the flags mean for a lost node, and which of them mean nothing.
func (o *options) announce(logger klog.Logger) {
	meaning := "a lost node's volumes wait until the machine is known to be off"
	if o.detachFences {
		meaning = "a detach is trusted to cut off a running machine, so volumes leave an unreachable node at once"
	} else if o.controller.ForceDetachAfter > 0 {
		meaning = "a lost node's volumes are detached after " + o.controller.ForceDetachAfter.String() + " with no proof that it is off, which risks two writers"
	}
	logger.Info("Starting", "version", version(), "mode", o.controller.Mode, "detachFences", o.detachFences, "meaning", meaning)
	for _, ignored := range o.ignored {
		logger.Info("This flag has no effect", "flag", ignored[0], "because", ignored[1])
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
