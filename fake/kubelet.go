package fake

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/test/objects"
)

// kubelet is the software on one machine. The Cluster's lock guards it.
type kubelet struct {
	*Cluster
	// machine is the Cloud's name for it, and nodeID the node plugin's, which may change.
	name, machine, nodeID string
	bootID, systemUUID    string
	boots                 int
	nodeUID               types.UID
	ip, zone              string
	clockOffset           time.Duration
	// partitioned and probesLost are the two directions of its network. probes counts the dials.
	partitioned, probesLost bool
	probes                  int
	// stopped is the kubelet's process, and parked a machine that the cloud calls shut down.
	// destroyed is true once a new machine has taken its ID.
	stopped, parked, destroyed bool
	// mustRegister makes it create its Node, if that is missing, when it next reaches the API.
	mustRegister bool
	// notReady is the message of a Ready=False condition.
	notReady      string
	unmountsStuck bool
	statusLost    bool
	lease         *coordinationv1.Lease
	renewed       time.Time
	reported      time.Time
	// heard is when the node controller last saw a sign of life, and latest the highest renewTime that it has seen.
	heard, latest time.Time
	// mounts is false for one that the kubelet has not known for an attached volume since it restarted.
	mounts map[v1.UniqueVolumeName]bool
	// reconstructAt, if not zero, is when it will decide that.
	reconstructAt time.Time
	podsByUID     map[types.UID]*podState
	mountFailures int
}

func (k *kubelet) boot() {
	k.Cloud().StartMachine(k.machine)
	if k.boots++; k.config.CounterBootIDs {
		k.bootID = strconv.Itoa(k.boots)
	} else {
		k.bootID = fmt.Sprintf("b0070000-0000-4000-8000-%012d", k.nextSerial())
	}
	k.stopped, k.parked = false, false
	k.mounts, k.podsByUID = map[v1.UniqueVolumeName]bool{}, map[types.UID]*podState{}
	k.mustRegister, k.notReady, k.unmountsStuck, k.statusLost = true, "", false, false
}

func (k *kubelet) online() bool { return !k.partitioned && !k.stopped && k.Cloud().isAwake(k.machine) }

// resume is what a kubelet does as soon as it can reach the API.
func (k *kubelet) resume() error {
	if !k.online() {
		return nil
	}
	if k.mustRegister {
		if err := k.register(); err != nil {
			return fmt.Errorf("register node %s: %w", k.name, err)
		}
		k.mustRegister = false
	}
	k.stir(k.name)
	node, err := k.CoreV1().Nodes().Get(k.ctx, k.name, metav1.GetOptions{})
	if err == nil && node.UID == k.nodeUID {
		return k.renewLease()
	}
	return nil
}

func (k *kubelet) register() error {
	node := objects.Node(k.name)
	node.Spec.ProviderID, node.Status.Conditions = "fake://"+k.machine, nil
	if k.zone != "" {
		node.Labels = map[string]string{v1.LabelTopologyZone: k.zone}
	}
	k.fillStatus(node, k.mountedNames())
	if len(k.mounts) > 0 {
		k.reconstructAt = time.Now().Add(firstLook)
		k.setAlarm(k.name, k.reconstructAt)
	}
	client := k.CoreV1().Nodes()
	stored, err := client.Create(k.ctx, node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = retry.RetryOnConflict(atOnce, func() (err error) {
			if stored, err = client.Get(k.ctx, k.name, metav1.GetOptions{}); err == nil {
				k.reconstruct(stored)
				k.fillStatus(stored, stored.Status.VolumesInUse) // as a real one does, until it has looked at its pods
				stored, err = client.UpdateStatus(k.ctx, stored, metav1.UpdateOptions{})
			}
			return err
		})
	}
	if err != nil || stored.UID == k.nodeUID {
		return err
	}
	k.nodeUID, k.lease, k.heard, k.latest = stored.UID, nil, time.Now(), time.Time{}
	k.deleteNodeDependents(k.name)
	csiNode := objects.CSINode(k.name, k.config.Driver, k.nodeID)
	csiNode.OwnerReferences = k.owner()
	_, err = k.StorageV1().CSINodes().Create(k.ctx, csiNode, metav1.CreateOptions{})
	return err
}

func (k *kubelet) owner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: k.name, UID: k.nodeUID}}
}

// ownNode is nil while the kubelet has no Node. Like a real one, it registers only when it starts.
func (k *kubelet) ownNode() *v1.Node {
	if node := k.view.node(k.name); node != nil && node.UID == k.nodeUID {
		return node
	}
	return nil
}

func (k *kubelet) heartbeat() {
	if !k.online() || k.ownNode() == nil {
		k.Cloud().setSilent(k.machine, true)
	} else if time.Since(k.renewed) > k.config.LeaseDuration/8 { // the next beat would be too late
		_ = k.renewLease() // the next beat tries again
	}
}

func (k *kubelet) renewLease() (err error) {
	leases := k.CoordinationV1().Leases(v1.NamespaceNodeLease)
	now, lease := time.Now(), k.lease
	renewed := objects.Lease(k.name, k.now(), k.config.LeaseDuration)
	if lease == nil {
		lease, err = leases.Get(k.ctx, k.name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		renewed.OwnerReferences = k.owner()
		lease, err = leases.Create(k.ctx, renewed, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = renewed.Spec
		lease, err = leases.Update(k.ctx, lease, metav1.UpdateOptions{})
	}
	if k.lease = nil; err == nil {
		if k.lease, k.renewed = lease, now; k.now().After(k.latest) {
			k.heard, k.latest = now, k.now()
		}
		k.Cloud().setSilent(k.machine, false)
	}
	return err
}

func (k *kubelet) readyCondition() v1.NodeCondition {
	if k.notReady != "" {
		return v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady", Message: k.notReady}
	}
	return v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady"}
}

func setReady(node *v1.Node, ready v1.NodeCondition, now metav1.Time) {
	old := nodes.Ready(node)
	if ready.LastTransitionTime = old.LastTransitionTime; old.Status != ready.Status {
		ready.LastTransitionTime = now
	}
	node.Status.Conditions = append(slices.DeleteFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady }), ready)
}

func (k *kubelet) fillStatus(node *v1.Node, inUse []v1.UniqueVolumeName) {
	ready := k.readyCondition()
	ready.LastHeartbeatTime = k.stamp()
	setReady(node, ready, k.stamp())
	node.Status.NodeInfo.BootID, node.Status.NodeInfo.SystemUUID, node.Status.VolumesInUse = k.bootID, k.systemUUID, inUse
	if k.ip != "" {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: k.ip}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = kubeletPort
	}
}

func (k *kubelet) report(node *v1.Node, inUse []v1.UniqueVolumeName) {
	said, ready := nodes.Ready(node), k.readyCondition()
	sameHealth := said.Status == ready.Status && said.Message == ready.Message && node.Status.NodeInfo.BootID == k.bootID
	if k.statusLost || sameHealth && slices.Equal(node.Status.VolumesInUse, inUse) {
		return
	}
	if next := k.reported.Add(k.config.StatusInterval); sameHealth && time.Now().Before(next) {
		k.setAlarm(k.name, next)
		return
	}
	node = clone(node)
	k.fillStatus(node, inUse)
	if _, err := k.CoreV1().Nodes().UpdateStatus(k.ctx, node, metav1.UpdateOptions{}); err == nil {
		k.reported, k.heard = time.Now(), time.Now()
	} else {
		k.retrySoon()
	}
}

func (k *kubelet) retrySoon() { k.setAlarm(k.name, time.Now().Add(mountRetry)) }
