package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

func TestRenewalsWaitOnlyOnceAllHaveBeenRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := &pacedReader{Reader: io.MultiReader(strings.NewReader("12345"), strings.NewReader("6"))}, time.Now()
		var at []time.Duration
		for range 4 {
			if _, err := r.Read(make([]byte, 2)); err != nil {
				t.Fatal(err)
			}
			at = append(at, time.Since(began))
		}
		if !slices.Equal(at, []time.Duration{0, 0, 0, renewalBatch}) {
			t.Errorf("read at %v", at)
		}
	})
}

func TestOnlyTheWatchOfNodeLeasesHasItsOwnConnection(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		say(w, r.RemoteAddr+" "+strings.Join(r.Header.Values("Authorization"), ","))
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL, BearerToken: "token"}
	if err := batchRenewals(config); err != nil {
		t.Fatal(err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	var callers []string
	for _, path := range []string{"/kube-node-lease/leases", "/kube-system/leases?watch=true", "/kube-node-lease/leases?watch=true"} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		response, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		caller, _ := io.ReadAll(response.Body)
		callers, _ = append(callers, string(caller)), response.Body.Close()
	}
	if callers[0] != callers[1] || callers[0] == callers[2] || !strings.HasSuffix(callers[2], " Bearer token") {
		t.Errorf("got %q", callers)
	}
}
