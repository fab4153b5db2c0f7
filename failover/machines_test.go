package failover_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func TestASharedVolumeHoldsThePodUnlessItIsOnTheMachineThatIsOff(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fake.Cluster, string)
		holds  bool
	}{
		"the same machine, rebooted": {(*fake.Cluster).Reboot, false},
		"the same machine, rebuilt":  {(*fake.Cluster).RecreateNode, false},
		"a namesake":                 {(*fake.Cluster).ReplaceNode, true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, func(h *H) {
				h.AddPod("stays", "n0", "data")
				database(h)
				// With the backend failing, the record goes on naming the machine as it was.
				remove := h.Cloud().Inject(fake.Fault{})
				h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
				c.change(h.Cluster, "n0")
				markDown(h)
				time.Sleep(10 * time.Minute)
				h.Expect(replaced(h)() != c.holds, "the pod to be held: %t", c.holds)
				remove()
				h.Await("the pod is replaced", replaced(h))
			})
		})
	}
}

func TestASuccessorUnderTheSameNodeDoesNotVouchForTheFirstMachine(t *testing.T) {
	cluster(t, func(h *H) {
		h.Cloud().SetFencing("data", false)
		h.AddPod("stays", "n0", "data")
		database(h)
		h.Partition("n0")
		// The record gets the successor's boot ID while the CSINode is still the first machine's.
		h.EditNodeStatus("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "successor" })
		time.Sleep(5 * time.Second)
		h.Register("n0", "i-successor")
		h.Must(mooring.MarkDown(h.Ctx(), h, h.Node("n0")))
		h.Holds(10*time.Minute, "the pod stays", func() bool { return !replaced(h)() })
	})
}

func TestAVolumeThatStaysOnTheMachineThatIsOffHoldsNoPodWhateverItsRecord(t *testing.T) {
	for name, set := range map[string]func(*H, func()){
		"half replaced": func(h *H, scene func()) {
			var refusing atomic.Bool
			h.Link.Intercept = func(r fake.Request, serve func() error) error {
				if refusing.Load() && r.Verb == "patch" && r.Resource == "volumeattachments" {
					return errors.New("connection reset")
				}
				return serve()
			}
			h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
			scene()
			refusing.Store(true)
			h.DeleteRecord("data", "n0")
			time.Sleep(time.Second)
			markDown(h)
			time.Sleep(time.Second)
			refusing.Store(false)
			h.Expect(len(h.Records()) == 2, "a bridge")
		},
		"inherited, with the driver gone": func(h *H, scene func()) {
			h.Inherit("data", "n0")
			scene()
			h.Register("n0", "")
			markDown(h)
			h.StartWith(harness.Bare(h.Backend()), reconciler.Config{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Bubble(t, fake.Config{EvictAfter: 24 * time.Hour}, func(h *H) {
				set(h, func() {
					h.AddPod("stays", "n0", "data")
					h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
					h.AwaitRuns("db-0", "n0")
				})
				h.StartFailover(failover.Config{}, true)
				h.Await("the pod is replaced", replaced(h))
			})
		})
	}
}

func TestAVolumeThatStaysOnANodeWithNoDriverYetNeedsItsOwnMachineOff(t *testing.T) {
	for name, c := range map[string]struct {
		change       func(*fake.Cluster, string)
		bare, blocks bool
	}{
		"which the backend says it is": {change: (*fake.Cluster).RecreateNode},
		"which the backend cannot say": {change: (*fake.Cluster).RecreateNode, bare: true, blocks: true},
		"which still runs":             {change: (*fake.Cluster).ReplaceNode, blocks: true},
	} {
		t.Run(name, func(t *testing.T) {
			cluster(t, func(h *H) {
				h.StartFailover(failover.Config{}, c.bare)
				h.AddPod("stays", "n0", "data")
				h.AddWorkload(fake.StatefulSet, "db", "n0", "data")
				h.AwaitRuns("db-0", "n0")
				time.Sleep(time.Minute)
				h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
				c.change(h.Cluster, "n0")
				h.Register("n0", "")
				markDown(h)
				time.Sleep(10 * time.Minute)
				h.Expect(replaced(h)() != c.blocks, "the pod to be held: %t", c.blocks)
				h.Expect(toldOfAnEarlierMachine(h) || !c.blocks, "an Event that says why")
			})
		})
	}
}

func toldOfAnEarlierMachine(h *H) bool {
	return slices.ContainsFunc(h.Events("FailoverBlocked"), func(e eventsv1.Event) bool { return strings.Contains(e.Note, "earlier machine") })
}

func TestAnEarlierMachineIsWaitedForThoughTheClaimLeadsElsewhereNow(t *testing.T) {
	cluster(t, func(h *H) {
		h.Cloud().SetFencing("data", false)
		database(h)
		time.Sleep(time.Minute)
		h.Partition("n0")
		rebind(h)
		h.ReplaceNode("n0")
		markDown(h)
		h.Holds(10*time.Minute, "the pod stays", func() bool { return !replaced(h)() })
	})
}
