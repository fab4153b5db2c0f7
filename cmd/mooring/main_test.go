package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/csidriver"
)

func TestEveryFlagOfExternalAttacherIsAccepted(t *testing.T) {
	o, err := parseOptions(strings.Fields(`-automaxprocs --csi-address /csi/s --default-fstype=ext4 --http-endpoint=:8080
		--feature-gates=ReleaseLeaderElectionOnExit=true,MutableCSINodeAllocatableCount=true --kube-api-burst=40 --kube-api-qps=20 --kubeconfig=k
		--leader-election --leader-election-labels=a:b,c:d --leader-election-lease-duration=137s --leader-election-namespace=ns
		--leader-election-renew-deadline=107s --leader-election-retry-period=26s --log-flush-frequency=1s --log-json-info-buffer-size=0
		--log-json-split-stream=false --log-text-info-buffer-size=0 --log-text-split-stream=false --logging-format=json --max-entries=500
		--max-grpc-log-length=100 --metrics-address= --metrics-path=/m --reconcile-sync=2m --resync=1m --retry-interval-max=1m
		--retry-interval-start=2s --timeout=6m -v=2 --vmodule=a=3 --worker-threads=7 --version=false --mode=Standalone`), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	c := o.controller
	if c.CallTimeout != 6*time.Minute || c.MaxCalls != 7 || c.DriftInterval != 2*time.Minute || c.RetryInitial != 2*time.Second || c.RetryMax != time.Minute ||
		c.Mode != "standalone" || !o.election.releaseOnExit || o.election.labels["c"] != "d" || o.detachFences || len(o.ignored) != 3 {
		t.Errorf("got %+v", o)
	}
}

func TestWritesStopWhenTheLeaseMayHaveRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &tenure{}
		e := newElection(fake.NewAPI().Connect(fake.Link{}), "d", electionOptions{namespace: "ns"}, lease)
		errSent := errors.New("sent")
		transport := lease.guardWrites(roundTripper(func(*http.Request) (*http.Response, error) { return nil, errSent }))
		sends := func(method string) bool {
			_, err := transport.RoundTrip(&http.Request{Method: method}) //nolint:bodyclose // there is never a response
			return errors.Is(err, errSent)
		}
		if sends(http.MethodPatch) || !sends(http.MethodGet) {
			t.Error("a standby must read, and only read")
		}
		if err := e.lock.Create(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: e.lock.Identity(), LeaseDurationSeconds: 15}); err != nil || !sends(http.MethodPatch) {
			t.Errorf("the leader cannot write: %v", err)
		}
		if time.Sleep(14 * time.Second); sends(http.MethodDelete) {
			t.Error("a write went out as the Lease ran out")
		}
	})
}

func TestADriverThatStaysAwayEndsTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := bufconn.Listen(1 << 16)
		ctx, stopDriver := context.WithCancel(t.Context())
		go func() { _ = csidriver.New(fake.Driver, fake.NewCloud(fake.CloudConfig{})).Serve(ctx, listener) }()
		conn, err := grpc.NewClient("passthrough:driver", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if err != nil {
			t.Fatal(err)
		}
		d, began := &driver{conn: conn}, time.Now()
		defer d.close()
		time.AfterFunc(time.Hour, stopDriver)
		if err := d.watch(t.Context(), "/csi/s"); err == nil || !strings.Contains(err.Error(), "/csi/s") || time.Since(began) != time.Hour+socketPatience {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestProgressIsALineForEachChangeOrOneLineRedrawn(t *testing.T) {
	for redraws, want := range map[bool]string{
		false: "node/n0: waiting for 1 volume attached: data\nnode/n0: attempt 2 of 3, retrying: no\\x1b route\n",
		true:  clearLine + "node/n0 0s waiting for 1 v..." + clearLine + "node/n0 1s waiting for 1 v..." + clearLine + "node/n0 2s attempt 2 of 3,..." + clearLine,
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			p := newProgress(&out, "n0", 3)
			if redraws {
				p.width = func() int { return 30 }
			}
			p.update(drain.Result{Outcome: drain.Blocked, Volumes: []drain.Volume{{Name: "data"}}}, nil)
			time.Sleep(1500 * time.Millisecond)
			p.update(drain.Result{Attempt: 2}, errors.New("no\x1b\nroute"))
			time.Sleep(time.Second)
			if p.close(); out.String() != want {
				t.Errorf("got %q, want %q", &out, want)
			}
		})
	}
}

func TestEachFlagIsDocumentedWithItsDefault(t *testing.T) {
	page, err := os.ReadFile("../../docs/command.md")
	if err != nil {
		t.Fatal(err)
	}
	expect := func(name, value string) {
		row := "| `--" + name + "` | `" + value + "` |"
		if value == "" || value == "false" || value == "0s" || strings.HasPrefix(name, "log") || name == "v" {
			row = "`--" + name + "`"
		}
		if !strings.Contains(string(page), row) {
			t.Errorf("docs/command.md does not say %s", row)
		}
	}
	new(options).flags().VisitAll(func(f *flag.Flag) { expect(f.Name, f.DefValue) })
	for _, cmd := range (program{}).newRoot(false).Commands() {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { expect(f.Name, f.DefValue) })
	}
}
