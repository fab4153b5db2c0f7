package whole

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/test/e2e/lab"
)

// Controller names the Deployment that has the CSI controller and its attacher.
type Controller struct {
	cluster         *Cluster
	Namespace, Name string
}

// Controller returns one that the test has applied itself.
func (c *Cluster) Controller(namespace, name string) Controller {
	return Controller{c, namespace, name}
}

// Overlay writes a kustomization, and returns its folder. In the text, $ROOT is the repository.
func (c *Cluster) Overlay(text string) string {
	dir, err := os.MkdirTemp(c.Dir, "overlay")
	c.Must(err)
	// Kustomize takes no absolute path.
	root, err := filepath.Rel(dir, lab.Root)
	c.Must(err)
	c.Must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(strings.ReplaceAll(text, "$ROOT", root)), 0o600))
	return dir
}

// Deploy applies deploy/example with more flags, and waits for both replicas. Only --failover brings its role.
func (c *Cluster) Deploy(flags ...string) Controller {
	c.T.Helper()
	var overlay strings.Builder
	overlay.WriteString("resources:\n  - $ROOT/deploy/example\n")
	if slices.Contains(flags, "--failover") {
		overlay.WriteString("  - $ROOT/deploy/failover\n")
	}
	overlay.WriteString("patches:\n")
	for _, flag := range flags {
		add := fmt.Sprintf(`- {op: add, path: /spec/template/spec/containers/0/args/-, value: %q}`, flag)
		fmt.Fprintf(&overlay, "  - {target: {kind: Deployment}, patch: %q}\n", add)
	}
	c.Kubectl("apply", "--kustomize", c.Overlay(overlay.String()))
	controller := c.Controller(metav1.NamespaceSystem, "csi-controller")
	controller.AwaitRollout()
	return controller
}

// Deployment is what the API server has now.
func (d Controller) Deployment() *appsv1.Deployment {
	c := d.cluster
	deployment, err := c.Client.AppsV1().Deployments(d.Namespace).Get(c.T.Context(), d.Name, metav1.GetOptions{})
	c.Must(err)
	return deployment
}

// Pods includes those that are being deleted.
func (d Controller) Pods() []v1.Pod {
	c := d.cluster
	pods, err := c.Client.CoreV1().Pods(d.Namespace).List(c.T.Context(), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Deployment().Spec.Selector)})
	c.Must(err)
	return pods.Items
}

// AwaitRollout waits until every replica is up to date and ready, and no older pod is left.
func (d Controller) AwaitRollout() {
	d.cluster.T.Helper()
	d.cluster.Await(Patience, d.Name+" has rolled out", func() bool {
		deployment := d.Deployment()
		want, status := *deployment.Spec.Replicas, deployment.Status
		return status.ObservedGeneration == deployment.Generation && status.UpdatedReplicas == want && status.ReadyReplicas == want && len(d.Pods()) == int(want)
	})
}

// Leader returns the machine of the replica that next renews the leader's Lease.
func (d Controller) Leader() (leader *Machine) {
	c, asked := d.cluster, time.Now()
	c.T.Helper()
	c.Await(Patience, d.Name+" has a leader", func() bool {
		leases, err := c.Client.CoordinationV1().Leases(d.Namespace).List(c.T.Context(), metav1.ListOptions{})
		c.Must(err)
		for _, lease := range leases.Items {
			if holder, renewed := lease.Spec.HolderIdentity, lease.Spec.RenewTime; holder != nil && renewed != nil && renewed.After(asked) {
				for _, pod := range d.Pods() {
					if strings.HasPrefix(*holder, pod.Name) {
						leader = c.Machine(pod.Spec.NodeName)
					}
				}
			}
		}
		return leader != nil
	})
	return leader
}

// Victim returns the leader's machine, or else one without the leader.
func (d Controller) Victim(leads bool) *Machine {
	leader, machines := d.Leader(), d.cluster.Machines
	return machines[slices.IndexFunc(machines, func(m *Machine) bool { return (m == leader) == leads })]
}
