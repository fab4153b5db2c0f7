package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientsetfake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/test/harness"
)

func TestTheSidecarOutlastsAnAPIServerThatIsAwayButNotAMissingRight(t *testing.T) {
	for _, c := range []struct {
		lacks    string
		failover bool
		fails    bool
	}{
		{},
		{lacks: "watch leases.coordination.k8s.io in namespace kube-node-lease", fails: true},
		{lacks: "patch nodes"},
		{lacks: "patch nodes", failover: true, fails: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, back := clientsetfake.NewClientset(), time.Now().Add(time.Hour)
			client.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
				if time.Now().Before(back) {
					return true, nil, errors.New("connection refused")
				}
				review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
				review.Status.Allowed = describe(*review.Spec.ResourceAttributes) != c.lacks
				return true, review, nil
			})
			err := awaitPermissions(klog.NewContext(t.Context(), harness.Silent()), client, (&options{failover: c.failover}).permissions("disk.example.com"))
			if late := time.Since(back); (err != nil) != c.fails || err != nil && !strings.Contains(err.Error(), c.lacks) || late < 0 || late > 5*time.Second {
				t.Errorf("%+v: got %v, %s after the API server was back", c, err, late)
			}
		})
	}
}
