package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/e2e/lab/nodeplugin"
	"github.com/k8s-mooring/mooring/test/objects"
)

const (
	realNodeName    = "real"
	realMachine     = "i-real"
	kubeletPatience = 2 * time.Minute
)

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "example.invalid/pause"
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "%s/cni"
`

// realNode is a real kubelet, with a control plane that has no controllers.
type realNode struct {
	*lab.Lab
	cloud   *fake.Cloud
	plugin  *nodePlugin
	kubelet *lab.Process
}

// onRealNode runs body in a copy of this program, which has namespaces of its own.
func onRealNode(t testing.TB, body func(*realNode)) {
	lab.NeedKubelets(t)
	if os.Getenv(lab.KubeletSwitch) == lab.Isolated {
		body(startRealNode(t))
		return
	}
	self := []string{os.Args[0], "-test.v", "-mooring=" + *mooringBinary}
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
		self = append(self, "-test.run=^"+t.Name()+"$")
	} else {
		self = append(self, "-test.run=^$", "-test.bench=^"+t.Name()+"$", "-test.benchtime=1x")
	}
	cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"--net"}, lab.Unshare(lab.ShieldHost, self...)...)...)
	cmd.Env = append(os.Environ(), lab.KubeletSwitch+"="+lab.Isolated)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
}

func startRealNode(t testing.TB) *realNode {
	cloud := fake.NewCloud(fake.CloudConfig{})
	cloud.StartMachine(realMachine)
	n := &realNode{Lab: lab.Start(t), cloud: cloud, plugin: newNodePlugin(cloud)}
	served := make(chan error, 1)
	go func() { served <- nodeplugin.Serve(t.Context(), n.plugin) }()
	t.Cleanup(func() { n.Must(<-served) })

	n.Write("cni/loopback.conf", `{"cniVersion": "0.3.1", "name": "lo", "type": "loopback"}`)
	n.Spawn("containerd", "--config="+n.Write("containerd.toml", fmt.Sprintf(containerdConfig, n.Dir))).AwaitLog("successfully booted")
	n.startKubelet()
	n.Await(kubeletPatience, "the kubelet has registered the plugin", func() bool {
		csiNode, err := n.Client.StorageV1().CSINodes().Get(t.Context(), realNodeName, metav1.GetOptions{})
		return err == nil && len(csiNode.Spec.Drivers) == 1
	})
	return n
}

// startKubelet has it report every second, even with no change, so that a test can count its reports.
func (n *realNode) startKubelet() {
	config := n.Write("kubelet.yaml", lab.KubeletConfig+"enableServer: false\nnodeStatusUpdateFrequency: 1s\nnodeStatusReportFrequency: 1s\n")
	n.kubelet = n.Spawn(lab.Binary(n.T, "kubelet"), n.Admin("kubelet"), "--hostname-override="+realNodeName, "--config="+config, "--v=2")
}

// awaitReconstruction returns once a restarted kubelet has compared the mounts that it found with volumesAttached.
func (n *realNode) awaitReconstruction() {
	n.kubelet.AwaitLog("DevicePaths of reconstructed volumes updated")
}

// awaitReports returns once the kubelet has sent a status that it gathered after this call.
func (n *realNode) awaitReports() {
	var beats []time.Time
	n.Await(kubeletPatience, "the kubelet reports", func() bool {
		for _, condition := range n.status().Conditions {
			if condition.Type == v1.NodeReady {
				beats = slices.CompactFunc(append(beats, condition.LastHeartbeatTime.Time), time.Time.Equal)
			}
		}
		// The first was there already, and the second may have been on its way.
		return len(beats) >= 3
	})
}

func (n *realNode) status() v1.NodeStatus {
	node, err := n.Client.CoreV1().Nodes().Get(n.T.Context(), realNodeName, metav1.GetOptions{})
	n.Must(err)
	return node.Status
}

func (n *realNode) reportsInUse(volume string) bool {
	return slices.Contains(n.status().VolumesInUse, mooring.UniqueName(fake.Driver, volume))
}

// createPod makes a volume and a pod of one name. The pod never gets its image, but a kubelet mounts before it pulls.
func (n *realNode) createPod(name string) {
	n.Must(objects.CreateBound(n.T.Context(), n.Client, name, objects.Spec(fake.Driver, name)))
	pod := objects.Pod(name, realNodeName, name)
	pod.Spec.HostNetwork, pod.Spec.DNSPolicy = true, v1.DNSDefault
	_, err := n.Client.CoreV1().Pods(fake.Namespace).Create(n.T.Context(), pod, metav1.CreateOptions{})
	n.Must(err)
}

func (n *realNode) awaitPublished(volume string) {
	n.Await(kubeletPatience, volume+" is published", func() bool { return len(n.plugin.seen(volume)) >= 2 })
}

func (n *realNode) awaitHanging(verb nodeVerb, volume string) {
	n.Await(kubeletPatience, fmt.Sprint("the kubelet tries to ", verb, " ", volume), func() bool { return n.plugin.hangsIn(verb, volume) })
}

func (n *realNode) deletePod(name string) {
	n.Must(n.Client.CoreV1().Pods(fake.Namespace).Delete(n.T.Context(), name, *metav1.NewDeleteOptions(0)))
}

func (n *realNode) deleteNode() {
	n.Must(n.Client.CoreV1().Nodes().Delete(n.T.Context(), realNodeName, metav1.DeleteOptions{}))
}
