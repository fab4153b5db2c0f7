package reconciler_test

import (
	"context"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
)

func TestALeaderThatSeesItsRecordLateDoesNotAttachAfterAnotherHasMovedOn(t *testing.T) {
	// Within the head start the other leader must keep off. After it, the late one must look again.
	for _, lag := range []time.Duration{200 * time.Millisecond, 10 * time.Second} {
		bubble(t, func(h *H) {
			var events int
			h.Link.WatchLag = func(resource string) time.Duration {
				if resource == "volumeattachments" {
					events++
					return time.Duration(events) * lag
				}
				return map[string]time.Duration{"pods": time.Minute}[resource]
			}
			h.AddPod("old", "n0", "data")
			h.Start(defaults)
			time.Sleep(time.Millisecond)
			h.Replace()
			h.Link = fake.Link{}
			h.Start(defaults)
			h.AwaitRuns("new", "n1")
			time.Sleep(10 * time.Minute)
			h.Expect(h.On("data", "n1")() && h.Err() == nil, "the volume on n1 alone: %v", h.Err())
		})
	}
}

func TestALeaderThatIsStillProvingADetachKeepsOffTheRecordThatAnotherDeletes(t *testing.T) {
	bubble(t, func(h *H) {
		h.Link = fake.Link{WatchLag: func(resource string) time.Duration {
			return map[string]time.Duration{"volumeattachments": 200 * time.Millisecond}[resource]
		}}
		h.Start(defaults)
		h.Running()
		h.Link = fake.Link{Intercept: func(_ fake.Request, serve func() error) error { time.Sleep(5 * time.Millisecond); return serve() }}
		h.Start(defaults)
		h.Lose("n0")
		time.Sleep(time.Second)
		h.ForceDeletePod("old")
		time.Sleep(time.Minute)
		// Had the second leader finished the detach, the first one's call would have come with no record left.
		h.Expect(h.Record("data", "n0") == nil && len(h.Calls(fake.OpDetach)) == 1, "one detach, got %v", h.Calls(fake.OpDetach))
	})
}

func TestTwoLeadersThatDisagreeDoNotFloodTheAPIServer(t *testing.T) {
	bubble(t, func(h *H) {
		h.LagWatches("volumeattachments", "pods")(2 * time.Minute)
		h.Start(defaults)
		time.Sleep(time.Second)
		h.Link = fake.Link{Intercept: func(_ fake.Request, serve func() error) error { time.Sleep(time.Millisecond); return serve() }}
		h.Start(defaults)
		h.AddPod("old", "n0", "data")
		time.Sleep(time.Second)
		h.AddPod("rival", "n1", "data")
		time.Sleep(2 * time.Minute)
		h.DeletePod("rival")
		time.Sleep(5 * time.Minute)
		h.Expect(len(h.Writes()) < 150 && h.Advertises("data", "n0"), "a quarrel that slows down and ends, got %d writes", len(h.Writes()))
		h.Quiet(time.Hour)
	})
}

func TestTwoLeadersThatDisagreeDoNotFloodTheBackend(t *testing.T) {
	bubble(t, func(h *H) {
		h.Partition("n0") // with no report of the volume in use, nothing else stops the one that misses the pod
		slowly := func(_ fake.Request, serve func() error) error { time.Sleep(time.Millisecond); return serve() }
		h.Link = fake.Link{Intercept: slowly, WatchLag: func(resource string) time.Duration {
			return map[string]time.Duration{"pods": 10 * time.Second}[resource]
		}}
		h.Start(defaults)
		h.Link = fake.Link{Intercept: slowly}
		h.Start(defaults)
		time.Sleep(time.Second)
		h.AddPod("old", "n0", "data")
		time.Sleep(20 * time.Second)
		h.Expect(len(h.Calls(fake.OpAttach)) <= 41 && h.On("data", "n0")(), "four attaches a second at most, got %d", len(h.Calls(fake.OpAttach)))
	})
}

// slowReplies detaches at once, and takes ten seconds to say so.
type slowReplies struct{ mooring.Backend }

func (s slowReplies) Detach(ctx context.Context, a mooring.Attachment) error {
	defer time.Sleep(10 * time.Second)
	return s.Backend.Detach(ctx, a)
}

func TestADetachUnderAFormerNodeIDDoesNotGoOnOnceAnotherLeaderHasAttachedAgain(t *testing.T) {
	bubble(t, func(h *H) {
		h.StartWith(slowReplies{h.Backend()}, defaults)
		h.Running()
		h.ChangeNodeID("n0", "i-renamed")
		time.Sleep(time.Second)
		h.DeletePod("old")
		h.Await("the first Detach begins", func() bool { return len(h.Calls(fake.OpDetach)) == 1 })
		h.AddPod("new", "n0", "data")
		h.Start(defaults)
		h.AwaitRuns("new", "n0")
		h.Holds(time.Minute, "no second Detach is sent", func() bool { return len(h.Calls(fake.OpDetach)) == 1 })
	})
}
