package simulation

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

// operation is something that a crash can interrupt. Its scene is set under a process that does not crash.
type operation struct {
	name       string
	failover   bool
	set, begin func(*world)
}

func running(w *world) { w.cluster.AddPod("old", "n0", "a") }

func lost(w *world) {
	time.Sleep(time.Second)
	w.cluster.Partition("n0")
}

var operations = []operation{
	{name: "attach", set: func(*world) {}, begin: running},
	{name: "detach", set: running, begin: func(w *world) { w.cluster.DeletePod("old") }},
	{name: "move", set: running, begin: func(w *world) { w.cluster.MovePod("old", "n1") }},
	{name: "forced detach", set: func(w *world) { running(w); lost(w); time.Sleep(56 * time.Second) }, begin: func(w *world) {
		w.cluster.ForceDeletePod("old")
		w.cluster.AddPod("new", "n1", "a")
	}},
	{name: "replacing a record", set: running, begin: func(w *world) {
		w.must(w.cluster.StorageV1().VolumeAttachments().Delete(background, recordName("a", "n0"), metav1.DeleteOptions{}))
	}},
	{name: "a recreated machine", set: running, begin: func(w *world) { w.cluster.RecreateNode("n0") }},
	{name: "failover", failover: true, set: func(w *world) { w.cluster.AddWorkload(fake.StatefulSet, "db", "n0", "a") }, begin: lost},
}

// ending is all that a run leaves behind.
type ending struct {
	state string
	// detachedFrom may repeat a machine, if a crash hid the first call's success. Only which machines matters.
	detachedFrom []string
}

// run kills the process at its crashAt-th step, counted from 1, and starts another. It returns the steps taken.
func (o operation) run(t *testing.T, mode reconciler.Mode, crashAt int) (end ending, steps []string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(setting{mode: mode, nodes: 2, failover: o.failover, bare: true, latency: 5 * time.Millisecond}, 1)
		var mu sync.Mutex
		var armed bool
		crashed := make(chan struct{})
		w.spawn("first", func(p *process, step string) {
			mu.Lock()
			defer mu.Unlock()
			if armed && !p.isDead() {
				if steps = append(steps, step); len(steps) == crashAt {
					p.kill()
					close(crashed)
				}
			}
		})
		o.set(w)
		time.Sleep(time.Second)
		mu.Lock()
		armed = true
		mu.Unlock()
		o.begin(w)
		select {
		case <-crashed:
			time.Sleep(time.Second)
			w.spawn("second", nil)
		case <-time.After(2 * time.Minute):
		}
		time.Sleep(3 * time.Minute)
		end = w.ending()
		if v := w.close(); v.breach != "" {
			t.Errorf("%s\n%s", v.breach, v.history)
		}
	})
	return end, steps
}

func (w *world) ending() (end ending) {
	lines := []string{fmt.Sprint("attached to ", w.cloud.AttachedTo("a"), ", written by ", w.cloud.Writers("a"))}
	w.checker.locked(func() {
		for name, va := range w.checker.records {
			lines = append(lines, fmt.Sprint("record ", name, va.Spec.NodeName, va.Status, va.Finalizers, va.DeletionTimestamp, len(va.Annotations)))
		}
		for name, n := range w.checker.nodes {
			lines = append(lines, "node "+name+" "+describeNode(n.node))
		}
		for name, pod := range w.checker.pods {
			lines = append(lines, fmt.Sprint("pod ", name, pod.Spec.NodeName, pod.Status.Phase, pod.DeletionTimestamp != nil))
		}
	})
	for _, call := range w.cloud.Calls() {
		if call.Op == fake.OpDetach && !slices.Contains(end.detachedFrom, call.Machine) {
			end.detachedFrom = append(end.detachedFrom, call.Machine)
		}
	}
	slices.Sort(lines)
	end.state = strings.Join(lines, "\n")
	return end
}

func TestACrashAtAnyStepEndsLikeACleanRun(t *testing.T) {
	for _, o := range operations {
		for _, mode := range []reconciler.Mode{reconciler.Sidecar, reconciler.Standalone} {
			t.Run(o.name+"/"+string(mode), func(t *testing.T) {
				clean, steps := o.run(t, mode, 0)
				if len(steps) < 8 {
					t.Fatalf("the operation took only these steps: %q", steps)
				}
				t.Logf("%d crash points", len(steps))
				for i, step := range steps {
					if end, _ := o.run(t, mode, i+1); end.state != clean.state || !slices.Equal(end.detachedFrom, clean.detachedFrom) {
						t.Errorf("a crash %s (step %d) ends in\n%v\nand a clean run in\n%v", step, i+1, end, clean)
					}
				}
			})
		}
	}
}
