package whole_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

// usersDriver has a stand-in for external-attacher, which attaches nothing. So this test shows that
// the manifests swap and roll back, and not that external-attacher takes over from Mooring.
const usersDriver = "testdata/driver"

// swapOverlay is all that a user writes.
const swapOverlay = `
resources:
  - $ROOT/test/e2e/whole/` + usersDriver + `
components:
  - $ROOT/deploy/swap
  - $ROOT/deploy/swap/detach-fences
  - $ROOT/deploy/swap/failover
images:
  - {name: mooring, newName: registry.example/mooring, newTag: dev}
`

// trial is a user's cluster, in which they try Mooring.
type trial struct {
	*whole.Cluster
	controller whole.Controller
	original   v1.PodTemplateSpec
	db         *whole.Workload
	// home is the machine that should be writing. A step that moves the pod updates it.
	home *whole.Machine
}

func TestSwappingTheAttacherAndRollingBack(t *testing.T) {
	u := beginTrial(t)
	u.swap()
	u.explain()
	u.rollBack()
}

func beginTrial(t *testing.T) *trial {
	c := whole.Start(t, whole.Config{QuickKubelets: true})
	u := &trial{Cluster: c, controller: c.Controller("storage", "disk-controller"), home: c.Machines[0]}
	u.apply(usersDriver)
	u.original = u.controller.Deployment().Spec.Template
	u.db = c.StartWorkload("db", u.home)
	return u
}

func (u *trial) apply(folder string) {
	u.Kubectl("apply", "--kustomize", folder)
	u.controller.AwaitRollout()
}

func (u *trial) swap() {
	if calls := u.Cloud.Calls(); len(calls) > 0 {
		u.T.Fatalf("the driver was called before the swap: %v", calls)
	}
	u.apply(u.Overlay(swapOverlay))
	want := u.original.DeepCopy()
	attacher := &want.Spec.Containers[slices.IndexFunc(want.Spec.Containers, func(c v1.Container) bool { return c.Name == "csi-attacher" })]
	attacher.Image, attacher.Command, attacher.Args = whole.MooringImage, []string{"/mooring"}, append(attacher.Args, "--detach-fences", "--failover")
	u.expectTemplate(*want)
	u.db.AwaitWriteFrom(u.home)
}

func (u *trial) explain() {
	if output, _ := u.Mooring("explain", "pod/"+u.db.PodName()); !strings.Contains(output, u.home.Name) {
		u.T.Errorf("explain does not name %s:\n%s", u.home.Name, output)
	}
}

func (u *trial) rollBack() {
	pod, calls := u.db.Pod().UID, len(u.Cloud.Calls())
	u.apply(usersDriver)
	u.expectTemplate(u.original)
	u.db.AwaitWriteFrom(u.home)
	if since := u.Cloud.Calls()[calls:]; len(since) > 0 || u.db.Pod().UID != pod {
		u.T.Errorf("the rollback disturbed the pod or its volume; the driver's calls: %v", since)
	}

	// The roles are all that is left.
	u.Kubectl("delete", "clusterroles,clusterrolebindings,roles,rolebindings", "--all-namespaces", "--selector=app.kubernetes.io/name=mooring")
	if left := u.Kubectl("get", "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts", "--all-namespaces", "--output=name"); strings.Contains(left, "mooring") {
		u.T.Errorf("something of Mooring's is left:\n%s", left)
	}
}

func (u *trial) expectTemplate(want v1.PodTemplateSpec) {
	u.T.Helper()
	if got := u.controller.Deployment().Spec.Template; !equality.Semantic.DeepEqual(got, want) {
		u.T.Fatalf("the Deployment's pods differ from what is wanted:\n%s", diff.Diff(want, got))
	}
}
