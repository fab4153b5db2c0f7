package e2e

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/objects"
)

// runStatefulSet has the real controller run db-0, which the fake's scheduler puts on n0.
func (s *site) runStatefulSet(claims ...string) {
	s.lab.Manager([]string{lab.StatefulSets})
	pod := objects.Pod("db", "", claims...)
	_, err := s.AppsV1().StatefulSets(fake.Namespace).Create(s.Ctx(), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}, metav1.CreateOptions{})
	s.Must(err)
	s.AwaitRuns("db-0", "n0")
}

func TestAStatefulSetSurvivesALostNode(t *testing.T) {
	s := withRBAC(t, fake.CloudConfig{}, "rbac", "failover")
	s.sidecar("--failover", "--detach-fences")
	s.runStatefulSet("data")
	s.Lose("n0")
	t.Logf("running elsewhere %s after the node turned Unknown", s.AwaitRuns("db-0", "n1"))

	s.Heal("n0")
	s.Await("the node is usable again", func() bool { return len(s.Node("n0").Spec.Taints) == 0 })
}

func TestNothingIsDeletedWhileAPodCouldStillWrite(t *testing.T) {
	for name, fences := range map[string]bool{"the driver cannot fence": false, "a second volume is another driver's": true} {
		t.Run(name, func(t *testing.T) {
			s := withRBAC(t, fake.CloudConfig{NonFencing: !fences}, "rbac", "failover")
			flags, claims := []string{"--failover"}, []string{"data"}
			if fences {
				s.AddPersistentVolume("nas", objects.Spec("nas.example", "nas"))
				flags, claims = append(flags, "--detach-fences"), append(claims, "nas")
			}
			s.sidecar(flags...)
			s.runStatefulSet(claims...)
			s.Lose("n0")
			s.AwaitEvent("FailoverBlocked")
			s.Holds(2*time.Second, "the pod is left alone", func() bool { return s.Pod("db-0").DeletionTimestamp == nil })

			node := s.Node("n0")
			s.PowerOff("n0")
			s.Must(mooring.MarkDown(s.Ctx(), s, node))
			s.AwaitRuns("db-0", "n1")
		})
	}
}
