package reconciler_test

// Each test here has a driver, a clock or a name behave as real ones do.

import (
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func awkward(habits fake.Habits) fake.Config {
	return fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{NonFencing: true, Habits: habits})}
}

var listings = []fake.Listing{fake.ListsNothing, fake.ListsNowhere, fake.ListsEmptyIDs, fake.ListsReplicas, fake.ListsOtherSpelling, fake.ListsFirstOnly}

func TestNoListingDisturbsAMountOrBlocksAMove(t *testing.T) {
	for _, listing := range listings {
		t.Run(string(listing), func(t *testing.T) {
			running(t, awkward(fake.Habits{Listing: listing}), func(h *H) {
				h.Holds(2*time.Hour, "it stays usable", func() bool { return h.Advertises("data", "n0") && h.Record("data", "n0").Status.Attached })
				h.Expect(len(h.Calls(fake.OpAttach)) <= 8, "the attaches to die down, got %d", len(h.Calls(fake.OpAttach)))
				h.Expect(h.AwaitRuns(h.MovePod("old", "n3"), "n3") < time.Second, "no delay")
			})
		})
	}
}

func TestNoListingTakesAVolumeFromAMachineThatHasIt(t *testing.T) {
	for _, listing := range listings {
		t.Run(string(listing), func(t *testing.T) {
			running(t, awkward(fake.Habits{Listing: listing}), func(h *H) {
				awaitListing()
				h.Lose("n0")
				h.Replace()
				h.Holds(time.Hour, "it stays", h.On("data", "n0"))
			})
		})
	}
}

func TestNoLikenessPassesANamesakeOffAsTheOldMachine(t *testing.T) {
	config := harness.NonFencing()
	config.CounterBootIDs, config.SharedSystemUUID = true, true
	running(t, config, func(h *H) {
		h.ReplaceNode("n0")
		h.Replace()
		h.Holds(time.Hour, "the old machine keeps the disk", func() bool { return len(h.Cloud().Disks("i-n0")) == 1 })
		h.Cloud().StopMachine("i-n0")
		h.AwaitRuns("new", "n1")
	})
}

func TestASuspendedMachineKeepsItsDisk(t *testing.T) {
	harness.Bubble(t, harness.NonFencing(), func(h *H) {
		startBare(h, defaults)
		h.Running()
		h.Suspend("n0")
		h.AwaitUnknown("n0")
		h.Replace()
		h.Holds(time.Hour, "it stays", h.On("data", "n0"))
		h.Resume("n0")
		h.AwaitRuns("new", "n1")
	})
}

func TestNoClockMakesARenewedLeaseRunOut(t *testing.T) {
	for _, offset := range []time.Duration{-time.Hour, time.Hour} {
		running(t, fake.Config{}, func(h *H) {
			h.SetClock("n0", offset)
			h.SetStatusLost("n0", true)
			h.SetUnmountsStuck("n0", true)
			h.AwaitUnknown("n0")
			h.Replace()
			h.Holds(10*time.Minute, "it stays", h.On("data", "n0"))
			h.Partition("n0")
			h.Expect(h.AwaitRuns("new", "n1") <= h.Lease, "real silence to be noticed")
		})
	}
}

func TestTheBrakeRemembersAnOutageThatNoDecisionSaw(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Lose("n0", "n1", "n2", "n3")
		for _, node := range []string{"n1", "n2", "n3"} {
			h.Heal(node)
		}
		time.Sleep(time.Second)
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") > h.Lease/2, "the straggler to get time")
	})
}

func TestParkedMachinesDoNotHoldTheBrakeOn(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		for _, node := range []string{"n2", "n3", "n4"} {
			h.Park(node)
		}
		time.Sleep(10 * time.Minute)
		h.Lose("n0")
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") < time.Second, "no delay")
	})
}

func TestAMachineThatTheBackendNeverKnewHoldsNothing(t *testing.T) {
	bubble(t, func(h *H) {
		h.Cloud().SetMachineUnknown("i-n0", true)
		startBare(h, defaults)
		h.AddPod("old", "n0", "data")
		h.AwaitReason("data", "n0", reconciler.ReasonAttachFailed)
		h.Replace()
		h.Expect(h.AwaitRuns("new", "n1") < 2*time.Second, "no delay")
		h.AwaitEvent("DetachWaived")
	})
}

func TestADetachThatCanNeverSucceedIsWaivedByTheListing(t *testing.T) {
	running(t, awkward(fake.Habits{FailsIdleDetach: true}), func(h *H) {
		awaitListing()
		h.Expect(h.AwaitRuns(h.MovePod("old", "n1"), "n1") < 5*time.Second, "only two listings to be waited for")
		h.AwaitEvent("DetachWaived")
	})
}

func TestADriverThatRefusesASecondAttachDoesNotKeepARebootedNodeDown(t *testing.T) {
	running(t, awkward(fake.Habits{RefusesSecondAttach: true}), func(h *H) {
		h.Reboot("n0")
		time.Sleep(2 * time.Second)
		h.Expect(h.RunsOn("old") == "n0" && h.Record("data", "n0").Status.Attached, "the attachment to stand")
	})
}

func TestARenamedMachineIsCalledByItsNewID(t *testing.T) {
	running(t, harness.NonFencing(), func(h *H) {
		h.ChangeNodeID("n0", "i-renamed")
		time.Sleep(time.Second)
		h.Expect(h.AwaitRuns(h.MovePod("old", "n1"), "n1") < time.Second, "no delay")
	})
}

func TestAnOldRecordForANodeThatIsGoneIsNoRequest(t *testing.T) {
	bubble(t, func(h *H) {
		h.Inherit("data", "n0")
		h.Destroy("n0")
		h.DeleteNode("n0")
		h.Start(sidecar)
		h.AwaitClean("data")
	})
}

func TestARequestForALostNodeGoesWithItsPod(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(sidecar)
		h.Lose("n0")
		h.AddPod("old", "n0", "data")
		h.CreateRecord(harness.Request("data", "n0"))
		h.Holds(time.Minute, "it stays while the pod does", func() bool { return h.Record("data", "n0") != nil })
		h.ForceDeletePod("old")
		h.AwaitClean("data")
		expectCalls(h, 0, 0)
	})
}

func TestAnUnusedPVHasNoSayInTheAccessMode(t *testing.T) {
	bubble(t, func(h *H) {
		h.AddVolume("shared", v1.ReadWriteMany)
		h.AddPersistentVolume("twin", harness.Spec("shared"))
		h.Start(defaults)
		for _, node := range []string{"n0", "n1"} {
			h.AddPod(node, node, "shared")
			h.AwaitRuns(node, node)
		}
	})
}

func TestAWaiterIsWokenWhenTheStricterPVsRecordGoes(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		shared := harness.Spec("data")
		shared.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}
		h.AddPersistentVolume("twin", shared)
		h.SetUnmountsStuck("n0", true)
		h.ForceDeletePod("old")
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		h.AddPod("new", "n1", "twin")
		time.Sleep(time.Minute)
		h.SetUnmountsStuck("n0", false)
		h.Expect(h.AwaitRuns("new", "n1") < 2*time.Second, "no delay")
	})
}

func TestANodeWithADeadMountIsTaintedUntilThatIsForgotten(t *testing.T) {
	tainted := func(h *H) bool { return strings.Contains(h.Node("n0").Spec.String(), record.TaintDeadMount) }
	for name, unmounts := range map[string]bool{"the kubelet unmounts": true, "it never does": false} {
		t.Run(name, func(t *testing.T) {
			running(t, fake.Config{}, func(h *H) {
				h.SetUnmountsStuck("n0", true)
				h.Lose("n0")
				h.ForceDeletePod("old")
				h.AwaitClean("data")
				h.Heal("n0")
				h.Holds(4*time.Minute, "it is tainted", func() bool { return tainted(h) })
				if !unmounts {
					h.Expect(h.Await("the taint goes", func() bool { return !tainted(h) }) < 62*time.Second, "five minutes at most")
					return
				}
				h.SetUnmountsStuck("n0", false)
				h.Await("the taint goes", func() bool { return !tainted(h) })
				h.Expect(h.Node("n0").Annotations[record.KeyDeadMounts(fake.Driver)] == "", "the annotation to go first")
				h.AddPod("new", "n0", "data")
				h.AwaitRuns("new", "n0")
			})
		})
	}
}

func TestAStorageClassSaysWhetherADetachFences(t *testing.T) {
	for _, fences := range []bool{true, false} {
		bubble(t, func(h *H) {
			_, err := h.StorageV1().StorageClasses().Create(h.Ctx(), &storagev1.StorageClass{
				Name: "class", Provisioner: fake.Driver, Annotations: map[string]string{mooring.AnnotationDetachFences: strconv.FormatBool(fences)},
			}, metav1.CreateOptions{})
			h.Must(err)
			h.EditPV("data", func(pv *v1.PersistentVolume) { pv.Spec.StorageClassName = "class" })
			h.StartWith(claimsToFence{h.Backend(), !fences}, defaults)
			h.Running()
			h.Lose("n0")
			h.Replace()
			time.Sleep(time.Minute)
			h.Expect((h.RunsOn("new") == "n1") == fences, "the class's word, %t, to go before the backend's", fences)
		})
	}
}

type claimsToFence struct {
	mooring.Backend
	fences bool
}

func (b claimsToFence) DetachFences(mooring.Volume) bool { return b.fences }
