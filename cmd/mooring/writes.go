package main

import (
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxWrites keep an API server busy. More would queue there ahead of the kubelets' Lease
	// renewals, and when a zone is lost that could make the nodes that are left look silent.
	maxWrites = 12
	// A write that has taken this long waits for something else, such as a webhook, and makes way.
	slowWrite = 250 * time.Millisecond
)

// queueWrites makes writes take turns here, in order, while rescuing is true. Reads and watches go straight through.
func queueWrites(next http.RoundTripper, rescuing func() bool) http.RoundTripper {
	turns := semaphore.NewWeighted(maxWrites)
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodGet && rescuing() {
			if err := turns.Acquire(r.Context(), 1); err != nil {
				return nil, err
			}
			makeWay := sync.OnceFunc(func() { turns.Release(1) })
			defer time.AfterFunc(slowWrite, makeWay).Stop()
			defer makeWay()
		}
		return next.RoundTrip(r)
	})
}
