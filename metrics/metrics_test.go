package metrics_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/metrics"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func Example() {
	collector, registry := metrics.New(fake.Driver), prometheus.NewRegistry()
	registry.MustRegister(collector)
	client, backend := fake.NewAPI().Connect(fake.Link{}), fake.NewCloud(fake.CloudConfig{})
	_, _ = reconciler.New(client, backend, reconciler.Config{Driver: fake.Driver, Metrics: collector})

	families, _ := registry.Gather()
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	// Output:
	// mooring_attachments
	// mooring_early_verdicts_total
	// mooring_forced_detaches_total
	// mooring_narrowed_machines
	// mooring_nodes
	// mooring_oldest_wait_seconds
	// mooring_outage_brake
	// mooring_queued_calls
	// mooring_renewal_to_detach_seconds
	// mooring_uncovered_nodes
	// mooring_waits
}

// read returns each series that is not zero, by name and label values.
func read(h *harness.H, registry *prometheus.Registry) map[string]float64 {
	families, err := registry.Gather()
	h.Must(err)
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel()[1:] {
				name += " " + label.GetValue()
			}
			if value := m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount()); value != 0 {
				series[strings.TrimPrefix(name, "mooring_")] = value
			}
		}
	}
	return series
}

func TestTheMetricsFollowALostNode(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *harness.H) {
		collector, registry := metrics.New(fake.Driver), prometheus.NewPedanticRegistry()
		registry.MustRegister(collector)
		h.Expect(len(read(h, registry)) == 0, "nothing before there is a Controller")
		for _, err := range []error{fake.ErrInjected, mooring.ErrNodeFull, context.DeadlineExceeded} {
			h.Cloud().Inject(fake.Fault{Err: err, Times: 1})
		}
		h.StartWith(harness.Bare(h.Backend()), reconciler.Config{Metrics: collector})
		h.Running()
		h.Lose("n0")
		h.Replace()
		time.Sleep(90 * time.Second)
		want := "map[attachments attached:1 nodes Unreachable:1 oldest_wait_seconds CannotFence:90 operation_duration_seconds attach error:1 operation_duration_seconds attach node_full:1 " +
			"operation_duration_seconds attach success:1 operation_duration_seconds attach timeout:1 waits CannotFence:1]"
		h.Expect(fmt.Sprint(read(h, registry)) == want, "%s, got %v", want, read(h, registry))

		h.PowerOff("n0")
		h.SetOutOfService("n0", true)
		h.AwaitRuns("new", "n1")
		got := read(h, registry)
		h.Expect(got["forced_detaches_total Taint"] == 1 && got["renewal_to_detach_seconds"] == 1 && got["waits CannotFence"] == 0, "a forced detach and no wait, got %v", got)
	})
}
