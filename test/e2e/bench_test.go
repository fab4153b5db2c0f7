package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

func report(b *testing.B, f figures) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range f {
		b.ReportMetric(value, unit)
	}
}

// race measures each system in turn. A stock one is left out if there is no binary for it.
func race(b *testing.B, measure func(*testing.B, string) figures, systems ...string) map[string]figures {
	all := map[string]figures{}
	for _, system := range systems {
		if strings.HasPrefix(system, stockDefault) && *attacherBinary == "" {
			fmt.Println("no -attacher was given, so", b.Name(), "measures Mooring alone")
			continue
		}
		b.Run(system, func(b *testing.B) {
			all[system] = measure(b, system)
			report(b, all[system])
		})
	}
	return all
}

// raceThrice gives each figure's median of three. The systems take turns, since a shared machine's speed drifts.
func raceThrice(b *testing.B, measure func(*testing.B, string) figures, systems ...string) map[string]figures {
	rounds := [...]map[string]figures{race(b, measure, systems...), race(b, measure, systems...), race(b, measure, systems...)}
	medians := map[string]figures{}
	for system, first := range rounds[0] {
		medians[system] = figures{}
		for unit := range first {
			values := []float64{first[unit], rounds[1][system][unit], rounds[2][system][unit]}
			medians[system][unit] = slices.Sorted(slices.Values(values))[1]
		}
		b.Run("median/"+system, func(b *testing.B) { report(b, medians[system]) })
	}
	return medians
}

// lead reports how many times better Mooring is, if both were measured, and fails below the target.
func lead(b *testing.B, name string, more, less, target float64) {
	if more == 0 || less == 0 {
		return
	}
	b.Run("lead/"+name, func(b *testing.B) { report(b, figures{"times": more / less, "target": target}) })
	if more/less < target {
		b.Errorf("%s: %.2f times better; the target is %.2f", name, more/less, target)
	}
}

func atMost(b *testing.B, f figures, unit string, target float64) {
	if f[unit] > target {
		b.Errorf("%.2f %s; the target is at most %.2f; all figures: %v", f[unit], unit, target, f)
	}
}

func BenchmarkBurst(b *testing.B) {
	const disks = 2000
	all := raceThrice(b, func(b *testing.B, system string) figures {
		s, f := newStack(b, system, disks, 0), figures{}
		s.attachAll(f, disks)
		s.burst(f, "detach", disks, s.removePod, 1)
		return f
	}, sidecar, standalone, stockTuned)
	theirs := all[stockTuned]
	for op, writes := range map[string]float64{"attach": 3.2, "detach": 2.3} {
		lead(b, op+" rate", all[sidecar][op+"/s"], theirs[op+"/s"], 3)
		lead(b, op+" rate, standalone", all[standalone][op+"/s"], theirs[op+"/s"], 2.5)
		lead(b, "CPU per "+op+", standalone", theirs["cpu-ms/"+op], all[standalone]["cpu-ms/"+op], 2)
		atMost(b, all[standalone], "writes/"+op, writes)
	}
}

func BenchmarkDefaultFlags(b *testing.B) {
	const disks = 200
	all := race(b, func(b *testing.B, system string) figures {
		f := figures{}
		newStack(b, system, disks, 0).attachAll(f, disks)
		return figures{"attach/s": f["attach/s"]}
	}, sidecar, stockDefault)
	lead(b, "attach rate, default flags", all[sidecar]["attach/s"], all[stockDefault]["attach/s"], 50)
}

func BenchmarkOneAttach(b *testing.B) {
	const disks = 25
	all := race(b, func(b *testing.B, system string) figures {
		s := newStack(b, system, disks, 0)
		var ms []float64
		for i := range disks {
			time.Sleep(time.Duration(113+11*i) * time.Millisecond) // so as not to fall in step with a polling loop
			began := time.Now()
			s.Must(s.addPod(i, true))
			s.awaitMountable(i + 2)
			ms = append(ms, time.Since(began).Seconds()*1000)
		}
		s.verify(disks + 1)
		slices.Sort(ms)
		return figures{"median-ms": ms[disks/2], "max-ms": ms[disks-1]}
	}, standalone, sidecar, stockTuned)
	for _, mode := range []string{standalone, sidecar} {
		lead(b, "one attach, "+mode, all[stockTuned]["median-ms"], all[mode]["median-ms"], 20)
	}
}

func BenchmarkIdle(b *testing.B) {
	const disks, window = 10_000, time.Minute
	all := race(b, func(b *testing.B, system string) figures {
		s := newStack(b, system, disks, 0)
		s.attachAll(figures{}, disks)
		s.each(2*disks, func(i int) error { return s.addPod(i, false) })
		time.Sleep(5 * time.Second)
		cpu, writes := s.cpu(), s.Writes("")
		time.Sleep(window)
		f := figures{"millicores": (s.cpu() - cpu).Seconds() * 1000 / window.Seconds()}
		for _, p := range s.processes {
			_, f["attacher-MiB"] = p.Usage()
			f["total-MiB"] += f["attacher-MiB"]
		}
		if s.Writes("") != writes {
			b.Fatal("there were writes while idle")
		}
		return f
	}, standalone, stockTuned)
	lead(b, "idle CPU", all[stockTuned]["millicores"], all[standalone]["millicores"], 40)
	lead(b, "memory", all[stockTuned]["attacher-MiB"], all[standalone]["attacher-MiB"], 1/0.7)
}

func BenchmarkSlowBackend(b *testing.B) {
	const disks, call = 600, 5 * time.Second
	s, f := newStack(b, standalone, disks, call), figures{}
	s.attachAll(f, disks)
	s.burst(f, "detach", disks, s.removePod, 1)
	allowed := reconciler.DefaultMaxCalls / call.Seconds()
	shortfall := figures{"%-under-cap/attach": 100 - 100*f["attach/s"]/allowed, "%-under-cap/detach": 100 - 100*f["detach/s"]/allowed}
	report(b, shortfall)
	for unit := range shortfall {
		atMost(b, shortfall, unit, 10)
	}
}

func BenchmarkLostNode(b *testing.B) {
	s := withRBAC(b, fake.CloudConfig{}, "rbac", "failover")
	s.sidecar("--failover", "--detach-fences")
	s.AddVolume("db")
	s.runStatefulSet("db")
	s.Lose("n0")
	f := figures{"statefulset-s": s.AwaitRuns("db-0", "n1").Seconds()}

	s.AddPod("old", "n2", "data")
	s.AwaitRuns("old", "n2")
	s.Lose("n2")
	began := time.Now()
	s.Replace()
	s.AwaitRuns("new", "n1")
	f["volume-s"] = time.Since(began).Seconds()
	report(b, f)
	atMost(b, f, "statefulset-s", 3)
	atMost(b, f, "volume-s", 0.5)
}

// BenchmarkDrain has disks that take a second to detach, and the fake's kubelets, which run in this process.
func BenchmarkDrain(b *testing.B) {
	for _, c := range []struct{ nodes, pods, disks int }{{1, 110, 20}, {50, 20, 4}} {
		b.Run(fmt.Sprintf("nodes=%d,pods=%d,disks=%d", c.nodes, c.pods, c.disks), func(b *testing.B) {
			s := newSiteWith(b, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{Latency: time.Second})})
			s.lab.Apply("rbac")
			s.sidecar("--mode=standalone")
			node := func(i int) string { return fmt.Sprint("m", i) }
			for n := range c.nodes {
				s.AddNodes(node(n))
				for p := range c.pods {
					name, claims := fmt.Sprint(node(n), "-", p), []string(nil)
					if p < c.disks {
						s.AddVolume(name)
						claims = []string{name}
					}
					s.AddPod(name, node(n), claims...)
				}
			}
			for i := range c.nodes * c.pods {
				s.AwaitRuns(fmt.Sprint(node(i/c.pods), "-", i%c.pods), node(i/c.pods))
			}
			s.settles(time.Second)

			drainer, err := drain.New(s.lab.Client, drain.Config{Force: true})
			s.Must(err)
			var drains sync.WaitGroup
			began := time.Now()
			for n := range c.nodes {
				drains.Go(func() {
					result, err := drainer.Run(context.Background(), drain.Node{Name: node(n)}, drain.Hooks{})
					if left := s.Cloud().Disks("i-" + node(n)); err != nil || result.Outcome != drain.Drained || len(left) > 0 {
						b.Errorf("%s: %s, with %v attached: %v", node(n), result, left, err)
					}
				})
			}
			drains.Wait()
			detaches := s.Calls(fake.OpDetach)
			f := figures{"s": time.Since(began).Seconds(), "ms-after-last-detach": time.Since(detaches[len(detaches)-1].At.Add(time.Second)).Seconds() * 1000}
			if report(b, f); c.nodes == 1 {
				atMost(b, f, "s", 3)
				atMost(b, f, "ms-after-last-detach", 100)
			}
		})
	}
}
