package machine_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/test/objects"
)

const (
	leaseDuration = 40 * time.Second
	overdue       = 10*time.Second + 800*time.Millisecond
	slack         = 2 * time.Second
	shutdown      = "node.cloudprovider.kubernetes.io/shutdown"
)

// cluster has healthy nodes from n0 up. Those that are not silent renew whenever time passes, and n0 only when told.
type cluster struct {
	*machine.Tracker
	now    time.Time
	nodes  map[string]*v1.Node
	silent []string
}

func newCluster(size int) *cluster {
	c := &cluster{Tracker: machine.NewTracker(), now: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), nodes: map[string]*v1.Node{}, silent: []string{"n0"}}
	for i := range size {
		name := fmt.Sprint("n", i)
		c.nodes[name] = objects.Node(name)
		c.edit(name, func(n *v1.Node) {
			n.UID, n.Status.DaemonEndpoints.KubeletEndpoint.Port = types.UID(name), 10250
			n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", i)}}
		})
		c.SetNodeID(name, "i-"+name, "", c.now)
		c.renew(name, 0)
	}
	return c
}

func (c *cluster) edit(name string, change func(*v1.Node)) *cluster {
	change(c.nodes[name])
	c.SetNode(c.nodes[name], c.now)
	return c
}

func (c *cluster) renew(name string, skew time.Duration) *cluster {
	c.SetLease(objects.Lease(name, c.now.Add(skew), leaseDuration), c.now)
	return c
}

func (c *cluster) after(d time.Duration) *cluster {
	for ; d > 0; d -= 5 * time.Second {
		c.now = c.now.Add(min(d, 5*time.Second))
		for name := range c.nodes {
			if !slices.Contains(c.silent, name) {
				c.renew(name, 0)
			}
		}
		c.Advance(c.now)
	}
	return c
}

func (c *cluster) ready(status v1.ConditionStatus, names ...string) *cluster {
	for _, name := range names {
		c.edit(name, func(n *v1.Node) { n.Status.Conditions[0].Status = status })
	}
	return c
}

func (c *cluster) renewing() *cluster {
	c.silent = nil
	return c
}

func (c *cluster) unknown() *cluster { return c.ready(v1.ConditionUnknown, "n0") }

func (c *cluster) taint(key string, names ...string) *cluster {
	for _, name := range names {
		c.edit(name, func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: key}} })
	}
	return c
}

func (c *cluster) mark() *cluster {
	return c.edit("n0", func(n *v1.Node) {
		n.Annotations[record.KeyDown] = record.Format(record.DownMark{
			Version: record.NoteVersion, NodeUID: n.UID, BootID: n.Status.NodeInfo.BootID, Renewal: c.Renewal("n0").Stated,
		})
	})
}

func (c *cluster) deleted(seen bool) *cluster {
	c.DeleteNode("n0", seen, c.now)
	return c
}

func (c *cluster) brake() *cluster { return c.ready(v1.ConditionUnknown, "n1", "n2", "n3") }

// verdict is n0's, in a few words.
func (c *cluster) verdict() string {
	v := c.Judge("n0")
	words := string(v.State) + " " + string(v.Proof)
	if v.Early {
		words += " early"
	}
	if v.Braked {
		words += " braked"
	}
	if (v.Grounds() == "") != (v.State == mooring.Live) || v.GivenUp() != (v.State.Lost() && !v.Braked) {
		words += " inconsistent"
	}
	return strings.Join(strings.Fields(words), " ")
}

func expectVerdicts(t *testing.T, cases map[string]map[string]*cluster) {
	t.Helper()
	for want, clusters := range cases {
		for name, c := range clusters {
			if got := c.verdict(); got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}

func four() *cluster { return newCluster(4) }

func TestEachRowOfTheNodeStateTable(t *testing.T) {
	const outOfService = v1.TaintNodeOutOfService
	expectVerdicts(t, map[string]map[string]*cluster{
		"Live": {
			"ready":                          four(),
			"not ready, and run out":         four().ready(v1.ConditionFalse, "n0").after(time.Hour),
			"unknown, and renewing":          four().after(time.Second).renew("n0", 0).unknown().after(leaseDuration - 1),
			"with a clock that stepped back": four().after(time.Hour).unknown().renew("n0", -24*time.Hour),
			"tainted, and renewing":          four().taint(outOfService, "n0").after(leaseDuration - 1),
			"marked, and renewed since":      four().mark().renew("n0", -time.Hour),
			"marked in an earlier boot":      four().mark().edit("n0", func(n *v1.Node) { n.Status.NodeInfo.BootID = "next" }),
			"a namesake with the old Lease":  four().after(time.Hour).edit("n0", func(n *v1.Node) { n.UID = "next" }).taint(outOfService, "n0"),
		},
		"Suspect": {"unknown, and not watched for long": four().unknown().after(leaseDuration - 1)},
		"Unreachable": {
			"unknown, and run out":         four().unknown().after(leaseDuration),
			"with a clock that runs ahead": four().renew("n0", time.Hour).unknown().after(leaseDuration),
			"the same Lease, seen again":   four().unknown().after(leaseDuration).renew("n0", -leaseDuration),
			"suspended":                    four().unknown().taint(shutdown, "n0").after(leaseDuration),
			"and then deleted":             four().unknown().after(leaseDuration).deleted(true),
		},
		"Unreachable braked": {"with most others": four().unknown().brake().after(leaseDuration)},
		"Vanished": {
			"deleted while ready":    four().deleted(true).after(time.Hour),
			"deleted while renewing": four().unknown().deleted(true).after(time.Hour),
			"deleted unseen":         four().unknown().after(leaseDuration).deleted(false),
			"never seen":             newCluster(0),
			"the last of all":        newCluster(1).deleted(true),
		},
		"Vanished braked": {"with most others silent": four().deleted(true).brake()},
		"Down Taint": {
			"tainted, and run out": four().taint(outOfService, "n0").after(leaseDuration),
			"under the brake":      four().taint(outOfService, "n0").brake().after(leaseDuration),
		},
		"Down MarkDown": {"marked": four().mark(), "and then deleted": four().mark().deleted(true)},
	})
}

func TestWhenTheBrakeIsOn(t *testing.T) {
	silent := func(size, n int) *cluster {
		c := newCluster(size)
		for i := range n {
			c.silent = append(c.silent, fmt.Sprint("n", i))
		}
		return c.after(leaseDuration)
	}
	ended := func() *cluster {
		c := silent(4, 4)
		c.silent = nil
		return c.after(time.Second)
	}
	for want, clusters := range map[bool]map[string]*cluster{
		true: {
			"the only node": silent(1, 1), "both of two": silent(2, 2), "three of five": silent(5, 3), "12 of 20": silent(20, 12),
			"an outage that has just ended": ended().after(leaseDuration - 1),
			"all that were not stopped":     silent(2, 2).taint(shutdown, "n1"),
		},
		false: {
			"no node": newCluster(0), "two of three": silent(3, 2), "three of six": silent(6, 3), "11 of 20": silent(20, 11),
			"a Lease duration after an outage": ended().after(leaseDuration),
			"machines that were stopped":       silent(5, 4).taint(shutdown, "n1").taint(v1.TaintNodeOutOfService, "n2").after(leaseDuration),
			"one of them is marked down":       silent(4, 3).mark().after(leaseDuration),
		},
	} {
		for name, c := range clusters {
			if on, silent, nodes := c.Brake(); on != want {
				t.Errorf("%s: the brake is on: %t, with %d of %d", name, on, silent, nodes)
			}
			if next := c.Next(); !next.IsZero() && !next.After(c.now) {
				t.Errorf("%s: the next change is in the past", name)
			}
		}
	}
}

func TestNextIsWhenAVerdictChanges(t *testing.T) {
	c := newCluster(1)
	began := c.now
	var steps []time.Duration
	for c.unknown().TakeChanged(); !c.Next().IsZero(); {
		c.now = c.Next()
		if c.Advance(c.now); slices.Contains(c.TakeChanged(), "n0") {
			steps = append(steps, c.now.Sub(began))
		}
	}
	if !slices.Equal(steps, []time.Duration{overdue, leaseDuration}) || !c.Judge("n0").Since.Equal(c.now) {
		t.Errorf("changed after %v, to %+v", steps, c.Judge("n0"))
	}
}

func TestARenewalInTimeChangesNothing(t *testing.T) {
	c := four()
	c.TakeChanged()
	if changed := c.after(overdue-1).renew("n0", 0).TakeChanged(); changed != nil {
		t.Errorf("changed %v", changed)
	}
}

func TestANamesakeSaysNothingOfTheEarlierMachine(t *testing.T) {
	c := four().unknown().after(leaseDuration)
	lost := c.now
	c.after(time.Second).deleted(true).edit("n0", func(n *v1.Node) { n.UID, n.Status.Conditions[0].Status = "next", v1.ConditionTrue })
	if v := c.JudgeEarlier("n0", "i-n0", true); v.State != mooring.Unreachable || !v.Since.Equal(lost) || c.verdict() != "Live" || c.Former("n0").NodeUID != "n0" {
		t.Errorf("got %+v", v)
	}
	if v := c.mark().JudgeEarlier("n0", "i-older", false); v.State != mooring.Vanished {
		t.Errorf("got %+v", v)
	}
}

func TestOnlyANameWithNoNodeAndNoIDIsForgotten(t *testing.T) {
	c := four()
	kept := !c.Forget("n0") && !c.deleted(true).Forget("n0")
	c.SetNodeID("n0", "", "", c.now)
	if c.TakeChanged(); !kept || !c.Forget("n0") || !slices.Contains(c.TakeChanged(), "n0") || len(slices.Collect(c.Names())) != 3 {
		t.Errorf("kept %t, and knows %v", kept, slices.Collect(c.Names()))
	}
}

func FuzzADamagedMarkIsNoMark(f *testing.F) {
	for _, seed := range []string{"", "true", "{}", "null", `{"v":1}`, `{"v":2,"nodeUID":"u-7f3a","bootID":"boot-n0"}`, `{"v":1,"nodeUID":"u-7f3a"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, mark string) {
		node := objects.Node("n0")
		node.UID, node.Annotations[record.KeyDown] = "u-7f3a", mark
		// Only text that names this Node and this boot can be a mark. JSON can spell them with escapes.
		if names := strings.Contains(mark, "u-7f3a") && strings.Contains(mark, "boot-n0"); machine.Troubled(node) && !names && !strings.Contains(mark, `\u`) {
			t.Errorf("%q counts as a mark", mark)
		}
	})
}

func TestALeaseLastsAsLongAsItSays(t *testing.T) {
	for stated, lasts := range map[time.Duration]time.Duration{4 * time.Second: 4 * time.Second, time.Hour: time.Hour, 0: leaseDuration} {
		c := four().unknown()
		c.SetLease(objects.Lease("n0", c.now, stated), c.now)
		if before, after := c.after(lasts-1).verdict(), c.after(1).verdict(); before != "Suspect" || after != "Unreachable" {
			t.Errorf("%s: got %s, and then %s", stated, before, after)
		}
	}
}

func TestAMarkHoldsOnlyForItsOwnNodeAndVersion(t *testing.T) {
	for name, c := range map[string]*cluster{
		"copied to a namesake": four().mark().edit("n0", func(n *v1.Node) { n.UID = "next" }),
		"of another version": four().mark().edit("n0", func(n *v1.Node) {
			n.Annotations[record.KeyDown] = strings.Replace(n.Annotations[record.KeyDown], `"v":1`, `"v":9`, 1)
		}),
	} {
		if c.verdict() != "Live" {
			t.Errorf("%s: got %s", name, c.verdict())
		}
	}
}

func TestWaitsCountFromWhenTheMachineWasFirstInDoubt(t *testing.T) {
	mentioned, deleted, unseen := newCluster(0), four(), four().unknown().after(leaseDuration)
	began := mentioned.now
	mentioned.Mention("n0", began)
	mentioned.Mention("n0", began.Add(time.Second))
	if v := mentioned.Judge("n0"); !v.Since.Equal(began) || !v.Displaced.Equal(began) {
		t.Errorf("a name with no Node: got %+v", v)
	}
	for _, c := range []*cluster{deleted.after(time.Second).deleted(true), unseen.after(time.Second).deleted(false)} {
		if v := c.JudgeEarlier("n0", "i-n0", true); !v.Since.Equal(c.now) {
			t.Errorf("a Node that was deleted at %s: got %+v", c.now, v)
		}
	}
}

func TestANodeIDCountsOnlyForTheNodeThatOwnsIt(t *testing.T) {
	for owner, want := range map[types.UID]string{"": "i-next", "n0": "i-next", "an earlier Node": ""} {
		c := four()
		if c.SetNodeID("n0", "i-next", owner, c.now); c.Present("n0").NodeID != want || c.Last("n0").NodeID != cmp.Or(want, "i-n0") {
			t.Errorf("owned by %q: got %+v, and last %+v", owner, c.Present("n0"), c.Last("n0"))
		}
	}
}

func TestTheGroundsTellProbesFromKubernetesWord(t *testing.T) {
	for word, c := range map[string]*cluster{"port": known(probe).unanswered(), "Ready=Unknown": four().unknown().after(leaseDuration)} {
		if got := c.Judge("n0").Grounds(); !strings.Contains(got, word) {
			t.Errorf("got %q, want %q in it", got, word)
		}
	}
}
