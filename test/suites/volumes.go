package suites

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// aWhile is long enough for a wrong action to show.
const aWhile = 1500 * time.Millisecond

// Volumes is the main job.
var Volumes = []Case{
	{Name: "a volume follows its pod", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.Expect(h.Record("data", "n0").Status.AttachmentMetadata["device"] == "/dev/data", "the publish context on the record")
		h.AwaitEvent("SuccessfulAttachVolume")
		moved := h.MovePod("old", "n1")
		h.AwaitRuns(moved, "n1")
		h.Expect(h.Record("data", "n0") == nil && !h.Advertises("data", "n0"), "nothing left on n0")
		h.DeletePod(moved)
		h.AwaitClean("data")
		h.Expect(len(h.Cloud().Calls()) == 4, "two attaches and two detaches, got %v", h.Cloud().Calls())
	}},
	{Name: "a node deleted before its pods gets no attach", Run: func(h *harness.H) { nodeDeletedFirst(h, h.Backend()) }},
	{Name: "nor with a backend of three methods", Run: func(h *harness.H) { nodeDeletedFirst(h, harness.Bare(h.Backend())) }},
	{Name: "a node that is added back gets its volumes back", Run: func(h *harness.H) {
		h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
		h.Running()
		h.RecreateNode("n0")
		h.Await("the volume is back", func() bool { return len(h.Cloud().Writers("data")) == 1 && h.Advertises("data", "n0") })
		h.Expect(h.On("data", "n0")(), "the volume on n0")
	}},
	{Name: "a fenced volume leaves an unreachable node at once", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.Lose("n0")
		h.Replace()
		took := h.AwaitRuns("new", "n1")
		h.T.Logf("the volume moved in %s", took)
		// Real time has no bound here; the benchmarks have that.
		h.Expect(h.API() == nil || took < time.Second, "no timer on the way, but it took %s", took)
		h.Expect(h.Calls(fake.OpDetach)[0].Force, "a forced detach")
		h.Expect(strings.Contains(h.Node("n0").Annotations[record.KeyDeadMounts(fake.Driver)], `"data"`), "a dead mount on record")
		h.AwaitEvent("ForcedDetach")
	}},
	{Name: "an unfenced volume stays, says why, and leaves when the node is Down", NonFencing: true, Run: func(h *harness.H) {
		h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
		h.Running()
		h.Lose("n0")
		h.Replace()
		wait := h.AwaitReason("data", "n1", reconciler.ReasonCannotFence)
		event := h.AwaitEvent(string(reconciler.ReasonCannotFence))
		h.Expect(strings.Contains(event.Note, wait.Message), "the Event to say %q, got %q", wait.Message, event.Note)
		h.Await("the record says why", func() bool { return strings.Contains(h.Record("data", "n0").Annotations[record.KeyWait], wait.Message) })
		h.Expect(len(h.Calls(fake.OpDetach)) == 0, "no detach")

		node := h.Node("n0")
		h.PowerOff("n0")
		h.Must(mooring.MarkDown(h.Ctx(), h, node))
		h.AwaitRuns("new", "n1")
	}},
	{Name: "a node that is not ready keeps its mounted volume", Run: func(h *harness.H) {
		h.Start(reconciler.Config{ForceDetachAfter: time.Millisecond})
		h.Running()
		h.SetUnmountsStuck("n0", true)
		h.SetReady("n0", false)
		h.Replace()
		h.AwaitReason("data", "n1", reconciler.ReasonMounted)
		h.Holds(aWhile, "the volume stays", h.On("data", "n0"))
		h.SetUnmountsStuck("n0", false)
		h.AwaitRuns("new", "n1")
	}},
	{Name: "pods that a shutdown left Failed release their volumes", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.Shutdown("n0", v1.PodFailed)
		h.AddPod("new", "n1", "data")
		h.AwaitRuns("new", "n1")
		h.Expect(h.Pod("old").Status.Reason == "Terminated", "the old pod to be left as it was")
	}},
	{Name: "pods that a shutdown left Running keep them", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		h.Shutdown("n0", v1.PodRunning)
		h.AwaitUnknown("n0")
		h.Expect(h.Pod("old").Status.Reason == "Terminated", "reason Terminated")
		h.Holds(aWhile, "the volume stays", h.On("data", "n0"))
		h.Reboot("n0")
		h.AwaitRuns("old", "n0")
		h.Expect(len(h.Calls(fake.OpDetach)) == 0, "no detach")
	}},
	{Name: "a controller killed mid-attach leaks nothing", Run: func(h *harness.H) {
		h.Cloud().Inject(fake.Fault{Op: fake.OpAttach, Kind: fake.LoseReply, Times: 1})
		kill := h.Start(reconciler.Config{})
		h.AddPod("old", "n0", "data")
		h.Await("the cloud has attached it", h.On("data", "n0"))
		kill()
		h.ForceDeletePod("old")
		h.Start(reconciler.Config{})
		h.AwaitClean("data")
	}},
	{Name: "a record deleted under a running pod is replaced with no detach", Run: func(h *harness.H) {
		h.Start(reconciler.Config{})
		h.Running()
		first := h.Record("data", "n0").UID
		h.DeleteRecord("data", "n0")
		h.Await("there is one new, attached record", func() bool {
			records := h.Records()
			return len(records) == 1 && records[0].UID != first && records[0].Status.Attached && h.Advertises("data", "n0")
		})
		h.Expect(len(h.Calls(fake.OpAttach)) == 2 && len(h.Calls(fake.OpDetach)) == 0, "one more attach and no detach, got %v", h.Cloud().Calls())
	}},
	{Name: "a driver's error of any length and encoding reaches the record and an Event", Run: func(h *harness.H) {
		cause := fmt.Errorf("quota \x1b[31m\xff\"%s: %w", strings.Repeat("é", 5000), mooring.ErrNodeFull)
		remove := h.Cloud().Inject(fake.Fault{Err: cause})
		h.Start(reconciler.Config{})
		h.AddPod("old", "n0", "data")
		event := h.AwaitEvent("FailedAttachVolume")
		failure := h.Record("data", "n0").Status.AttachError
		for _, message := range []string{event.Note, failure.Message} {
			h.Expect(strings.HasPrefix(message, `quota \x1b[31m`), "the error as plain text, got %.40q", message)
		}
		h.Expect(failure.ErrorCode != nil && *failure.ErrorCode == 8, "error code 8")
		remove()
		h.AwaitRuns("old", "n0")
		h.Expect(h.Record("data", "n0").Status.AttachError == nil, "the error to be cleared")
	}},
	{Name: "handles of any spelling work", Run: func(h *harness.H) {
		handles := []string{"projects/p/zones/z/disks/d", "a^b^c", `say "hi" \ {}`, "том-卷-🚢", "<&>%s\u2028"}
		var claims []string
		for i, handle := range handles {
			claims = append(claims, fmt.Sprint("odd-", i))
			h.AddPersistentVolume(claims[i], harness.Spec(handle))
		}
		h.Start(reconciler.Config{})
		h.AddPod("old", "n0", claims...)
		h.AwaitRuns("old", "n0")
		h.Lose("n0")
		h.ForceDeletePod("old")
		h.AddPod("new", "n1", claims...)
		h.AwaitRuns("new", "n1")
		h.Expect(len(h.Cloud().Disks("i-n1")) == len(handles) && len(h.Records()) == len(handles), "every volume on n1 alone")
	}},
}

// nodeDeletedFirst is a cloud that destroys a machine, which frees its disks, and deletes the Node before the pods.
func nodeDeletedFirst(h *harness.H, backend mooring.Backend) {
	h.StartWith(backend, reconciler.Config{DriftInterval: time.Second})
	h.Running()
	h.Lose("n0")
	h.Destroy("n0")
	h.DeleteNode("n0")
	h.AwaitClean("data")
	h.Expect(h.Pod("old") != nil, "the pod to outlive its volume")
	h.AwaitEvent("ForcedDetach")
	h.Quiet(aWhile)
	h.Replace()
	h.AwaitRuns("new", "n1")
	attaches := h.Calls(fake.OpAttach)
	h.Expect(len(attaches) == 2 && attaches[1].Machine == "i-n1", "no attach to the deleted node, got %v", attaches)
}
