package simulation

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/record"
)

const (
	finalizer   = "external-attacher/disk-fake-example"
	nodeIDKey   = "csi.alpha.kubernetes.io/node-id"
	entryPrefix = "kubernetes.io/csi/" + fake.Driver + "^"
)

func recordName(handle, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+fake.Driver+node)))
}

// route is a volume and a machine.
type route struct{ handle, machine string }

// exposure is a route on which an attach was called, with no detach confirmed since.
type exposure struct {
	node  string
	since time.Time
	// lastAttach and lastDetach number the calls as they begin.
	lastAttach, lastDetach int
	confirmed              bool
	// detachFailed is true once a Detach has, and calling counts the calls in flight.
	detachFailed bool
	calling      int
	// cameToNothing is true if the last Attach failed, and the volume was off the machine when that or a later call returned.
	attachFailed, cameToNothing bool
}

type nodeTruth struct {
	node *v1.Node
	// These four outlast the Node.
	machine, bootID string
	created, booted time.Time
	// renewed is when its Lease last changed, and silenceEnded when it last did after being overdue for the slack.
	renewed, silenceEnded time.Time
	// boots and objects count the boots and Node objects that have had the name.
	boots, objects int
	// liveSince is zero unless the node is Live. lastLive is when it last was.
	liveSince, lastLive time.Time
	// lastNotReady is when it last was Ready=False, as in a shutdown.
	lastNotReady time.Time
}

// checker knows the truth from the fake's own stream of changes and from the calls that it sees.
type checker struct {
	// landsLate has the Attaches that may take effect after their record has gone. Any excuses S1 and S3 from then on.
	landsLate []route
	cloud     *fake.Cloud
	lease     time.Duration
	began     time.Time

	mu          sync.Mutex
	nodes       map[string]*nodeTruth
	records     map[string]*storagev1.VolumeAttachment
	pods        map[string]*v1.Pod
	podSince    map[string]time.Time
	podsEver    map[[2]string]int // by volume and node
	exposed     map[route]*exposure
	dead        map[route]*deadMount
	lastGood    map[[2]string]time.Time // volume and node, to when an attach there was last confirmed
	detachEnded map[route]time.Time
	calls       int
	writes      int
	outageSince time.Time
	stalls      stalls
	// slowUntil is when API requests last were slow.
	slowUntil time.Time
	runs      map[string]run // by pod
	// machineCheck is how long failover may wait for the backend to say whether a machine is off.
	machineCheck time.Duration
	// removing has the pods that failover is deleting right now.
	removing map[string]bool
	// claimedAt numbers the placements in the order in which they came to have a claimed record.
	claimedAt map[placement]int
	misses    map[sight][]misses
	// bound counts a volume's claim and PV.
	bound map[string]int
	// stockWriting is true while a Node is written by someone other than Mooring.
	stockWriting bool
	// mayBeOutage is true if the brake may rightly be on. outageSince says when it must be.
	mayBeOutage bool
	// clockAhead is true once a machine's has been. lastStart is when a process last started, or fell behind on pods.
	clockAhead bool
	lastStart  time.Time
	// changed wakes the model of the stock controller.
	changed  chan struct{}
	history  []string
	breaches []string
}

func newChecker(cluster *fake.Cluster, lease time.Duration) *checker {
	c := &checker{
		cloud: cluster.Cloud(), lease: lease, began: time.Now(),
		nodes: map[string]*nodeTruth{}, records: map[string]*storagev1.VolumeAttachment{},
		pods: map[string]*v1.Pod{}, podSince: map[string]time.Time{}, podsEver: map[[2]string]int{},
		exposed: map[route]*exposure{}, dead: map[route]*deadMount{}, runs: map[string]run{},
		lastGood: map[[2]string]time.Time{}, removing: map[string]bool{}, detachEnded: map[route]time.Time{},
		claimedAt: map[placement]int{}, misses: map[sight][]misses{}, bound: map[string]int{}, changed: make(chan struct{}, 1),
	}
	cluster.API().Observe(c.observe)
	return c
}

func (c *checker) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *checker) log(format string, args ...any) {
	c.history = append(c.history, fmt.Sprintf("%9.3f  ", time.Since(c.began).Seconds())+fmt.Sprintf(format, args...))
}

func (c *checker) breach(format string, args ...any) {
	if len(c.landsLate) > 0 && (strings.HasPrefix(format, "S1") || strings.HasPrefix(format, "S3")) {
		return
	}
	c.log("!!! "+format, args...)
	c.breaches = append(c.breaches, fmt.Sprintf(format, args...))
}

func (c *checker) observe(before, after runtime.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	either := after
	if after == nil {
		either = before
	}
	if _, isLease := either.(*coordinationv1.Lease); !isLease {
		pause.Signal(c.changed)
	}
	switch o := either.(type) {
	case *v1.PersistentVolume, *v1.PersistentVolumeClaim:
		if name := o.(metav1.Object).GetName(); before == nil {
			c.bound[name]++
		} else if after == nil {
			c.bound[name]--
		}
	case *v1.Node:
		was, _ := before.(*v1.Node)
		is, _ := after.(*v1.Node)
		c.observeNode(o.Name, was, is)
	case *coordinationv1.Lease:
		if n := c.nodes[o.Name]; n != nil && after != nil {
			c.judge(n)
			if time.Since(n.renewed) >= silence {
				n.silenceEnded = time.Now()
			}
			n.renewed = time.Now()
			c.judge(n)
		}
	case *storagev1.VolumeAttachment:
		was, _ := before.(*storagev1.VolumeAttachment)
		is, _ := after.(*storagev1.VolumeAttachment)
		c.observeRecord(o, was, is)
	case *v1.Pod:
		c.observePod(o, before == nil, after == nil)
	}
}

func readiness(node *v1.Node) v1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.Status
		}
	}
	return ""
}

// judge brings a node's liveness up to the present.
func (c *checker) judge(n *nodeTruth) {
	now, expiry := time.Now(), n.renewed.Add(c.lease)
	live := n.node != nil && (readiness(n.node) != v1.ConditionUnknown || now.Before(expiry))
	switch {
	case live && n.liveSince.IsZero():
		n.liveSince, n.lastLive = now, now
	case live:
		n.lastLive = now
	case !n.liveSince.IsZero():
		if n.liveSince = (time.Time{}); n.node != nil && expiry.After(n.lastLive) {
			n.lastLive = expiry
		}
	}
}

func (c *checker) observeNode(name string, was, is *v1.Node) {
	n := c.nodes[name]
	if n == nil {
		n = &nodeTruth{}
		c.nodes[name] = n
	}
	c.judge(n)
	if n.node = is; was != nil && readiness(was) == v1.ConditionFalse {
		n.lastNotReady = time.Now()
	}
	if is != nil {
		if n.bootID != is.Status.NodeInfo.BootID {
			n.booted, n.boots = time.Now(), n.boots+1
		}
		if was == nil {
			n.objects++
		}
		n.machine, n.bootID, n.created = machineOf(is), is.Status.NodeInfo.BootID, is.CreationTimestamp.Time
	}
	c.observeMounts(name, is)
	c.judge(n)
	c.countOutage()
	if is == nil {
		c.log("node %s is deleted", name)
		return
	}
	if summary := describeNode(is); was == nil || summary != describeNode(was) {
		c.log("node %s: %s", name, summary)
	}
	c.checkVerdict(n, was, is)
	for _, handle := range volumes {
		if was != nil && !c.stockWriting {
			c.checkEntry(n, handle, was, is)
		}
	}
	if was != nil && slices.ContainsFunc(was.Status.VolumesAttached, isForeign) && !slices.ContainsFunc(is.Status.VolumesAttached, isForeign) {
		c.breach("another driver's entry was dropped from node %s", name)
	}
}

// countOutage leaves out the machines that were stopped on purpose. Whether a mark still holds is left open.
func (c *checker) countOutage() {
	isOutage := func(marksHold bool) bool {
		unknown, total := 0, 0
		for _, n := range c.nodes {
			if n.node == nil || isOutOfService(n.node) || hasTaint(n.node, fake.TaintShutdown) || marksHold && n.node.Annotations["k8s-mooring.github.io/down"] != "" {
				continue
			}
			if total++; readiness(n.node) == v1.ConditionUnknown {
				unknown++
			}
		}
		return unknown > 0 && unknown == total || unknown >= 3 && unknown*100 > total*55
	}
	marked := 0
	for _, n := range c.nodes {
		if n.node != nil && n.node.Annotations["k8s-mooring.github.io/down"] != "" {
			marked++
		}
	}
	c.mayBeOutage = isOutage(true) || isOutage(false) || marked > 1
	if !isOutage(true) || !isOutage(false) || marked > 1 {
		c.outageSince = time.Time{}
	} else if c.outageSince.IsZero() {
		c.outageSince = time.Now()
	}
}

func advertises(node *v1.Node, handle string) bool {
	return slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return string(v.Name) == entryPrefix+handle })
}

// checkEntry judges Mooring's changes to volumesAttached. A mount can begin only if the record says attached too.
func (c *checker) checkEntry(n *nodeTruth, handle string, was, is *v1.Node) {
	horizon := c.horizon(anyone, watched...)
	switch record := c.records[recordName(handle, is.Name)]; {
	case advertises(is, handle) && !advertises(was, handle):
		offered := record != nil && record.Status.Attached && record.DeletionTimestamp == nil
		if offered && !c.confirmedOn(handle, is.Name) && c.lastGood[[2]string{handle, is.Name}].Before(horizon) {
			c.breach("S4: %s is advertised on %s, where no attach is confirmed", handle, is.Name)
		}
	case advertises(was, handle) && !advertises(is, handle):
		mounted := reportsInUse(is, handle) && slices.Contains(c.cloud.Writers(handle), n.machine)
		if mounted && !n.liveSince.IsZero() && n.liveSince.Before(horizon) && !c.mayBeUnreachableEarly(n, horizon.Add(-slack)) {
			c.breach("S2: %s is withdrawn from Live node %s, which has it mounted and would forget that at a restart", handle, is.Name)
		}
	}
}

const foreignEntry = "kubernetes.io/csi/other.example^x"

func isForeign(entry v1.AttachedVolume) bool { return entry.Name == foreignEntry }

func describeNode(node *v1.Node) string {
	var attached []v1.UniqueVolumeName
	for _, entry := range node.Status.VolumesAttached {
		attached = append(attached, entry.Name)
	}
	summary := fmt.Sprintf("ready=%s %s attached=%s inUse=%s annotations=%d taints=%d",
		readiness(node), node.Status.NodeInfo.BootID, attached, node.Status.VolumesInUse, len(node.Annotations), len(node.Spec.Taints))
	return strings.ReplaceAll(summary, entryPrefix, "")
}

func (c *checker) confirmedOn(handle, node string) bool {
	for r, e := range c.exposed {
		if r.handle == handle && e.node == node && e.confirmed {
			return true
		}
	}
	return false
}

func (c *checker) observeRecord(o, was, is *storagev1.VolumeAttachment) {
	handle, node := *o.Spec.Source.PersistentVolumeName, o.Spec.NodeName
	what := "record"
	if o.Name != recordName(handle, node) {
		what = "bridge"
	}
	if delete(c.records, o.Name); is == nil {
		c.log("%s %s@%s is gone", what, handle, node)
	} else {
		c.records[o.Name] = is
		wait, _, _ := strings.Cut(is.Annotations["k8s-mooring.github.io/wait"], ",")
		c.log("%s %s@%s: claimed=%t attached=%t deleting=%t %s %s", what, handle, node,
			len(is.Finalizers) > 0, is.Status.Attached, is.DeletionTimestamp != nil, is.Annotations[nodeIDKey], wait)
	}
	if is != nil && is.Status.Attached && (was == nil || !was.Status.Attached) {
		if e := c.exposed[route{handle, physical(is.Annotations[nodeIDKey])}]; e == nil || !e.confirmed {
			c.breach("S4: the record of %s on %s says attached, which no call has confirmed", handle, node)
		}
	}
	if !c.isClaimed(placement{handle, node}) {
		delete(c.claimedAt, placement{handle, node})
	} else if c.claimedAt[placement{handle, node}] == 0 {
		c.claimedAt[placement{handle, node}] = len(c.history)
	}
	for r, e := range c.exposed {
		if r.handle == handle && e.node == node {
			c.checkRecorded(r, e)
		}
	}
}

func (c *checker) isClaimed(p placement) bool {
	for name, va := range c.records {
		if strings.HasPrefix(name, recordName(p.handle, p.node)) && slices.Contains(va.Finalizers, finalizer) {
			return true
		}
	}
	return false
}

func (c *checker) checkRecorded(r route, e *exposure) {
	for name, va := range c.records {
		// A Detach goes to the former ID too.
		saved, _ := record.ParseSaved(va.Annotations[record.KeyRecord])
		names := physical(va.Annotations[nodeIDKey]) == r.machine || physical(saved.FormerNodeID) == r.machine
		if strings.HasPrefix(name, recordName(r.handle, e.node)) && slices.Contains(va.Finalizers, finalizer) && names {
			return
		}
	}
	// A Detach that can never succeed may be given up, but only if the volume is in truth off the machine for good.
	if e.detachFailed && (e.calling == 0 && e.cameToNothing || !slices.Contains(c.cloud.Disks(r.machine), r.handle)) {
		// An Attach that lands after a later call has returned breaks the backend's contract, which S1 and S3 assume.
		if e.calling > 0 || c.cloud.MayHave(r.handle, r.machine) {
			c.landsLate = append(c.landsLate, r)
		}
		delete(c.exposed, r)
		return
	}
	c.breach("S3: %s may be on %s, and has no record", r.handle, r.machine)
}

func (c *checker) observePod(pod *v1.Pod, created, removed bool) {
	was := c.pods[pod.Name]
	if c.pods[pod.Name] = pod; created || was.Spec.NodeName != pod.Spec.NodeName {
		c.podSince[pod.Name] = time.Now()
		for _, handle := range claimsOf(pod) {
			c.podsEver[[2]string{handle, pod.Spec.NodeName}]++
		}
	}
	byFailover := c.removing[pod.Name]
	delete(c.removing, pod.Name)
	if removed {
		c.log("pod %s is gone", pod.Name)
		if byFailover && pod.Status.Phase != v1.PodFailed {
			c.checkFailoverRemoves(pod)
		}
		delete(c.pods, pod.Name)
		delete(c.runs, pod.Name)
		return
	}
	if was == nil || was.Spec.NodeName != pod.Spec.NodeName || was.Status.Phase != pod.Status.Phase || !was.DeletionTimestamp.Equal(pod.DeletionTimestamp) {
		c.log("pod %s%v on %q: %s deleting=%t", pod.Name, claimsOf(pod), pod.Spec.NodeName, pod.Status.Phase, pod.DeletionTimestamp != nil)
	}
	if c.observeRun(was, pod); byFailover {
		c.checkFailoverDeletes(pod)
	}
}

func isOutOfService(node *v1.Node) bool { return hasTaint(node, v1.TaintNodeOutOfService) }

func hasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

func claimsOf(pod *v1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
	}
	return claims
}

// holdsVolumes is true of a pod that is neither finished nor being deleted.
func holdsVolumes(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && (pod.Status.Phase == v1.PodPending || pod.Status.Phase == v1.PodRunning)
}
