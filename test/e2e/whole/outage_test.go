package whole_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

type setting struct {
	name          string
	flags         []string
	quickKubelets bool
	// leaderLost puts Mooring's leader on the machine that is lost.
	leaderLost bool
}

var settings = []setting{
	{name: "default", flags: failoverFlags},
	{name: "default-leader-lost", flags: failoverFlags, leaderLost: true},
	{name: "quick", flags: failoverFlags, quickKubelets: true},
	{name: "quick-leader-lost", flags: failoverFlags, quickKubelets: true, leaderLost: true},
}

// kubeletPeriod is that of a default kubelet's timers, and a multiple of a quick one's and of the leader's.
const kubeletPeriod = 10 * time.Second

// BenchmarkOutage times what a user sees when a machine is lost. -benchtime=7x gives seven rounds of each row.
func BenchmarkOutage(b *testing.B) {
	for _, s := range settings {
		for _, fault := range []whole.Fault{whole.PowerCut, whole.NodeDeleted, whole.Partition, whole.KubeletStop} {
			b.Run(s.name+"/"+fault.Name, func(b *testing.B) { measureOutages(b, s, fault) })
		}
	}
}

func measureOutages(b *testing.B, s setting, fault whole.Fault) {
	c := whole.Start(b, whole.Config{QuickKubelets: s.quickKubelets})
	controller := c.Deploy(s.flags...)
	victim := controller.Victim(s.leaderLost)
	db := c.StartWorkload("db", victim)
	var replaced, written []time.Duration
	for b.Loop() {
		if len(written) > 0 {
			fault.Repair(victim)
			victim.AwaitReady()
			controller.AwaitRollout()
			victim = controller.Victim(s.leaderLost)
			db.MoveTo(victim)
		}
		db.AwaitWriteFrom(victim)
		// The first write follows a tick of the kubelet. A fault comes at any time.
		time.Sleep(kubeletPeriod/2 + rand.N(kubeletPeriod))
		pod, stints, began := db.Pod().UID, len(db.Disk.Stints()), time.Now()
		fault.Inflict(victim)
		replaced = append(replaced, db.AwaitReplacement(pod).Sub(began))
		written = append(written, db.AwaitWriteElsewhere(victim).First.Sub(began))
		if log := db.Disk.Stints(); len(log) != stints+1 {
			b.Fatalf("the disk did not change hands exactly once: %v", log)
		}
	}
	b.ReportMetric(0, "ns/op")
	reportSpread(b, "replaced", replaced)
	reportSpread(b, "written", written)
}

func reportSpread(b *testing.B, what string, times []time.Duration) {
	b.Logf("%s after %v", what, times)
	sorted, n := slices.Sorted(slices.Values(times)), len(times)
	b.ReportMetric((sorted[(n-1)/2]+sorted[n/2]).Seconds()/2, what+"-median-s")
	b.ReportMetric(sorted[n-1].Seconds(), what+"-worst-s")
}
