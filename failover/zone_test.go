package failover_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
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
