package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/objects"
)

const (
	kubeletSwitch = "MOORING_E2E_KUBELET"
	// isolated is the switch's value in the copy of this test that runs inside the namespaces.
	isolated = "isolated"
)

// isolate keeps the kubelet and containerd from touching the machine: they get empty
// state folders, and kernel settings that they can neither change nor complain about.
const isolate = `set -eu
ip link set lo up
for dir in /var/lib /var/log /run; do mount -t tmpfs tmpfs $dir; done
mount --bind -o ro /proc/sys /proc/sys
for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
	cat /proc/sys/$setting > /run/${setting##*/}
	mount --bind /run/${setting##*/} /proc/sys/$setting
done
for dir in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,ro $dir; done
exec "$@"
`

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "example.invalid/pause"
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = "%s/cni"
`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/flex
enableServer: false
healthzPort: 0
nodeStatusUpdateFrequency: 1s
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
featureGates: {KubeletInUserNamespace: true}
`

// nodePlugin writes down each call, with whether the cloud had the volume on the machine at that moment.
type nodePlugin struct {
	spec.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	cloud  *fake.Cloud
	socket string

	mu    sync.Mutex
	calls []string
}

const realMachine = "i-real"

func (p *nodePlugin) note(call string, publishContext map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = slices.Compact(append(p.calls, fmt.Sprint(call, " ", publishContext["device"], " ", p.cloud.AttachedTo("data"))))
}

func (p *nodePlugin) seen() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

func (p *nodePlugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: fake.Driver, Endpoint: p.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*nodePlugin) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (*nodePlugin) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: realMachine}, nil
}

func (*nodePlugin) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	stages := &spec.NodeServiceCapability_RPC{Type: spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &spec.NodeGetCapabilitiesResponse{Capabilities: []*spec.NodeServiceCapability{{Type: &spec.NodeServiceCapability_Rpc{Rpc: stages}}}}, nil
}

func (p *nodePlugin) NodeStageVolume(_ context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	p.note("stage", r.GetPublishContext())
	return &spec.NodeStageVolumeResponse{}, nil
}

func (p *nodePlugin) NodePublishVolume(_ context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	p.note("publish", r.GetPublishContext())
	return &spec.NodePublishVolumeResponse{}, os.MkdirAll(r.GetTargetPath(), 0o700)
}

func (p *nodePlugin) NodeUnpublishVolume(_ context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	p.note("unpublish", nil)
	return &spec.NodeUnpublishVolumeResponse{}, os.RemoveAll(r.GetTargetPath())
}

// NodeUnstageVolume is slow, so that a detach that did not wait for it would show.
func (p *nodePlugin) NodeUnstageVolume(context.Context, *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	time.Sleep(3 * time.Second)
	p.note("unstage", nil)
	return &spec.NodeUnstageVolumeResponse{}, nil
}

func TestARealKubeletMountsAndUnmountsInOrder(t *testing.T) {
	switch os.Getenv(kubeletSwitch) {
	case "":
		t.Skip("needs root, containerd and ip; set " + kubeletSwitch + "=1")
	case isolated:
		withRealKubelet(t)
	default:
		cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc",
			"sh", "-c", isolate, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$", "-mooring="+*mooringBinary)
		cmd.Env = append(os.Environ(), kubeletSwitch+"="+isolated)
		out, err := cmd.CombinedOutput()
		if t.Logf("%s", out); err != nil {
			t.Fatal(err)
		}
	}
}

func withRealKubelet(t *testing.T) {
	l, cloud := lab.Start(t), fake.NewCloud(fake.CloudConfig{})
	cloud.StartMachine(realMachine)
	l.Apply("rbac")
	l.Spawn(*mooringBinary, l.Kubeconfig(lab.Account), l.ServeCSI(cloud), "--mode=standalone")

	plugin := &nodePlugin{cloud: cloud, socket: "/var/lib/kubelet/plugins_registry/test.sock"}
	l.Must(os.MkdirAll("/var/lib/kubelet/plugins_registry", 0o700))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", plugin.socket)
	l.Must(err)
	server := grpc.NewServer()
	spec.RegisterNodeServer(server, plugin)
	registration.RegisterRegistrationServer(server, plugin)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	l.Write("cni/loopback.conf", `{"cniVersion": "0.3.1", "name": "lo", "type": "loopback"}`)
	l.Spawn("containerd", "--config="+l.Write("containerd.toml", fmt.Sprintf(containerdConfig, l.Dir))).AwaitLog("successfully booted")
	l.Spawn(lab.Binary(t, "kubelet"), l.Admin("kubelet"), "--hostname-override=real", "--config="+l.Write("kubelet.yaml", kubeletConfig))
	l.Await(time.Minute, "the kubelet has registered the plugin", func() bool {
		csiNode, err := l.Client.StorageV1().CSINodes().Get(t.Context(), "real", metav1.GetOptions{})
		return err == nil && len(csiNode.Spec.Drivers) == 1
	})

	// The pod never gets its image, but a kubelet mounts before it pulls.
	l.Must(objects.CreateBound(t.Context(), l.Client, "data", objects.Spec(fake.Driver, "data")))
	pod := objects.Pod("db", "real", "data")
	pod.Spec.HostNetwork, pod.Spec.DNSPolicy = true, v1.DNSDefault
	pods := l.Client.CoreV1().Pods(fake.Namespace)
	_, err = pods.Create(t.Context(), pod, metav1.CreateOptions{})
	l.Must(err)
	l.Await(time.Minute, "the volume is published", func() bool { return len(plugin.seen()) >= 2 })

	l.Must(pods.Delete(t.Context(), "db", *metav1.NewDeleteOptions(0)))
	l.Await(2*time.Minute, "the volume is detached", func() bool { return len(cloud.AttachedTo("data")) == 0 })
	want := []string{"stage /dev/data [i-real]", "publish /dev/data [i-real]", "unpublish  [i-real]", "unstage  [i-real]"}
	if got := plugin.seen(); !slices.Equal(got, want) {
		t.Fatalf("by the detach, the node plugin had seen %q, want %q", got, want)
	}
}
