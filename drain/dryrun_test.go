package drain_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
)

func TestADryRunGivesEachPodItsFateAndWritesNothing(t *testing.T) {
	harness.Bubble(t, fake.Config{}, func(h *harness.H) {
		h.AddPod("bare", "n0")
		h.AddWorkload(fake.DaemonSet, "agent", "n0")
		h.AddWorkload(fake.StatefulSet, "a", "n0")
		h.AddWorkload(fake.StatefulSet, "b", "n0")
		h.AddWorkload(fake.StatefulSet, "aaa-last", "n0")
		h.AddBudget("pair", 1, "a", "b")
		time.Sleep(time.Minute)
		drainer, err := drain.New(h.Connect(), drain.Config{Rules: []drain.Rule{{Order: 1, Match: func(p *v1.Pod) bool { return p.Name == "aaa-last-0" }}}})
		h.Must(err)
		forecast, err := drainer.DryRun(h.Ctx(), drain.Node{Name: "n0"})
		h.Must(err)
		var got []string
		for _, pod := range forecast.Pods {
			got = append(got, fmt.Sprintf("%s %s %s%s", pod.Name, pod.Fate, pod.Reason, pod.Detail))
		}
		want := []string{"a-0 Evicted ", "b-0 Delayed Budgetpair", "bare Blocks NoController", "aaa-last-0 Evicted ", h.PodOf("agent") + " Stays "}
		h.Expect(slices.Equal(got, want) && len(h.Writes()) == 0, "%q and no writes, got %q and %v", want, got, h.Writes())
	})
}
