package failover_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func TestManyLostNodesAreReadAFewAtATimeAndTheirEventsWait(t *testing.T) {
	cluster(t, func(h *H) {
		var lost []string
		for i := range 12 {
			node := fmt.Sprint("m", i)
			h.AddNodes(node, "spare-"+node)
			h.AddVolume(node)
			h.AddWorkload(fake.StatefulSet, node, node, node)
			h.AwaitRuns(node+"-0", node)
			lost = append(lost, node)
		}
		var mu sync.Mutex
		var listing, most, eventsDuring int
		count := func(lists, events int) {
			mu.Lock()
			defer mu.Unlock()
			listing += lists
			most, eventsDuring = max(most, listing), eventsDuring+min(events, listing)
		}
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			switch {
			case r.Verb == "list" && r.Resource == "pods":
				count(1, 0)
				defer count(-1, 0)
				time.Sleep(70 * time.Millisecond)
			case r.Resource == "events":
				count(0, 1)
			}
			return serve()
		}
		stop := h.StartFailover(failover.Config{}, true)
		h.Lose(lost...)
		h.Await("each pod has had its Events", func() bool { return len(h.Events("FailedOver")) == len(lost) })
		stop()
		h.Expect(most == 4, "four lists at once, got %d", most)
		h.Expect(eventsDuring < len(lost)/2, "the Events to wait for the work, but %d did not", eventsDuring)
	})
}

func TestALostNodesPodsAreListedOnlyBeforeEachStep(t *testing.T) {
	harness.Bubble(t, fake.Config{EvictAfter: 24 * time.Hour}, func(h *H) {
		const pods = 10
		var lists atomic.Int32
		h.Link.Intercept = func(r fake.Request, serve func() error) error {
			if r.Verb == "list" && r.Resource == "pods" {
				lists.Add(1)
			}
			time.Sleep(10 * time.Millisecond)
			return serve()
		}
		h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
		mover, err := failover.Beside(h.Controller, failover.Config{Logger: harness.Silent()})
		h.Must(err)
		for i := range pods {
			name := fmt.Sprint("w", i)
			h.AddVolume(name)
			h.AddWorkload(fake.StatefulSet, name, "n0", name)
			h.AwaitRuns(name+"-0", "n0")
		}
		lists.Store(0)
		h.Lose("n0")
		time.Sleep(time.Second) // for the Node's other changes, each of which is news
		h.Run(mover.Start)
		h.Await("all have been removed", func() bool { return len(h.Events("FailedOver")) == pods })
		time.Sleep(time.Minute)
		h.Expect(lists.Load() <= 4, "a list to delete, one or two to detach, and one to remove, got %d", lists.Load())
	})
}
