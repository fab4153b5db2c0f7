package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

const (
	// renewalBatch is the longest that a renewal waits to be read. A Lease is overdue only after many times this.
	renewalBatch  = 50 * time.Millisecond
	renewalBuffer = 64 << 10
)

// batchRenewals gives the watch of node Leases a connection of its own, which is read in batches.
// On a large cluster, waking up for each renewal would be most of what an idle sidecar costs.
func batchRenewals(config *rest.Config) error {
	own := rest.CopyConfig(config)
	own.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
		return batchedConn{conn, bufio.NewReaderSize(&pacedReader{Reader: conn}, renewalBuffer)}, err
	}
	batched, err := rest.TransportFor(own)
	if err != nil {
		return fmt.Errorf("make a Kubernetes client: %w", err)
	}
	config.Wrap(func(usual http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/"+v1.NamespaceNodeLease+"/leases") && r.URL.Query().Has("watch") {
				return batched.RoundTrip(r)
			}
			return usual.RoundTrip(r)
		})
	})
	return nil
}

type batchedConn struct {
	net.Conn
	batch *bufio.Reader
}

func (c batchedConn) Read(p []byte) (int, error) { return c.batch.Read(p) }

// pacedReader rests after each read that has taken all there was.
type pacedReader struct {
	io.Reader
	next time.Time
}

func (r *pacedReader) Read(p []byte) (int, error) {
	time.Sleep(time.Until(r.next))
	n, err := r.Reader.Read(p)
	if n < len(p) {
		r.next = time.Now().Add(renewalBatch)
	}
	return n, err
}
