package whole_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/test/e2e/whole"
	"github.com/k8s-mooring/mooring/test/objects"
)

// expectPodsReachKubelets checks the cluster itself: a live machine must not look dead from a pod.
func expectPodsReachKubelets(c *whole.Cluster) {
	ctx, pods := c.T.Context(), c.Client.CoreV1().Pods(objects.Namespace)
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	c.Must(err)
	command := []string{"/standin", "reach"}
	for _, node := range nodes.Items {
		address := c.Machine(node.Name).Address()
		if first := node.Status.Addresses[0]; first != (v1.NodeAddress{Type: v1.NodeInternalIP, Address: address}) {
			c.T.Fatalf("%s has the address %v, want %s", node.Name, first, address)
		}
		command = append(command, fmt.Sprint(address, ":", node.Status.DaemonEndpoints.KubeletEndpoint.Port))
	}
	pod := objects.Pod("reach", "")
	pod.Spec.RestartPolicy, pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Command = v1.RestartPolicyOnFailure, whole.IdleImage, command
	_, err = pods.Create(ctx, pod, metav1.CreateOptions{})
	c.Must(err)
	c.Await(whole.Patience, "a pod connects to every kubelet", func() bool {
		pod, err := pods.Get(ctx, "reach", metav1.GetOptions{})
		return err == nil && pod.Status.Phase == v1.PodSucceeded
	})
}
