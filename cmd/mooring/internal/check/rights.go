package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/intree"
)

type right = authorizationv1.ResourceAttributes

func (c *checker) checkRights() {
	account := c.Account
	if account.Name == "" && c.attacher != nil {
		account = types.NamespacedName{Namespace: c.attacher.Namespace, Name: c.attacher.account}
	}
	if account.Name == "" {
		c.note("rights", Warning, "not checked, since the account that will run Mooring is not known", "Name it with --service-account NAMESPACE/NAME.")
		return
	}
	// Before the swap they are expected to be missing.
	severity := Warning
	if c.Account.Name != "" || c.attacher.isMooring {
		severity = Failure
	}
	before := len(c.report.Findings)
	for _, group := range []struct {
		rights              []right
		severity            Result
		consequence, remedy string
	}{
		{c.settings.Rights, severity, "without which Mooring exits at start", "deploy/swap grants them with the swap. Or bind the roles in deploy/rbac and, for --failover, deploy/failover."},
		{c.secretRights(), Failure, "without which some volumes cannot be attached or detached", "Bind the role in deploy/secrets, in the Secrets' namespace."},
		{c.taintRights(), Warning, "so pods can be scheduled onto a dead mount", "deploy/swap and deploy/rbac grant it."},
	} {
		missing, err := c.missing(account, group.rights)
		if err != nil {
			c.unchecked("rights", err)
			return
		}
		if len(missing) > 0 {
			c.note("rights", group.severity, "account "+account.String()+" lacks "+page.Count(len(missing), "right")+", "+group.consequence, group.remedy, missing...)
		}
	}
	if len(c.report.Findings) == before {
		c.pass("rights", "account "+account.String()+" has all that Mooring needs")
	}
}

// taintRights is what the sidecar starts without, unless failover needs it.
func (c *checker) taintRights() []right {
	if taint := (right{Resource: "nodes", Verb: "patch"}); !slices.Contains(c.settings.Rights, taint) {
		return []right{taint}
	}
	return nil
}

func (c *checker) secretRights() []right {
	rights := map[right]bool{}
	for _, pv := range c.survey.Volumes {
		if pv == nil {
			continue
		}
		if v, _ := mooring.VolumeOf(pv, intree.Translator{}); v.Driver == c.Driver && v.SecretRef != nil {
			rights[right{Resource: string(v1.ResourceSecrets), Verb: "get", Namespace: v.SecretRef.Namespace, Name: v.SecretRef.Name}] = true
		}
	}
	return slices.Collect(maps.Keys(rights))
}

// missing asks the API server's authorizer, which stores nothing.
func (c *checker) missing(account types.NamespacedName, rights []right) ([]string, error) {
	denied, reads := make([]string, len(rights)), make([]func() error, len(rights))
	for i, r := range rights {
		reads[i] = func() error {
			review, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(c.ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + account.Namespace + ":" + account.Name, ResourceAttributes: &r,
				Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + account.Namespace, "system:authenticated"},
			}}, metav1.CreateOptions{})
			if err == nil && !review.Status.Allowed {
				denied[i] = describe(r)
			}
			return err
		}
	}
	err := survey.Together(reads...)
	return slices.DeleteFunc(denied, func(s string) bool { return s == "" }), err
}

func describe(r right) string {
	resource := strings.TrimSuffix(strings.TrimSuffix(r.Resource+"."+r.Group, ".")+"/"+r.Subresource, "/")
	return strings.TrimSpace(r.Verb+" "+resource+" "+r.Name) + " in " + cmp.Or(r.Namespace, "the cluster")
}
