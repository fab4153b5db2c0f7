// Package metrics exports a Controller's measurements to Prometheus.
// No label holds the name of a volume or a node.
package metrics

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Collector is the reconciler.Metrics of one Controller, and a prometheus.Collector.
// It registers itself nowhere.
type Collector struct {
	operations                    *prometheus.HistogramVec
	forced                        *prometheus.CounterVec
	attachments, waits, oldestAge *prometheus.Desc
	stats                         atomic.Pointer[func() reconciler.Stats]
}

// New returns a Collector whose metrics have the label driver.
func New(driver string) *Collector {
	labels := prometheus.Labels{"driver": driver}
	c := &Collector{
		operations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mooring_operation_duration_seconds", Help: "Backend calls, by operation and result.", ConstLabels: labels,
			Buckets: []float64{0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300},
		}, []string{"operation", "result"}),
		forced: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "mooring_forced_detaches_total", Help: "Detaches of a volume that may have been mounted, by evidence.", ConstLabels: labels,
		}, []string{"evidence"}),
		attachments: prometheus.NewDesc("mooring_attachments", "VolumeAttachments, by state.", []string{"state"}, labels),
		waits:       prometheus.NewDesc("mooring_waits", "Volumes that wait, by reason.", []string{"reason"}, labels),
		oldestAge:   prometheus.NewDesc("mooring_oldest_wait_seconds", "Age of the oldest wait, by reason.", []string{"reason"}, labels),
	}
	// A counter that first appears at 1 shows no increase, and so raises no alert.
	for _, proof := range []mooring.Proof{
		mooring.ProofTaint, mooring.ProofMarkDown, mooring.ProofMachineOff, mooring.ProofOperator,
		mooring.ProofNotListed, mooring.ProofFence, mooring.ProofTimeout,
	} {
		c.forced.WithLabelValues(string(proof))
	}
	return c
}

// Observe implements reconciler.Metrics.
func (c *Collector) Observe(stats func() reconciler.Stats) { c.stats.Store(&stats) }

// Operation implements reconciler.Metrics.
func (c *Collector) Operation(name string, took time.Duration, err error) {
	result := "error"
	switch {
	case err == nil:
		result = "success"
	case errors.Is(err, context.DeadlineExceeded):
		result = "timeout"
	case errors.Is(err, mooring.ErrNodeFull):
		result = "node_full"
	}
	c.operations.WithLabelValues(name, result).Observe(took.Seconds())
}

// ForcedDetach implements reconciler.Metrics.
func (c *Collector) ForcedDetach(proof mooring.Proof) { c.forced.WithLabelValues(string(proof)).Inc() }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	c.operations.Describe(out)
	c.forced.Describe(out)
	out <- c.attachments
	out <- c.waits
	out <- c.oldestAge
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.operations.Collect(out)
	c.forced.Collect(out)
	read := c.stats.Load()
	if read == nil {
		return
	}
	stats := (*read)()
	for phase, count := range stats.Attachments {
		out <- prometheus.MustNewConstMetric(c.attachments, prometheus.GaugeValue, float64(count), string(phase))
	}
	for reason, sum := range stats.Waits {
		out <- prometheus.MustNewConstMetric(c.waits, prometheus.GaugeValue, float64(sum.Count), string(reason))
		out <- prometheus.MustNewConstMetric(c.oldestAge, prometheus.GaugeValue, sum.Oldest.Seconds(), string(reason))
	}
}
