package whole

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"uuid"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
)

// Machine is a kubelet, containerd and a CSI node plugin, in namespaces of their own.
type Machine struct {
	// Name is its Node's. ID is the cloud's name for it.
	Name, ID string

	cluster *Cluster
	index   int
	bootID  string
	// power holds the namespaces, and is nil while the machine is off.
	power   *lab.Process
	kubelet *lab.Process
}

// bootScript takes the machine's name, folder and boot ID. Its logs go to the folder, to outlast a power cut.
const bootScript = lab.ShieldHost + `
hostname %[1]s
mount --bind %[2]s/log /var/log
echo %[3]s > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind %[2]s/machine-id /etc/machine-id
`

// containerdConfig takes the machine's folder. Containers get no cgroups, since the host's are read-only.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + IdleImage + `"
  disable_apparmor = true
  disable_cgroup = true
  restrict_oom_score_adj = true
  cni = {bin_dir = "` + cniPlugins + `", conf_dir = "%[1]s/cni"}
  [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "native"
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
      runtime_type = "io.containerd.runc.v2"
      options = {BinaryName = "%[1]s/runc-without-cgroups"}
`

// openKubelet lets the API server fetch logs. Nothing outside the cluster can reach the port.
const openKubelet = `authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
`

// quickKubelet renews its Lease four times in its duration. It reports a change within a second, and otherwise as seldom as by default.
const quickKubelet = `nodeLeaseDurationSeconds: 4
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 5m
`

func newMachine(c *Cluster, index int, config Config) *Machine {
	name := fmt.Sprint("machine-", index)
	m := &Machine{Name: name, ID: "i-" + name, cluster: c, index: index}
	write := func(file, content string) string { return c.Write(filepath.Join(name, file), content) }
	settings := lab.KubeletConfig + openKubelet
	if config.QuickKubelets {
		settings += quickKubelet
	}
	write("kubelet.yaml", settings)
	write("containerd.toml", fmt.Sprintf(containerdConfig, m.path()))
	write("cni/pods.conf", m.cniConfig())
	write("machine-id", strings.ReplaceAll(uuid.New().String(), "-", "")+"\n")
	// In this mode runc carries on when it cannot write to a cgroup.
	c.Must(os.Chmod(write("runc-without-cgroups", "#!/bin/sh\nexec runc --rootless=true \"$@\"\n"), 0o700))
	c.Must(os.Mkdir(m.path("log"), 0o700))
	return m
}

func (m *Machine) path(elements ...string) string {
	return filepath.Join(m.cluster.Dir, m.Name, filepath.Join(elements...))
}

// PowerOn boots the machine with empty state folders. It does not wait for the Node: see AwaitReady.
func (m *Machine) PowerOn() {
	c := m.cluster
	c.Cloud.StartMachine(m.ID)
	m.wire()
	m.bootID = uuid.New().String()
	boot := lab.Unshare(fmt.Sprintf(bootScript, m.Name, m.path(), m.bootID), "containerd", "--config="+m.path("containerd.toml"))
	m.power = c.SpawnAs(m.Name+"-containerd", "nsenter", append([]string{"--net=/run/netns/" + m.Name, "unshare", "--uts"}, boot...)...)
	m.power.AwaitLog("successfully booted")
	c.Run("nsenter", m.inside("ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", built(imagesFile))...)
	c.SpawnAs(m.Name+"-nodeplugin", "nsenter", m.inside(built("nodeplugin"), "-driver="+fake.Driver, "-node-id="+m.ID, "-devices="+m.path("devices"))...)
	m.StartKubelet()
}

// inside returns the arguments of nsenter that run a command on the machine.
func (m *Machine) inside(command ...string) []string {
	pid := m.power.Pid
	return append([]string{fmt.Sprint("--target=", pid), "--mount", "--net", "--uts", fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", pid)}, command...)
}

// CutPower ends everything on the machine at once. No peer sees a connection close.
func (m *Machine) CutPower() {
	c := m.cluster
	m.Partition()
	m.power.Crash()
	m.power = nil
	c.Await(Patience, m.Name+" is off", func() bool { return c.ip("netns", "pids", m.Name) == "" })
	m.unwire()
	c.Cloud.StopMachine(m.ID)
}

// DeleteNode deletes the machine's Node, as a cloud's controller or an autoscaler would.
func (m *Machine) DeleteNode() {
	c := m.cluster
	c.Must(c.Client.CoreV1().Nodes().Delete(c.T.Context(), m.Name, metav1.DeleteOptions{}))
}

// StartKubelet undoes StopKubelet.
func (m *Machine) StartKubelet() {
	c := m.cluster
	m.kubelet = c.SpawnAs(m.Name+"-kubelet", "nsenter", m.inside("sh", "-c", `echo $$ > /run/kubelet.pid; exec "$@"`, "sh",
		lab.Binary(c.T, "kubelet"), c.Kubeconfig("system:node:"+m.Name, "system:nodes"), "--config="+m.path("kubelet.yaml"), "--node-ip="+m.Address())...)
}

// StopKubelet leaves the containers running.
func (m *Machine) StopKubelet() {
	m.kubelet.AwaitLog("Started kubelet")
	m.cluster.Run("nsenter", m.inside("sh", "-c", "kill $(cat /run/kubelet.pid)")...)
	m.kubelet.ExitCode()
}

// AwaitReady waits until the present boot's kubelet is in touch, and its Node can take a pod with a volume.
func (m *Machine) AwaitReady() {
	c, ctx, asked := m.cluster, m.cluster.T.Context(), time.Now()
	c.T.Helper()
	c.Await(Patience, m.Name+" renews its Lease", func() bool {
		lease, err := c.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, m.Name, metav1.GetOptions{})
		return err == nil && lease.Spec.RenewTime != nil && lease.Spec.RenewTime.After(asked)
	})
	m.awaitUsable()
}

func (m *Machine) awaitUsable() {
	c, ctx := m.cluster, m.cluster.T.Context()
	c.T.Helper()
	c.Await(Patience, m.Name+" is ready and has no taint", func() bool {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, m.Name, metav1.GetOptions{})
		return err == nil && node.Status.NodeInfo.BootID == m.bootID && len(node.Spec.Taints) == 0 &&
			slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue })
	})
	c.Await(Patience, m.Name+" has the driver", func() bool {
		csiNode, err := c.Client.StorageV1().CSINodes().Get(ctx, m.Name, metav1.GetOptions{})
		return err == nil && len(csiNode.Spec.Drivers) == 1
	})
}
