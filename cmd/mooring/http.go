package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo/leaderelection" // leader_election_master_status

	"github.com/k8s-mooring/mooring/metrics"
	"github.com/k8s-mooring/mooring/reconciler"
)

const (
	pathLive     = "/healthz"
	pathElection = "/healthz/leader-election"
	pathReady    = "/readyz"
)

func isFreePath(p string) bool {
	return path.IsAbs(p) && path.Clean(p) == cmp.Or(strings.TrimSuffix(p, "/"), "/") && !strings.ContainsAny(p, "{} \t%") &&
		p != pathLive && p != pathElection && p != pathReady
}

func serveHTTP(ctx context.Context, o *options, calls csimetrics.CSIMetricsManager, own *metrics.Collector, controller *reconciler.Controller, e *election) error {
	address := cmp.Or(o.httpEndpoint, o.metricsAddress)
	if address == "" {
		return nil
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(own)
	mux := http.NewServeMux()
	calls.WithAdditionalRegistry(prometheus.Gatherers{registry, legacyregistry.DefaultGatherer}).RegisterToServer(mux, o.metricsPath)
	for route, check := range map[string]func(*http.Request) error{
		pathLive: controller.Healthy, pathReady: controller.Ready, pathElection: e.watchdog.Check,
	} {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			if err := check(r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			} else {
				say(w, "ok\n")
			}
		})
	}
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return fmt.Errorf("--http-endpoint %s: %w", address, err)
	}
	return nil
}
