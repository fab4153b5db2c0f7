// Package whole runs a whole Kubernetes cluster for a test: a control plane with every default
// controller, and machines whose real kubelets run real containers. Only the storage is a fake.
package whole

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/csidriver"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
)

// Patience is how long any one step may take. It is far more than a step needs, since the host may be busy.
const Patience = 4 * time.Minute

// Config describes a cluster. The zero value has three machines with Kubernetes' default timings.
type Config struct {
	Machines int
	// QuickKubelets renew their Leases and check their status every second, not every ten.
	QuickKubelets bool
}

// Cluster lasts as long as its test. Only one can run at a time in a program.
type Cluster struct {
	*lab.Lab
	Cloud    *fake.Cloud
	Machines []*Machine
}

// Start returns a cluster whose machines are ready, with no attacher. The test fails if the Cloud sees an unsafe act.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	lab.NeedKubelets(t)
	c := &Cluster{Lab: lab.Start(t, serveMachines, stopAbruptly(t)), Cloud: fake.NewCloud(fake.CloudConfig{})}
	admin := c.Admin("control-plane")
	c.Spawn(lab.Binary(t, "kube-scheduler"), admin, "--leader-elect=false", "--secure-port=0")
	c.Spawn(lab.Binary(t, "kube-controller-manager"), admin, "--leader-elect=false", "--secure-port=0",
		"--root-ca-file="+c.Write("ca.crt", string(c.Config.CAData)), "--flex-volume-plugin-dir="+c.Dir+"/flex")
	c.serveCloud()
	for i := range cmp.Or(config.Machines, 3) {
		c.Machines = append(c.Machines, newMachine(c, i, config))
	}
	t.Cleanup(c.shutDown)
	for _, m := range c.Machines {
		m.PowerOn()
	}
	for _, m := range c.Machines {
		m.awaitUsable()
	}
	c.Await(Patience, "pods can be created", func() bool {
		_, err := c.Client.CoreV1().ServiceAccounts(fake.Namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
	return c
}

func serveMachines(server *envtest.APIServer) {
	server.Address, server.Port = controlPlane, "443"
	server.Configure().
		Set("advertise-address", controlPlane).Set("service-cluster-ip-range", serviceRange).
		Set("authorization-mode", "Node,RBAC").Set("enable-admission-plugins", "NodeRestriction").Disable("disable-admission-plugins").
		Set("kubelet-preferred-address-types", "InternalIP")
}

// stopAbruptly has the API server killed at the end. With connections open to dead machines, it can take over a minute to stop.
func stopAbruptly(t testing.TB) func(*envtest.APIServer) {
	return func(server *envtest.APIServer) {
		script := fmt.Sprintf("#!/bin/sh\n%q \"$@\" &\ntrap 'kill -KILL $!; wait' TERM\nwait\n", server.Path)
		server.Path = filepath.Join(t.TempDir(), "kube-apiserver")
		if err := os.WriteFile(server.Path, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
}

func (c *Cluster) serveCloud() {
	ctx := c.T.Context()
	_, err := c.Client.StorageV1().CSIDrivers().Create(ctx, &storagev1.CSIDriver{Name: fake.Driver}, metav1.CreateOptions{})
	c.Must(err)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cloudAddress)
	c.Must(err)
	served := make(chan error, 1)
	go func() { served <- csidriver.New(fake.Driver, c.Cloud).Serve(ctx, listener) }()
	c.T.Cleanup(func() { c.Must(<-served) })
}

func (c *Cluster) shutDown() {
	for _, m := range c.Machines {
		if m.power != nil {
			m.CutPower()
		}
	}
	for _, violation := range c.Cloud.Violations() {
		c.T.Error(violation)
	}
	if c.T.Failed() {
		c.report()
	}
}

// Machine returns the machine of a Node, or nil.
func (c *Cluster) Machine(node string) *Machine {
	if i := slices.IndexFunc(c.Machines, func(m *Machine) bool { return m.Name == node }); i >= 0 {
		return c.Machines[i]
	}
	return nil
}

// Mooring runs one of the binary's commands, such as explain, as an administrator.
func (c *Cluster) Mooring(args ...string) (output string, exitCode int) {
	c.T.Helper()
	p := c.Spawn(built("mooring"), append(slices.Clone(args), c.Admin("operator"))...)
	exitCode = p.ExitCode()
	return p.Log(), exitCode
}
