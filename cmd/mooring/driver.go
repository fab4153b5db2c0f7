package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/connection"
	csimetrics "github.com/kubernetes-csi/csi-lib-utils/metrics"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/csi"
	"github.com/k8s-mooring/mooring/internal/intree"
)

// socketPatience is how long the driver's container gets to open its socket.
const socketPatience = 30 * time.Second

// driver is a connection to the CSI driver. Unlike csi-lib-utils' Connect, it survives
// the driver's restart, and renders a reply as JSON only if that will be logged.
type driver struct {
	conn    *grpc.ClientConn
	backend *csi.Backend
	// metrics and lease apply from when the driver's name is known.
	metrics csimetrics.CSIMetricsManager
	lease   *tenure
}

func connect(ctx context.Context, o *options, lease *tenure) (_ *driver, err error) {
	d := &driver{}
	interceptors := []grpc.UnaryClientInterceptor{d.intercept}
	if klog.V(5).Enabled() {
		connection.SetMaxGRPCLogLength(o.maxGRPCLogLength)
		interceptors = append(interceptors, connection.LogGRPC)
	}
	d.conn, err = grpc.NewClient(target(o.csiAddress),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0), grpc.WithChainUnaryInterceptor(interceptors...),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}}))
	if err != nil {
		return nil, fmt.Errorf("--csi-address %s: %w", o.csiAddress, err)
	}
	defer func() {
		if err != nil {
			d.close()
			err = fmt.Errorf("the CSI driver at %s: %w", o.csiAddress, err)
		}
	}()
	if err := awaitSocket(ctx, d.conn, o.csiAddress); err != nil {
		return nil, err
	}
	if err := rpc.ProbeForever(ctx, d.conn, o.controller.CallTimeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.controller.CallTimeout)
	defer cancel()
	d.backend, err = csi.New(ctx, d.conn, csi.Config{DetachFences: o.detachFences, DefaultFSType: o.defaultFSType, MaxEntries: int32(o.maxEntries)})
	if err != nil {
		return nil, err
	}
	metricOptions := []csimetrics.MetricsManagerOption{csimetrics.WithProcessStartTime(false)} // the process collector has it
	if intree.Migrated(d.backend.Driver()) {
		metricOptions = append(metricOptions, csimetrics.WithMigration())
	}
	d.metrics, d.lease = csimetrics.NewCSIMetricsManagerWithOptions(d.backend.Driver(), metricOptions...), lease
	return d, nil
}

// target takes a bare path, relative or not, for a socket, and leaves a URL or a host and port alone.
func target(address string) string {
	if filepath.IsAbs(address) || !strings.Contains(address, ":") {
		return "unix:" + address
	}
	return address
}

func awaitSocket(ctx context.Context, conn *grpc.ClientConn, address string) error {
	ctx, cancel := context.WithTimeout(ctx, socketPatience)
	defer cancel()
	for state, told := conn.GetState(), false; state != connectivity.Ready; state = conn.GetState() {
		conn.Connect()
		if state == connectivity.TransientFailure && !told {
			told = true
			klog.FromContext(ctx).Info("Waiting for the CSI driver's socket", "address", address, "for", socketPatience)
		}
		if !conn.WaitForStateChange(ctx, state) {
			return fmt.Errorf("nothing listened on the socket within %s; check --csi-address and the driver's container", socketPatience)
		}
	}
	return nil
}

// watch rides out a restart of the driver. If that stays away, it fails, so that another replica can lead.
func (d *driver) watch(ctx context.Context, address string) error {
	for d.conn.WaitForStateChange(ctx, connectivity.Ready) {
		if err := awaitSocket(ctx, d.conn, address); err != nil {
			return fmt.Errorf("lost the CSI driver at %s: %w", address, err)
		}
	}
	return nil
}

func (d *driver) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if d.metrics == nil {
		return invoke(ctx, method, request, reply, conn, opts...)
	}
	if !d.lease.holds() {
		return errNotLeader
	}
	return connection.ExtendedCSIMetricsManager{CSIMetricsManager: d.metrics}.RecordMetricsClientInterceptor(ctx, method, request, reply, conn, invoke, opts...)
}

func (d *driver) close() { _ = d.conn.Close() }
