package main

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiversion "k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
)

const checkFake = "check --driver " + fake.Driver

// install adds what the fake API lacks: a version, an authorizer that denies one resource, and an attacher's Deployment.
func (o *operator) install(image, denied string, args ...string) {
	deployment := &appsv1.Deployment{Namespace: "storage", Name: "disk"}
	deployment.Spec.Template.Spec = v1.PodSpec{ServiceAccountName: "disk", Containers: []v1.Container{
		{Name: "driver"}, {Name: "csi-attacher", Image: image, Args: args, Env: []v1.EnvVar{{Name: "QPS", Value: "20"}}},
	}}
	rest := kubefake.NewSimpleClientset(deployment)
	rest.Discovery().(*fakediscovery.FakeDiscovery).FakedServerVersion = &apiversion.Info{GitVersion: "v1.34.3-cloud.1"}
	rest.PrependReactor("create", "subjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SubjectAccessReview)
		review.Status.Allowed = review.Spec.User == "system:serviceaccount:storage:disk" && review.Spec.ResourceAttributes.Resource != denied
		return true, review, nil
	})
	o.cluster.(*fake.Client).Interface = rest
}

func TestCheckReadsTheAttacher(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		_, err := o.CoordinationV1().Leases("storage").Create(o.Ctx(), &coordinationv1.Lease{Name: mooring.LeaderLease(fake.Driver), Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("disk-7f9-x"), RenewTime: new(metav1.NewMicroTime(time.Now())), LeaseDurationSeconds: new(int32(15)),
		}}, metav1.CreateOptions{})
		o.Must(err)
		o.install("csi-attacher:v4", "pods", "-leader-election", "--kube-api-qps=$(QPS)", "--timeout=$(FROM_A_CONFIGMAP)")
		o.expect(checkFake, 0, "external-attacher runs in Deployment storage/disk, whose pod holds", "ok version", "5 of 5 nodes", "held by storage/disk-7f9-x",
			"warn rights: account storage/disk lacks 2 rights", "- list pods", "--kube-api-qps=20 would hold", "--mode=sidecar fits", "waits until someone runs mooring mark-down")
		o.expect(checkFake+" -- --detach-fences --failover --mode=standalone", 0, "- delete pods", "a detach fences", "which is unverified", "warn mode")
		o.expect("status", 0)

		o.install("mooring:v1", "pods", "--leader-election", "--failover")
		o.expect(checkFake, 1, "FAIL rights", "1 check failed")
		o.expect(checkFake+" --rollback -o json", 0, `"--failover"`)
		o.install("csi-attacher:v4", "")
		o.expect(checkFake, 1, "FAIL lease", "ok rights")
		o.install("csi-attacher:v4", "", "--no-such-flag")
		o.expect(checkFake, 1, "FAIL flags", "no-such-flag", "1 failure")
		o.expect(checkFake+" --attacher storage/other", 1, "storage/other")
		o.expect("check --driver typo.example", 1, "FAIL driver", "- "+fake.Driver)
		o.Expect(len(o.writes) == 0, "no writes, got %v", o.writes)
	})
}

func TestCheckForeseesTheFirstMinute(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		o.install("csi-attacher:v4", "", "--leader-election")
		for volume, node := range map[string]string{"data": "n0", "lost": "n1", "gone": "n2"} {
			if volume != "data" {
				o.AddVolume(volume)
			}
			o.Inherit(volume, node)
			o.AddPod(volume, node, volume)
			o.EditNodeStatus(node, func(n *v1.Node) {
				n.Status.VolumesAttached = []v1.AttachedVolume{{Name: mooring.UniqueName(fake.Driver, volume)}}
			})
			o.AwaitRuns(volume, node)
		}
		o.expect(checkFake, 0, "3 attachments would stay in place")

		o.PowerOff("n2")
		o.DeleteNode("n2")
		o.Lose("n1")
		time.Sleep(10 * time.Minute)
		o.expect(checkFake, 0, "1 attachment would stay in place", "2 attachments would wait as CannotFence")
		o.expect(checkFake+" -- --detach-fences", 0, "2 attachments would be detached by force", "- pv/gone on node/n2 - pv/lost on node/n1")
	})
}

func TestCheckFailsOnWhatMooringCannotDo(t *testing.T) {
	operate(t, fake.Config{}, func(o *operator) {
		o.install("csi-attacher:v4", "", "--leader-election")
		csiNodes := o.StorageV1().CSINodes()
		harness.Edit(o.H, func() *storagev1.CSINode {
			csiNode, err := csiNodes.Get(o.Ctx(), "n3", metav1.GetOptions{})
			o.Must(err)
			return csiNode
		}, func(n *storagev1.CSINode) {
			n.Spec = storagev1.CSINodeSpec{DriverRegistrations: []storagev1.CSINodeDriverRegistration{{Name: fake.Driver, NodeID: "i-n3"}}}
		}, csiNodes.Update)
		o.expect(checkFake, 1, "only in driverRegistrations", "- node/n3")

		const ceph = "rook-ceph.rbd.csi.ceph.com"
		_, err := o.StorageV1().CSIDrivers().Create(o.Ctx(), &storagev1.CSIDriver{Name: ceph, Annotations: map[string]string{mooring.AnnotationDetachFences: "true"}}, metav1.CreateOptions{})
		o.Must(err)
		stdout := o.expect("check --driver "+ceph, 1, "on CSIDriver/"+ceph, "FAIL driver-notes", "two writers")
		o.Expect(!strings.Contains(stdout, "FAIL node-ids"), "another driver's trouble to be left out")
	})
}
