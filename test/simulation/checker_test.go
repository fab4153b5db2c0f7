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
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/k8s-mooring/mooring/fake"
)

const (
	finalizer   = "external-attacher/disk-fake-example"
	nodeIDKey   = "csi.alpha.kubernetes.io/node-id"
	entryPrefix = "kubernetes.io/csi/" + fake.Driver + "^"
	// stockMark is the device path by which the other writer's volumesAttached entries are told apart.
	stockMark = "stock"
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
}

type nodeTruth struct {
	node *v1.Node
	// These four outlast the Node.
	machine, bootID string
	created, booted time.Time
	renewed         time.Time
	// liveSince is zero unless the node is Live. lastLive is when it last was.
	liveSince, lastLive time.Time
}

// checker knows the truth from the fake's own stream of changes and from the calls that it sees.
type checker struct {
	cloud *fake.Cloud
	lease time.Duration
	began time.Time

	mu          sync.Mutex
	nodes       map[string]*nodeTruth
	records     map[string]*storagev1.VolumeAttachment
	pods        map[string]*v1.Pod
	podSince    map[string]time.Time
	podsEver    map[[2]string]int // by volume and node
	exposed     map[route]*exposure
	dead        map[route]*deadMount
	lastGood    map[[2]string]time.Time // volume and node, to when an attach there was last confirmed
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
	history  []string
	breaches []string
}

func newChecker(cluster *fake.Cluster, lease time.Duration) *checker {
	c := &checker{
		cloud: cluster.Cloud(), lease: lease, began: time.Now(),
		nodes: map[string]*nodeTruth{}, records: map[string]*storagev1.VolumeAttachment{},
		pods: map[string]*v1.Pod{}, podSince: map[string]time.Time{}, podsEver: map[[2]string]int{},
		exposed: map[route]*exposure{}, dead: map[route]*deadMount{}, runs: map[string]run{},
		lastGood: map[[2]string]time.Time{}, removing: map[string]bool{},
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
	switch o := either.(type) {
	case *v1.Node:
		was, _ := before.(*v1.Node)
		is, _ := after.(*v1.Node)
		c.observeNode(o.Name, was, is)
	case *coordinationv1.Lease:
		if n := c.nodes[o.Name]; n != nil && after != nil {
			c.judge(n)
			n.renewed = o.Spec.RenewTime.Time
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
	n.node = is
	if is != nil {
		if n.bootID != is.Status.NodeInfo.BootID {
			n.booted = time.Now()
		}
		n.machine, n.bootID, n.created = machineOf(is), is.Status.NodeInfo.BootID, is.CreationTimestamp.Time
	}
	c.observeMounts(name, is)
	c.judge(n)
	unknown, total := 0, 0
	for _, other := range c.nodes {
		if other.node != nil {
			if total++; readiness(other.node) == v1.ConditionUnknown {
				unknown++
			}
		}
	}
	if outage := unknown >= 3 && unknown*100 > total*55; !outage {
		c.outageSince = time.Time{}
	} else if c.outageSince.IsZero() {
		c.outageSince = time.Now()
	}
	if is == nil {
		c.log("node %s is deleted", name)
		return
	}
	if summary := describeNode(is); was == nil || summary != describeNode(was) {
		c.log("node %s: %s", name, summary)
	}
	for _, entry := range is.Status.VolumesAttached {
		handle, ours := strings.CutPrefix(string(entry.Name), entryPrefix)
		if ours && entry.DevicePath != stockMark && (was == nil || !slices.Contains(was.Status.VolumesAttached, entry)) &&
			!c.confirmedOn(handle, name) && c.lastGood[[2]string{handle, name}].Before(c.horizon(anyone, watched...)) {
			c.breach("S4: %s is advertised on %s, where no attach is confirmed", handle, name)
		}
	}
	if was != nil && slices.ContainsFunc(was.Status.VolumesAttached, isForeign) && !slices.ContainsFunc(is.Status.VolumesAttached, isForeign) {
		c.breach("another driver's entry was dropped from node %s", name)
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
		if e := c.exposed[route{handle, is.Annotations[nodeIDKey]}]; e == nil || !e.confirmed {
			c.breach("S4: the record of %s on %s says attached, which no call has confirmed", handle, node)
		}
	}
	for r, e := range c.exposed {
		if r.handle == handle && e.node == node {
			c.checkRecorded(r, e)
		}
	}
}

func (c *checker) checkRecorded(r route, e *exposure) {
	for name, va := range c.records {
		if strings.HasPrefix(name, recordName(r.handle, e.node)) && slices.Contains(va.Finalizers, finalizer) && va.Annotations[nodeIDKey] == r.machine {
			return
		}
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

func isOutOfService(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeOutOfService })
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
