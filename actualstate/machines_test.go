package actualstate_test

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/objects"
)

const bootID = "6f1c0f0e-3c58-4d0b-9a55-0d6c3b1e7a10"

// history is what has become of n0, which had "data" attached and in use a day after it was made.
type history struct {
	*actualstate.Cache
	now    time.Time
	node   *v1.Node
	record *storagev1.VolumeAttachment
}

func newHistory() *history {
	h := &history{Cache: actualstate.New(driver, nil), now: now, node: node("data"), record: attached()}
	h.node.Status.NodeInfo = v1.NodeSystemInfo{BootID: bootID, SystemUUID: "system"}
	h.node.CreationTimestamp, h.record.CreationTimestamp = metav1.NewTime(now.Add(-24*time.Hour)), metav1.NewTime(now.Add(-time.Second))
	h.SetPersistentVolume(volume("data"))
	h.SetNode(h.node, now)
	return h.id("i-n0").saves(func(s *actualstate.Saved) { s.BootID = bootID })
}

func (h *history) editNode(change func(*v1.Node)) *history {
	change(h.node)
	h.SetNode(h.node, h.now)
	return h
}

func (h *history) editRecord(change func(*storagev1.VolumeAttachment)) *history {
	change(h.record)
	h.SetVolumeAttachment(h.record, h.now)
	return h
}

func (h *history) saves(change func(*actualstate.Saved)) *history {
	s, _ := record.ParseSaved(h.record.Annotations[record.KeyRecord])
	change(&s)
	return h.editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations = s.Annotations() })
}

// inherited leaves on the record only what external-attacher would.
func (h *history) inherited(nodeID string) *history {
	return h.editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations = map[string]string{record.KeyNodeID: nodeID} })
}

func (h *history) id(nodeID string) *history {
	h.SetCSINode(objects.CSINode("n0", driver, nodeID), h.now)
	return h
}

func (h *history) unmounted() *history {
	return h.editNode(func(n *v1.Node) { n.Status.VolumesInUse = nil })
}

func (h *history) silent() *history {
	return h.editNode(func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown })
}

func (h *history) deleted() *history {
	h.DeleteNode("n0", h.node, h.now)
	return h
}

// tombstoned is a deletion whose last state was not seen.
func (h *history) tombstoned() *history {
	h.DeleteNode("n0", nil, h.now)
	return h
}

// registers makes a new Node, which has reported no mounts. If the last was not deleted, that went unseen.
func (h *history) registers(boot string) *history {
	return h.editNode(func(n *v1.Node) {
		n.UID, n.CreationTimestamp, n.Status.Conditions[0].Status = n.UID+types.UID("+"), metav1.NewTime(h.now), v1.ConditionTrue
		n.Status.NodeInfo.BootID, n.Status.VolumesInUse = boot, nil
	})
}

// restarted is a new process, which sees only the present objects.
func (h *history) restarted() *history {
	nodeID := h.Machines().Present("n0").NodeID
	h.Cache = actualstate.New(driver, nil)
	h.SetPersistentVolume(volume("data"))
	h.SetNode(h.node, h.now)
	h.SetVolumeAttachment(h.record, h.now)
	return h.id(nodeID)
}

func (h *history) after(d time.Duration) *history {
	h.now = h.now.Add(d)
	return h
}

func (h *history) whereabouts() actualstate.Whereabouts {
	return h.Whereabouts(h.Attachment(here).Holder(), h.now)
}

func TestWhereAVolumeMayBeMounted(t *testing.T) {
	h := newHistory
	unseen := func(s *actualstate.Saved) { s.NodeUID, s.BootID = "unseen", "next" }
	for want, cases := range map[string]map[string]*history{
		"Same Live mounted": {
			"in use":                      h(),
			"renamed":                     h().id("i-new"),
			"inherited":                   h().inherited("i-n0"),
			"once confirmed":              h().editRecord(unconfirm).saves(func(s *actualstate.Saved) { s.WasAttached = true }),
			"damaged, so maybe confirmed": h().editRecord(unconfirm).editRecord(func(va *storagev1.VolumeAttachment) { va.Annotations[record.KeyRecord] = "{" }),
		},
		"Same Live": {
			"unmounted":                      h().unmounted(),
			"never confirmed":                h().editRecord(unconfirm),
			"unmounted before it returned":   h().unmounted().deleted().registers(bootID),
			"returned a minute ago":          h().deleted().registers(bootID).after(time.Minute),
			"the same, before we started":    h().deleted().registers(bootID).after(30 * time.Second).restarted().after(30 * time.Second),
			"a Node that's dated far ahead":  h().after(time.Hour).registers(bootID).after(-time.Hour).restarted().after(time.Minute),
			"inherited, under no node ID":    h().unmounted().id("").inherited(""),
			"saved under the Node that came": h().unmounted().deleted().registers(bootID).saves(func(s *actualstate.Saved) { s.NodeUID = "n0+" }),
		},
		"Same Live mounted unreported": {
			"returned":                       h().deleted().registers(bootID).after(time.Minute - 1),
			"returned unseen":                h().unmounted().registers(bootID),
			"returned before we started":     h().unmounted().deleted().registers(bootID).after(30 * time.Second).restarted(),
			"returned twice":                 h().deleted().registers(bootID).deleted().registers(bootID),
			"returned twice, long unmounted": h().unmounted().deleted().registers(bootID).after(time.Hour).deleted().registers(bootID),
			"returned with an old date":      h().deleted().after(-time.Hour).registers(bootID).after(time.Minute - 1),
		},
		"Rebooted Live":                     {"rebooted": h().unmounted().editNode(func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" })},
		"Recreated Live":                    {"in a new boot": h().deleted().registers("next"), "unseen": h().registers("next")},
		"Recreated Live mounted unreported": {"inherited from an earlier Node": h().registers("next").inherited("i-n0").restarted()},
		"Gone Vanished mounted": {
			"deleted":                                         h().deleted(),
			"silent, with an end that was not seen":           h().silent().tombstoned(),
			"a namesake deleted too":                          h().deleted().registers("next").id("i-next").silent().deleted(),
			"attached under a later Node that was never seen": h().silent().saves(unseen).deleted(),
			"the same, heard of after the deletion":           h().silent().deleted().saves(unseen),
		},
		"Gone Vanished":             {"unmounted first": h().unmounted().deleted()},
		"Gone Unreachable mounted":  {"silent first": h().silent().deleted()},
		"Other Unreachable mounted": {"silent, and replaced": h().silent().deleted().registers("next").id("i-next")},
		"Other Vanished mounted":    {"unmounted, and replaced": h().unmounted().deleted().registers("next").id("i-next")},
		"Either Vanished mounted": {
			"a boot that cannot vouch": h().saves(func(s *actualstate.Saved) { s.Rebooted = true }).id("i-new"),
			"made since the deletion":  h().silent().deleted().registers(bootID).saves(func(s *actualstate.Saved) { s.NodeUID, s.Rebooted = "n0+", true }).id("i-new"),
		},
		"Either Vanished": {"an attach that never worked": h().editRecord(unconfirm).id("i-new")},
	} {
		for name, c := range cases {
			w := c.whereabouts()
			got := []string{string(w.Relation), string(w.Verdict.State)}
			if w.MayBeMounted {
				got = append(got, "mounted")
			}
			if w.Unreported {
				got = append(got, "unreported")
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s: got %v, want %s", name, got, want)
			}
		}
	}
}

func TestARecordIsCompletedOnlyFromItsOwnMachine(t *testing.T) {
	h := newHistory
	rewritten := func(va *storagev1.VolumeAttachment) { va.Annotations[record.KeyNodeID] = "i-new" }
	for want, cases := range map[[4]string]map[string]*history{
		{"i-n0", "", "n0", "system"}:      {"its own": h(), "inherited": h().inherited("i-n0"), "with no ID": h().inherited(""), "with an ID that's no text": h().inherited("\xff")},
		{"i-n0", "", "n0", ""}:            {"with no driver": h().id(""), "of an earlier Node": h().registers("next")},
		{"i-n0", "", "", ""}:              {"inherited from an earlier Node": h().registers("next").inherited("i-n0")},
		{"i-old", "", "", ""}:             {"inherited from another machine": h().inherited("i-old")},
		{"i-new", "i-n0", "n0", "system"}: {"renamed": h().id("i-new")},
		{"i-new", "", "n0", "system"}:     {"rewritten by external-attacher": h().id("i-new").editRecord(rewritten)},
	} {
		for name, c := range cases {
			if s := c.whereabouts().Saved; [4]string{s.NodeID, s.FormerNodeID, string(s.NodeUID), s.SystemUUID} != want {
				t.Errorf("%s: got %+v, want %v", name, s, want)
			}
		}
	}
}

func TestANodeThatReturnsTwiceMayStillUseWhatTheFirstDid(t *testing.T) {
	h := newHistory
	for c, want := range map[*history]bool{
		h().deleted().registers(bootID).deleted().registers(bootID):             true,
		h().unmounted().registers(bootID).deleted().registers(bootID):           true,
		h().unmounted().deleted().registers(bootID).registers(bootID):           true,
		h().unmounted().deleted().registers(bootID).deleted().registers(bootID): false,
		h().deleted().registers("next").deleted().registers("next"):             false,
	} {
		if c.MayUse(here, c.now) != want {
			t.Errorf("%s: not %t", c.node.UID, want)
		}
	}
}

func TestOnlyTheKubeletsOwnWordsAnnounceAShutdown(t *testing.T) {
	for ready, want := range map[v1.NodeCondition]bool{
		{Type: v1.NodeReady, Status: v1.ConditionFalse, Message: "[node is shutting down]"}: true,
		{Type: v1.NodeReady, Status: v1.ConditionTrue, Message: "node is shutting down"}:    false,
		{Type: v1.NodeReady, Status: v1.ConditionFalse, Message: "PLEG is not healthy"}:     false,
	} {
		h := newHistory().editNode(func(n *v1.Node) { n.Status.Conditions[0] = ready })
		expect(t, h.Node("n0").ShuttingDown == want, ready.String())
	}
}

func TestOnlyAnUnchangedBootUUIDIdentifiesAMachineWithoutItsNodeID(t *testing.T) {
	boots := func(h *history, id string) *history {
		return h.editNode(func(n *v1.Node) { n.Status.NodeInfo.BootID = id })
	}
	for name, c := range map[string]struct {
		*history
		byBoot bool
	}{
		"the same boot":          {newHistory(), true},
		"under a new node ID":    {newHistory().id("i-next"), true},
		"another boot":           {history: boots(newHistory(), "0d6c3b1e-3c58-4d0b-9a55-6f1c0f0e7a10")},
		"a counter":              {history: boots(newHistory(), "7").saves(func(s *actualstate.Saved) { s.BootID = "7" })},
		"saved after a reboot":   {history: newHistory().saves(func(s *actualstate.Saved) { s.Rebooted = true })},
		"a Node that is deleted": {history: newHistory().deleted()},
	} {
		if got := c.KnownByBoot(c.Record(c.record.Name)); got != c.byBoot {
			t.Errorf("%s: KnownByBoot is %t", name, got)
		}
	}
}
