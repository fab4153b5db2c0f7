package reconciler_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

var sidecar = reconciler.Config{Mode: reconciler.Sidecar}

func TestARequestIsAttachedAndLeftToItsCreator(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(sidecar)
		h.CreateRecord(harness.Request("data", "n0"))
		h.Await("it is attached", func() bool { return h.Record("data", "n0").Status.Attached })
		h.AddPod("new", "n1", "data")
		h.Expect(strings.Contains(h.AwaitReason("data", "n1", reconciler.ReasonStillWanted).Message, "VolumeAttachment csi-"), "the request to be named")
		h.Holds(10*time.Minute, "it stays", h.On("data", "n0"))
		h.DeleteRecord("data", "n0")
		h.AwaitRuns("new", "n1")
		h.Expect(len(h.Events("SuccessfulAttachVolume"))+len(h.Events("StillWanted")) == 0, "the stock controller's Events to be left to it")
	})
}

func TestARefusedRequestIsNotTouchedAndBlocksNothing(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(sidecar)
		h.Lose("n0")
		h.AddPod("stuck", "n0", "data")
		h.CreateRecord(harness.Request("data", "n0"))
		h.CreateRecord(harness.Request("unknown", "n2"))
		time.Sleep(10 * time.Second)
		h.Quiet(time.Minute)
		h.AddPod("new", "n1", "data")
		h.AwaitRuns("new", "n1")
		h.Heal("n0")
		time.Sleep(time.Minute)
		h.Expect(h.On("data", "n1")() && len(h.Record("data", "n0").Finalizers) == 0, "it to stay refused")
	})
}

func TestStandaloneDiscardsARequestThatNoPodBacks(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(defaults)
		h.CreateRecord(harness.Request("data", "n0"))
		h.AwaitClean("data")
		expectCalls(h, 0, 0)
	})
}

func TestARequestUnderAnotherNameIsServed(t *testing.T) {
	for name, inherited := range map[string]bool{"a new one": false, "one that external-attacher served": true} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(h *H) {
				alias := harness.Request("data", "n0")
				if alias.Name = "backup"; inherited {
					alias.Finalizers, alias.Annotations, alias.Status.Attached = []string{record.Finalizer(fake.Driver)}, map[string]string{record.KeyNodeID: "i-n0"}, true
					h.Must(h.Cloud().Plug("data", "i-n0"))
				}
				h.CreateRecord(alias)
				h.Start(sidecar)
				time.Sleep(time.Minute)
				served := h.Records()[0]
				h.Expect(served.Name == "backup" && served.Status.AttachmentMetadata["device"] == "/dev/data" && h.On("data", "n0")(), "its status, got %+v", served)
				h.Quiet(10 * time.Minute)
				h.Must(h.StorageV1().VolumeAttachments().Delete(h.Ctx(), "backup", metav1.DeleteOptions{}))
				h.AwaitClean("data")
			})
		})
	}
}

func TestAnOverwrittenListIsRepairedAndOtherDriversAreKept(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		foreign := v1.AttachedVolume{Name: "kubernetes.io/iscsi/a:b", DevicePath: "/dev/sdx"}
		h.EditNodeStatus("n0", func(n *v1.Node) {
			n.Status.VolumesAttached = []v1.AttachedVolume{{Name: mooring.UniqueName(fake.Driver, "stale")}, foreign}
		})
		want := []v1.AttachedVolume{foreign, {Name: mooring.UniqueName(fake.Driver, "data")}}
		h.Await("it is repaired", func() bool { return slices.Equal(h.Node("n0").Status.VolumesAttached, want) })
	})
}

func TestARecordThatIsRippedOutUnderAMountComesBack(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.SetUnmountsStuck("n0", true)
		h.Replace()
		h.DeleteRecord("data", "n0")
		h.AwaitReason("data", "n1", reconciler.ReasonMounted)
		h.EditRecord("data", "n0", func(va *storagev1.VolumeAttachment) { va.Finalizers = nil })
		h.Holds(10*time.Minute, "the volume stays", h.On("data", "n0"))
		h.Expect(h.Record("data", "n0") != nil, "a record")
		h.SetUnmountsStuck("n0", false)
		h.AwaitRuns("new", "n1")
	})
}

func TestAnotherFinalizerIsRespectedAndNamed(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.EditRecord("data", "n0", func(va *storagev1.VolumeAttachment) { va.Finalizers = append(va.Finalizers, "example.com/audit") })
		h.DeletePod("old")
		h.Await("ours is gone", func() bool { return len(h.Record("data", "n0").Finalizers) == 1 })
		h.Expect(h.On("data")() && !h.Record("data", "n0").Status.Attached, "what lingers not to say attached")
		h.AddPod("again", "n0", "data")
		h.Expect(strings.Contains(h.AwaitReason("data", "n0", reconciler.ReasonOtherFinalizer).Message, "example.com/audit"), "its name")
		h.EditRecord("data", "n0", func(va *storagev1.VolumeAttachment) { va.Finalizers = nil })
		h.AwaitRuns("again", "n0")
	})
}

func TestAnOverrideOnAVolumeInUseIsRemoved(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		h.Must(harness.Override(h, harness.RecordName("data", "n0"), mooring.OverrideDetached))
		h.AwaitEvent("OverrideRemoved")
		h.DeletePod("old")
		h.AwaitClean("data")
	})
}

func TestAWaitKeepsItsStartAcrossARestartAndIsErasedWhenItEnds(t *testing.T) {
	bubble(t, func(h *H) {
		stop := h.Start(defaults)
		h.Running()
		h.AddPod("rival", "n1", "data")
		h.Expect(strings.Contains(h.AwaitEvent("StillWanted").Note, "pod default/old"), "the holder to be named")
		time.Sleep(time.Minute)
		since := h.Wait("data", "n1").Since
		stop()
		h.Start(defaults)
		time.Sleep(time.Minute)
		h.Expect(h.Wait("data", "n1").Since.Equal(since.Truncate(time.Second)), "the same start")
		h.DeletePod("rival")
		h.Await("the annotation goes", func() bool { return h.Record("data", "n0").Annotations[record.KeyWait] == "" })
	})
}

func TestAnInheritedRecordWithNoPVBlocksItsVolumeUntilAnOperatorSpeaks(t *testing.T) {
	bubble(t, func(h *H) {
		h.Inherit("data", "n0")
		h.EditPV("data", func(pv *v1.PersistentVolume) { pv.Finalizers = nil })
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		h.AddPersistentVolume("twin", harness.Spec("data"))
		h.AddPod("new", "n1", "twin")
		startBare(h, defaults)
		h.AwaitReason("data", "n1", reconciler.ReasonUnknownVolume)
		h.Holds(10*time.Minute, "n0 keeps it, and its entry", func() bool { return h.On("data", "n0")() && h.Advertises("data", "n0") })
		h.Cloud().Unplug("data", "i-n0")
		h.Must(harness.Override(h, harness.RecordName("data", "n0"), mooring.OverrideDetached))
		h.AwaitRuns("new", "n1")
		h.Await("n0's entry goes", func() bool { return !h.Advertises("data", "n0") })
	})
}

func TestAnInheritedRecordWithNoNodeIDIsNeverDetachedFromEveryNode(t *testing.T) {
	bubble(t, func(h *H) {
		h.Inherit("data", "n0")
		h.EditRecord("data", "n0", func(va *storagev1.VolumeAttachment) { va.Annotations = nil })
		h.DeleteNode("n0")
		h.Start(defaults)
		h.AwaitReason("data", "n0", reconciler.ReasonNoNodeID)
		time.Sleep(10 * time.Minute)
		expectCalls(h, 0, 0)
	})
}

func TestExternalAttachersPVFinalizerGoesWithTheLastRecord(t *testing.T) {
	bubble(t, func(h *H) {
		h.Inherit("data", "n0")
		h.Running()
		h.AddPersistentVolume("rolled-back", v1.PersistentVolumeSpec{})
		h.EditPV("rolled-back", func(pv *v1.PersistentVolume) { pv.Finalizers = []string{"other", record.Finalizer(fake.Driver)} })
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		broken := failing(h, "persistentvolumes", "")
		h.Start(sidecar)
		time.Sleep(time.Minute)
		broken.Store(false)
		h.Await("an in-tree PV is released", func() bool { return slices.Equal(h.PV("rolled-back").Finalizers, []string{"other"}) })
		h.Holds(5*time.Minute, "one in use is not", func() bool { return h.PV("data") != nil })
		h.DeletePod("old")
		h.Await("it goes", func() bool { return h.PV("data") == nil })
		expectCalls(h, 0, 1)
	})
}

func TestAVolumeThatIsBeingDeletedIsNotAttached(t *testing.T) {
	bubble(t, func(h *H) {
		h.EditPV("data", func(pv *v1.PersistentVolume) { pv.Finalizers = []string{"kubernetes.io/pv-protection"} })
		h.Must(h.CoreV1().PersistentVolumes().Delete(h.Ctx(), "data", metav1.DeleteOptions{}))
		h.Start(defaults)
		h.AddPod("old", "n0", "data")
		h.AwaitEvent("VolumeDeleting")
		expectCalls(h, 0, 0)
	})
}

func TestADiskThatDriftsAwayIsWithdrawnAndAttachedAgain(t *testing.T) {
	running(t, fake.Config{}, func(h *H) {
		awaitListing()
		remove := h.Cloud().Inject(fake.Fault{Op: fake.OpAttach})
		h.Cloud().Unplug("data", "i-n0")
		h.AwaitReason("data", "n0", reconciler.ReasonAttachFailed)
		h.Expect(h.Advertises("data", "n0") && !h.Record("data", "n0").Status.Attached, "the status to hold new mounts back, and the entry to stay under the old")
		remove()
		h.Await("it is back", func() bool { return h.On("data", "n0")() && h.Advertises("data", "n0") })
	})
}

func renameNode(h *H, id string) {
	h.Cloud().StartMachine(id)
	h.Register("n0", id)
}

func TestANodeIDThatMayBeEitherMachineIsNeverGuessedAt(t *testing.T) {
	for name, set := range map[string]func(*H){
		"on an inherited record": func(h *H) { h.Inherit("data", "n0"); h.Running(); renameNode(h, "i-next"); startBare(h, defaults) },
		"after a reboot that came before the CSINode changed": func(h *H) {
			startBare(h, defaults)
			h.Running()
			h.Reboot("n0")
			time.Sleep(time.Minute)
			renameNode(h, "i-next")
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(h *H) {
				set(h)
				h.AwaitReason("data", "n0", reconciler.ReasonNodeIDChanged)
				h.Holds(10*time.Minute, "it stays where it may be mounted", h.On("data", "n0"))
				h.Expect(!h.Record("data", "n0").Status.Attached, "new mounts to be held back")
				h.DeletePod("old")
				h.AwaitClean("data")
				// A write that loses a race repeats the last call.
				detaches := slices.CompactFunc(h.Calls(fake.OpDetach), func(a, b fake.Call) bool { return a.Machine == b.Machine })
				h.Expect(len(detaches) == 2 && detaches[0].Machine == "i-n0" && detaches[1].Machine == "i-next", "a detach from both, got %v", detaches)
			})
		})
	}
}

func TestAVolumeThatExternalAttacherMovedDuringARollbackIsFollowed(t *testing.T) {
	bubble(t, func(h *H) {
		stop := startBare(h, defaults)
		h.Running()
		stop()
		h.PowerOff("n0")
		h.Cloud().Unplug("data", "i-n0")
		h.ReplaceNode("n0")
		h.Must(h.Cloud().Plug("data", h.MachineID("n0")))
		h.EditRecord("data", "n0", func(va *storagev1.VolumeAttachment) { va.Annotations[record.KeyNodeID] = h.MachineID("n0") })
		startBare(h, defaults)
		time.Sleep(10 * time.Minute)
		h.Expect(len(h.Calls(fake.OpDetach)) == 0 && h.Advertises("data", "n0"), "its node ID to be believed")
	})
}

func TestNoWaitGoesOnNamingASecondHolderThatHasLetGo(t *testing.T) {
	bubble(t, func(h *H) {
		h.Start(defaults)
		h.AddPod("owner", "n1", "data")
		h.AwaitRuns("owner", "n1")
		heal := h.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Kind: fake.Hang})
		second := harness.Request("data", "n0")
		second.Finalizers, second.Annotations = []string{record.Finalizer(fake.Driver)}, actualstate.Saved{Handle: "data", NodeID: "i-n0", Owned: true}.Annotations()
		h.CreateRecord(second)
		waiters := []string{"n2", "n3", "n4"}
		for _, node := range waiters {
			h.AddPod("on-"+node, node, "data")
		}
		time.Sleep(time.Minute)
		heal()
		time.Sleep(10 * time.Minute)
		for _, node := range waiters {
			h.Expect(h.Wait("data", node).Node == "n1", "%s to wait for n1, got %s", node, h.Wait("data", node))
		}
	})
}
