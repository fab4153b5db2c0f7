package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/metrics"
	"github.com/k8s-mooring/mooring/reconciler"
)

func runSidecar(ctx context.Context, args []string, stdout io.Writer) error {
	o, err := parseOptions(args, stdout)
	if err != nil {
		return err
	}
	gates := featuregate.NewFeatureGate()
	if err := errors.Join(logsapi.AddFeatureGates(gates), logsapi.ValidateAndApply(o.logging, gates)); err != nil {
		return wrongCallf("the logging flags: %w", err)
	}
	o.announce(klog.Background())
	tuneGC(tightenGC)
	if err := serve(ctx, o); ctx.Err() == nil {
		return err
	}
	return nil
}

func serve(ctx context.Context, o *options) error {
	config, err := loadConfig(o.kubeconfig)
	if err != nil {
		return err
	}
	// The election has a client of its own, which no load or lost Lease may hold up.
	ownClient, err := newClient(config, 0, 0)
	if err != nil {
		return err
	}
	if err := batchRenewals(config); err != nil {
		return err
	}
	lease := &tenure{unlimited: !o.election.enabled}
	config.Wrap(lease.guardWrites)
	client, err := newClient(config, o.qps, o.burst)
	if err != nil {
		return err
	}
	driver, err := connect(ctx, o, lease)
	if err != nil {
		return err
	}
	defer driver.close()
	name := driver.backend.Driver()
	o.election.namespace = cmp.Or(o.election.namespace, podNamespace())
	collector := metrics.New(name)
	o.controller.Driver, o.controller.Metrics = name, collector
	controller, err := reconciler.New(client, driver.backend, o.controller)
	if err != nil {
		return err
	}
	leaderOnly := []func(context.Context) error{controller.Start}
	if o.failover {
		mover, err := failover.Beside(controller, failover.Config{OnShutdown: o.failoverOnShutdown})
		if err != nil {
			return err
		}
		leaderOnly = append(leaderOnly, mover.Start)
	}
	election := newElection(ownClient, name, o.election, lease)
	return together(ctx,
		func(ctx context.Context) error {
			return serveHTTP(ctx, o, driver.metrics, collector, controller, election)
		},
		func(ctx context.Context) error { return driver.watch(ctx, o.csiAddress) },
		// The probes are served meanwhile, so that a pod which waits for the API server is unready and not restarted.
		func(ctx context.Context) error {
			if err := awaitPermissions(ctx, ownClient, o.permissions(name)); err != nil {
				return err
			}
			return together(ctx, controller.Warmup, func(ctx context.Context) error {
				return election.run(ctx, func(ctx context.Context) error { return together(ctx, leaderOnly...) })
			})
		})
}

// together runs tasks until all have returned. The first error ends the others' context.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("not in a pod with a service account, and no --kubeconfig was given: %w", err)
		}
		return config, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("load kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// newClient has no rate limit unless qps is positive.
func newClient(config *rest.Config, qps float64, burst int) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.QPS = "application/vnd.kubernetes.protobuf", -1
	if qps > 0 {
		config.QPS, config.Burst = float32(qps), burst
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make a Kubernetes client: %w", err)
	}
	return client, nil
}

// podNamespace looks where external-attacher does, so that both find the same Lease.
func podNamespace() string {
	mounted, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	return cmp.Or(os.Getenv("POD_NAMESPACE"), string(bytes.TrimSpace(mounted)), "default")
}
