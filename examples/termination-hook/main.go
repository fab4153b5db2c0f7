// Termination-hook answers a cloud's notice that a machine will be terminated: it drains
// the node, keeps the hook alive meanwhile, and then continues or abandons. It plays three
// cases on the fake cluster. hook.go is the part to copy.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

// fakeHook terminates the machine n0 if told to continue.
type fakeHook struct {
	cluster *fake.Cluster
	say     func(string)
	beats   atomic.Int32
}

func (h *fakeHook) Heartbeat(context.Context) error {
	h.beats.Add(1)
	return nil
}

func (h *fakeHook) PowerOff(context.Context) error {
	h.say("powering the machine off")
	h.cluster.PowerOff("n0")
	return nil
}

func (h *fakeHook) Complete(answer string) {
	h.say(fmt.Sprintf("%s, after %d heartbeats", answer, h.beats.Load()))
}

type scene struct {
	title string
	set   func(*fake.Cluster)
	// between runs when the second attempt begins.
	between func(*fake.Cluster)
}

func budget(c *fake.Cluster) { c.AddBudget("db", 1, "db", "db-peer") }

var scenes = []scene{
	{"A budget blocks the drain, and then opens", budget, func(c *fake.Cluster) { c.AddPod("db-peer", "n1") }},
	{"A budget blocks the drain for good", budget, func(*fake.Cluster) {}},
	{"The machine is unreachable", func(c *fake.Cluster) { c.Partition("n0") }, func(*fake.Cluster) {}},
}

func (s scene) play(ctx context.Context, say func(string)) (err error) {
	// These volumes do not fence, and the backend cannot see machines, so only MarkDown frees them from a silent one.
	cluster := fake.NewCluster(fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{NonFencing: true}), LeaseDuration: time.Second})
	defer func() { err = errors.Join(err, cluster.Close()) }()
	controller, err := reconciler.New(cluster, struct{ mooring.Backend }{cluster.Backend()}, reconciler.Config{Driver: fake.Driver})
	if err != nil {
		return err
	}
	// Real values are minutes.
	drainer, err := drain.New(cluster, drain.Config{
		Attempts: 3, AttemptTimeout: 1500 * time.Millisecond, Interval: 500 * time.Millisecond, HeartbeatInterval: 500 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	cluster.Run(controller.Start)
	cluster.AddNodes("n0", "n1")
	cluster.AddVolume("data")
	cluster.AddWorkload(fake.ReplicaSet, "db", "n0", "data")
	runsOn := func(node string) func() bool {
		return func() bool { return cluster.RunsOn(cluster.PodOf("db")) == node }
	}
	if err := cluster.Await(time.Minute, runsOn("n0")); err != nil {
		return err
	}
	s.set(cluster)

	shown, attempt := "", 1
	err = handle(ctx, cluster, drainer, &fakeHook{cluster: cluster, say: say}, "n0", func(r drain.Result, _ error) {
		if status := fmt.Sprintf("attempt %d: %s", r.Attempt, r); status != shown {
			shown = status
			say(status)
		}
		if attempt == 1 && r.Attempt == 2 {
			s.between(cluster)
		}
		attempt = r.Attempt
	})
	if errors.Is(err, drain.ErrBlocked) {
		return nil
	}
	if err = errors.Join(err, cluster.Await(time.Minute, runsOn("n1"))); err == nil {
		say("the workload runs on n1 with its volume")
	}
	return err
}

func main() {
	klog.SetLogger(klog.Logger{}) // the progress lines say it all
	for _, s := range scenes {
		fmt.Println(s.title)
		if err := s.play(context.Background(), func(line string) { fmt.Println("  " + line) }); err != nil {
			log.Fatal(err)
		}
	}
}
