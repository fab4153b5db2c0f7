package lab

import (
	"os"
	"testing"
)

// KubeletSwitch is the environment variable that turns on the tests with real kubelets.
const KubeletSwitch = "MOORING_E2E_KUBELET"

// Isolated is the switch's value in the copy of a test program that runs inside namespaces of its own.
const Isolated = "isolated"

// NeedKubelets skips the test unless the switch is on.
func NeedKubelets(t testing.TB) {
	t.Helper()
	if os.Getenv(KubeletSwitch) == "" {
		t.Skip("needs root, containerd and ip; set " + KubeletSwitch + "=1")
	}
}

// Unshare returns the arguments of unshare that run a command after a shell script, in new mount and
// PID namespaces. Killing unshare ends all that is inside. The shell stays, to reap orphans.
func Unshare(script string, command ...string) []string {
	return append([]string{"--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-euc", script + "\n\"$@\"\nexit", "sh"}, command...)
}

// ShieldHost is a script that keeps a kubelet and containerd from touching the machine: they get empty
// state folders, and kernel settings that they can neither change nor complain about. It needs mount
// and network namespaces of its own. The network's settings belong to the latter, and stay writable.
const ShieldHost = `
ip link set lo up
for dir in /var/lib /var/log /run; do mount -t tmpfs --make-shared tmpfs $dir; done
mount --bind -o ro /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
	cat /proc/sys/$setting > /run/${setting##*/}
	mount --bind /run/${setting##*/} /proc/sys/$setting
done
for dir in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,ro $dir; done
`

// KubeletConfig is what a kubelet needs to run behind ShieldHost. More settings may be appended.
const KubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/flex
resolvConf: ""
healthzPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
featureGates: {KubeletInUserNamespace: true}
`
