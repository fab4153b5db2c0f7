// Controller-runtime embeds Mooring in a manager: its logger, Event recorder, metrics
// registry, probes, leader election and informers. It runs against a CSI socket.
package main

import (
	"context"
	"errors"
	"flag"
	"os"

	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/csi"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/metrics"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Kubebuilder does not read the markers of a dependency, so paste these.
// +kubebuilder:rbac:groups="",resources=pods;persistentvolumeclaims,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=nodes/status,verbs=patch
// +kubebuilder:rbac:groups=storage.k8s.io,resources=csinodes;csidrivers;storageclasses,verbs=list;watch
// +kubebuilder:rbac:groups=storage.k8s.io,resources=volumeattachments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=storage.k8s.io,resources=volumeattachments/status,verbs=update;patch
// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=kube-node-lease,resources=leases,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

var (
	_ manager.LeaderElectionRunnable = (*reconciler.Controller)(nil)
	_ manager.Runnable               = (*failover.Controller)(nil)

	socket         = flag.String("csi-address", "/run/csi/socket", "the CSI driver's socket")
	metricsAddress = flag.String("metrics-bind-address", "0", "address for metrics; 0 is off")
	probeAddress   = flag.String("health-probe-bind-address", "0", "address for probes; 0 is off")
)

func addMooring(ctx context.Context, mgr manager.Manager, backend *csi.Backend) error {
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType, config.QPS = runtime.ContentTypeProtobuf, -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	// Borrow only from a cache that covers the whole cluster, with no selector. Mooring watches the other kinds itself.
	pods, err := mgr.GetCache().GetInformer(ctx, &v1.Pod{})
	if err != nil {
		return err
	}
	nodes, err := mgr.GetCache().GetInformer(ctx, &v1.Node{})
	if err != nil {
		return err
	}
	collector := metrics.New(backend.Driver())
	controller, err := reconciler.New(client, backend, reconciler.Config{
		Driver:    backend.Driver(),
		Logger:    mgr.GetLogger().WithName("mooring"),
		Recorder:  mgr.GetEventRecorder("mooring-example"),
		Metrics:   collector,
		Informers: reconciler.Informers{Pods: pods, Nodes: nodes},
	})
	if err != nil {
		return err
	}
	return errors.Join(
		mgr.Add(controller),
		ctrlmetrics.Registry.Register(collector),
		mgr.AddHealthzCheck("mooring", controller.Healthy),
		mgr.AddReadyzCheck("mooring", controller.Ready),
	)
}

func run(ctx context.Context) error {
	conn, err := grpc.NewClient("unix:"+*socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := rpc.ProbeForever(ctx, conn, reconciler.DefaultCallTimeout); err != nil {
		return err
	}
	// A driver in this process would use csi.NewInProcess.
	backend, err := csi.New(ctx, conn, csi.Config{})
	if err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		// With external-attacher's Lease, in its namespace, a rollout that replaces it never runs both.
		LeaderElection: true, LeaderElectionID: mooring.LeaderLease(backend.Driver()), LeaderElectionNamespace: "kube-system",
		Metrics: metricsserver.Options{BindAddress: *metricsAddress}, HealthProbeBindAddress: *probeAddress,
	})
	if err != nil {
		return err
	}
	if err := addMooring(ctx, mgr, backend); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func main() {
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		klog.ErrorS(err, "Stopped")
		os.Exit(1)
	}
}
