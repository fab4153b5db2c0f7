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
	forced, verdicts              *prometheus.CounterVec
	rescues                       prometheus.Histogram
	attachments, waits, oldestAge *prometheus.Desc
	nodes, uncovered, brake       *prometheus.Desc
	queued, narrowed              *prometheus.Desc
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
		verdicts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "mooring_early_verdicts_total", Help: "Nodes found lost ahead of Kubernetes, by state and grounds.", ConstLabels: labels,
		}, []string{"state", "grounds"}),
		rescues: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "mooring_renewal_to_detach_seconds", Help: "From a lost node's last Lease renewal to each forced detach.", ConstLabels: labels,
			Buckets: []float64{2.5, 5, 10, 15, 20, 30, 45, 60, 120, 300, 600, 1800},
		}),
		nodes:       prometheus.NewDesc("mooring_nodes", "Nodes that hold volumes, by state.", []string{"state"}, labels),
		uncovered:   prometheus.NewDesc("mooring_uncovered_nodes", "Nodes that hold volumes and cannot be looked at, by way of looking.", []string{"way"}, labels),
		brake:       prometheus.NewDesc("mooring_outage_brake", "1 while the outage brake is on.", nil, labels),
		queued:      prometheus.NewDesc("mooring_queued_calls", "Backend calls that are due and not yet made.", nil, labels),
		narrowed:    prometheus.NewDesc("mooring_narrowed_machines", "Machines with work that get fewer calls at once than the limit.", nil, labels),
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
	for state, grounds := range earlyGrounds {
		c.verdicts.WithLabelValues(string(state), grounds)
	}
	return c
}

var earlyGrounds = map[mooring.NodeState]string{mooring.Down: "machine_off", mooring.Unreachable: "port_silent"}

// EarlyVerdict implements reconciler.OutageMetrics.
func (c *Collector) EarlyVerdict(state mooring.NodeState) {
	c.verdicts.WithLabelValues(string(state), earlyGrounds[state]).Inc()
}

// Rescued implements reconciler.OutageMetrics.
func (c *Collector) Rescued(sinceRenewal time.Duration) { c.rescues.Observe(sinceRenewal.Seconds()) }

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
	case errors.Is(err, mooring.ErrMachineBusy):
		result = "busy"
	}
	c.operations.WithLabelValues(name, result).Observe(took.Seconds())
}

// ForcedDetach implements reconciler.Metrics.
func (c *Collector) ForcedDetach(proof mooring.Proof) { c.forced.WithLabelValues(string(proof)).Inc() }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	c.operations.Describe(out)
	c.forced.Describe(out)
	c.verdicts.Describe(out)
	c.rescues.Describe(out)
	for _, gauge := range []*prometheus.Desc{c.attachments, c.waits, c.oldestAge, c.nodes, c.uncovered, c.brake, c.queued, c.narrowed} {
		out <- gauge
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.operations.Collect(out)
	c.forced.Collect(out)
	c.verdicts.Collect(out)
	c.rescues.Collect(out)
	read := c.stats.Load()
	if read == nil {
		return
	}
	stats := (*read)()
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for phase, count := range stats.Attachments {
		gauge(c.attachments, float64(count), string(phase))
	}
	for reason, sum := range stats.Waits {
		gauge(c.waits, float64(sum.Count), string(reason))
		gauge(c.oldestAge, sum.Oldest.Seconds(), string(reason))
	}
	for state, count := range stats.Nodes {
		gauge(c.nodes, float64(count), string(state))
	}
	for way, count := range stats.Uncovered {
		gauge(c.uncovered, float64(count), way)
	}
	gauge(c.brake, map[bool]float64{true: 1}[stats.Braked])
	gauge(c.queued, float64(stats.QueuedCalls))
	gauge(c.narrowed, float64(stats.NarrowedMachines))
}
