package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/status"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

// operator types commands at a fake cluster.
type operator struct {
	*harness.H
	program
	// writes are the commands' own.
	writes []fake.Request
	// answer is typed at a question.
	answer string
}

func operate(t *testing.T, config fake.Config, test func(*operator)) {
	harness.Bubble(t, config, func(h *harness.H) {
		o := &operator{H: h}
		o.cluster = h.API().Connect(fake.Link{Intercept: func(r fake.Request, serve func() error) error {
			if r.IsWrite() {
				o.writes = append(o.writes, r)
			}
			return serve()
		}})
		test(o)
	})
}

// expect returns the standard output. The parts may be in either.
func (o *operator) expect(line string, exitCode int, parts ...string) string {
	o.T.Helper()
	stdout, stderr, code := o.call(o.T, line, o.answer)
	o.T.Logf("$ mooring %s\n%s%s", line, stdout, stderr)
	o.Expect(code == exitCode, "exit code %d, got %d", exitCode, code)
	for _, part := range parts {
		o.Expect(strings.Contains(strings.Join(strings.Fields(stdout+stderr), " "), part), "%q", part)
	}
	return stdout
}

// database runs a StatefulSet's pod on n0, under a Controller that cannot see machines.
func (o *operator) database() (pod string) {
	o.StartWith(harness.Bare(o.Backend()), reconciler.Config{})
	o.AddWorkload(fake.StatefulSet, "db", "n0", "data")
	o.AwaitRuns(o.PodOf("db"), "n0")
	return o.PodOf("db")
}

func (o *operator) awaitDatabaseElsewhere() {
	o.T.Helper()
	o.Await("the pod runs elsewhere", func() bool { return !slices.Contains([]string{"", "n0"}, o.RunsOn(o.PodOf("db"))) })
}

func TestALostNodeIsShownExplainedAndFreed(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		pod := o.database()
		o.expect("status", 0, "disk.fake.example no Lease 1 0 0 0", "Every node is Live. The outage brake is off. No volume waits.")
		o.PowerOff("n0")
		o.AwaitUnknown("n0")
		o.expect("explain pod "+pod, 0, "node n0 is Unreachable", "nothing will happen by itself", "mooring mark-down n0", "a detach does not fence")

		time.Sleep(10 * time.Minute)
		o.expect("status", 0, "n0 Unreachable 10m 1 1 mooring explain node/n0", "CannotFence 1 4m30s", "data n0 once the machine is off: mooring mark-down n0")
		o.expect("status -o yaml", 0, "reason: CannotFence")
		o.expect("mark-down n0 --dry-run", 0, "pod default/"+pod+" will be deleted", "volume data will be detached by force")
		o.expect("mark-down n0", 1, "powered off? [y/N]", "nothing was changed")
		o.Expect(len(o.writes) == 0, "no writes, got %v", o.writes)

		o.answer = "Yes\n"
		o.expect("mark-down node/n0", 0, "volume data is free", "is deleted")
		o.awaitDatabaseElsewhere()
		o.expect("status", 0, "n0 Down", "DEAD MOUNTS ON", "No volume waits.")
		o.expect("check --rollback --driver "+fake.Driver, 1, "FAIL dead-mounts", "node/n0 has data", "FAIL taints")
		o.Reboot("n0")
		time.Sleep(6 * time.Minute)
		o.expect("check --rollback --driver "+fake.Driver, 0, "0 failures", "- pv/data")
	})
}

func TestATerminatingPodIsExplainedAfterItsVolumeHasGone(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		pod := o.database()
		o.PowerOff("n0")
		o.AwaitClean("data")
		for _, subject := range []string{"pod/" + pod, "pvc/data", "node/n0"} {
			o.expect("explain "+subject, 0, "node n0 is Unreachable", "stays Terminating", "nothing will happen by itself", "mooring mark-down n0")
		}
		o.expect("mark-down n0 --yes -o json", 0, `"freed": true`)
		o.awaitDatabaseElsewhere()
	})
}

func TestTheLeadersEarlyVerdictIsShown(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.Start(reconciler.Config{})
		o.Running()
		time.Sleep(time.Minute)
		o.PowerOff("n0")
		time.Sleep(20 * time.Second)
		o.expect("explain pod/old", 0, "default/old; the machine is Down", "node n0 is Down", "Kubernetes has yet to notice")
		o.expect("status", 0, "n0 Down (early)")
	})
}

func TestExplainFindsAPodThatWaitsWithNoRecord(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		o.Start(reconciler.Config{})
		o.Running()
		o.AddPod("rival", "n1", "data")
		time.Sleep(10 * time.Second)
		for _, subject := range []string{"pod/old", "pod/rival", "pvc/data"} {
			o.expect("explain "+subject, 0, "node n0: attached, for pod default/old", "node n1: not attached, for pod default/rival, waiting (StillWanted)")
		}
		o.expect("status", 0, "StillWanted 1", "mooring explain pv/data")
	})
}

func TestTheBrakeIsCounted(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		pod := o.database()
		o.Lose("n0", "n1", "n2")
		o.expect("status", 0, "The outage brake is ON: 3 of 5 nodes are silent.")
		o.expect("explain po/"+pod, 0, "the outage brake is on", "look at the control plane")
	})
}

func TestExplainSaysWhoAnsweredForTheFence(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		o.database()
		o.expect("explain pv data", 0, "a detach fences, by the backend's answer")
		class := &storagev1.StorageClass{Name: "nfs", Annotations: map[string]string{mooring.AnnotationDetachFences: "false"}}
		_, err := o.StorageV1().StorageClasses().Create(o.Ctx(), class, metav1.CreateOptions{})
		o.Must(err)
		o.EditPV("data", func(pv *v1.PersistentVolume) { pv.Spec.StorageClassName = "nfs" })
		o.expect("explain pv data", 0, "a detach does not fence, by the annotation", "on StorageClass/nfs")
	})
}

func TestMarkDownRefusesANodeThatRuns(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.database()
		o.expect("mark-down n0 --yes", 1, "its Lease is being renewed")

		// So does one whose clock is far behind.
		leases := o.CoordinationV1().Leases(v1.NamespaceNodeLease)
		harness.Edit(o.H, func() *coordinationv1.Lease {
			lease, err := leases.Get(o.Ctx(), "n0", metav1.GetOptions{})
			o.Must(err)
			return lease
		}, func(l *coordinationv1.Lease) { l.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-time.Hour))) }, leases.Update)
		o.expect("mark-down n0 --yes", 1, "its Lease is being renewed")
		o.expect("mark-down n9 --yes", 2, "there is no node n9")
		o.Expect(len(o.writes) == 0, "no writes, got %v", o.writes)
	})
}

func TestMarkDownNeedNotWaitForKubernetes(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.database()
		o.PowerOff("n0")
		began := time.Now()
		o.expect("mark-down n0 --yes", 0, "it will be cordoned", "volume data is free", "kubectl uncordon n0")
		o.Expect(time.Since(began) < 25*time.Second, "it to be quick, took %s", time.Since(began))
		o.awaitDatabaseElsewhere()
	})
}

func TestMarkDownWorksOnANodeThatIsGone(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.database()
		o.PowerOff("n0")
		o.DeleteNode("n0")
		o.AwaitReason("data", "n0", reconciler.ReasonCannotFence)
		o.expect("status", 0, "n0 Vanished", "mooring mark-down n0")
		o.expect("mark-down n0 --yes", 0, "volume data is free")
		o.awaitDatabaseElsewhere()
	})
}

func TestMarkDownLeavesAPodWithNoControllerUnlessForced(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.StartWith(harness.Bare(o.Backend()), reconciler.Config{})
		o.Running()
		o.PowerOff("n0")
		o.AwaitUnknown("n0")
		o.expect("mark-down n0 --yes", 0, "--force deletes it", "volume data stays: pod default/old stays")
		o.Expect(o.Pod("old").DeletionTimestamp == nil, "the pod to stay")

		remove := o.Cloud().Inject(fake.Fault{Op: fake.OpDetach, Err: errors.New("stuck \x1b[2J")})
		o.expect("mark-down n0 --yes --force --timeout=1m", 1, `DetachFailed: stuck \x1b[2J`, "--timeout of 1m0s has passed", "volume data")
		o.Expect(o.Pod("old") != nil, "the pod to outlast its volume")
		remove()
		o.expect("mark-down n0 --yes", 0, "volume data is free", "pod default/old is deleted")
	})
}

func TestStatusWatchPrintsEachChangeOnce(t *testing.T) {
	operate(t, harness.NonFencing(), func(o *operator) {
		o.database()
		time.AfterFunc(time.Minute, func() { o.PowerOff("n0") })
		ctx, cancel := context.WithTimeout(o.Ctx(), 4*time.Minute)
		defer cancel()
		var out strings.Builder
		o.Out, o.ErrOut = &out, &out
		o.Expect(o.run(ctx, []string{"status", "-w", "-o", "json"}) == 0, "success, got %s", &out)
		var reports []status.Report
		for decoder := json.NewDecoder(strings.NewReader(out.String())); decoder.More(); {
			reports = append(reports, status.Report{})
			o.Must(decoder.Decode(&reports[len(reports)-1]))
		}
		o.Expect(len(reports) <= 4 && len(reports[0].Nodes) == 0 && reports[len(reports)-1].Nodes[0].State == mooring.Unreachable, "a few changes, got %s", &out)
	})
}

func TestDrainTakesSeveralNodesAndADryRun(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		pod := o.database()
		o.AddPod("bare", "n1")
		o.expect("drain n0 n1 --dry-run", 1, "pod default/"+pod+" would be evicted", "pod default/bare has no controller", "1 pod would block")
		o.expect("drain n1 --dry-run=server --force -o yaml", 0, "fate: Evicted")
		o.expect("drain n0 n9", 2, "there is no node n9")
		o.expect("drain -l pool=none", 2, "no node matches")
		o.Expect(len(o.writes) == 0, "no writes, got %v", o.writes)

		for _, name := range []string{"n0", "n1"} {
			harness.Edit(o.H, func() *v1.Node { return o.Node(name) }, func(n *v1.Node) { n.Labels = map[string]string{"pool": "old"} }, o.CoreV1().Nodes().Update)
		}
		stdout := o.expect("drain -l pool=old --force -o json", 0, "node/n0: drained", "node/n1: drained")
		var report drainReport
		o.Must(json.Unmarshal([]byte(stdout), &report))
		o.Expect(len(report.Nodes) == 2 && o.writes[0].Name == "n0" && o.writes[1].Name == "n1", "both to be cordoned first, got %v", o.writes)
	})
}

func TestNamesAreCompleted(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		o.expect("__complete mark-down n", 0, "n0 n1")
		o.expect("__complete explain pvc/d", 0, "pvc/data")
		o.expect("__complete explain pv d", 0, "data")
	})
}
