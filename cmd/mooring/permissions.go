package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring/internal/record"
)

const permissionsTimeout = 30 * time.Second

type permission = authorizationv1.ResourceAttributes

// permissions is what deploy/ grants, but for Secrets, which few drivers need and whose absence is reported when met.
func (o *options) permissions(driver string) (needed []permission) {
	need := func(group, resource, namespace, name, verbs string) {
		resource, subresource, _ := strings.Cut(resource, "/")
		for verb := range strings.FieldsSeq(verbs) {
			needed = append(needed, permission{Group: group, Resource: resource, Subresource: subresource, Namespace: namespace, Name: name, Verb: verb})
		}
	}
	const storage, coordination = "storage.k8s.io", "coordination.k8s.io"
	need("", "pods", "", "", "list watch")
	need("", "persistentvolumeclaims", "", "", "list watch")
	need("", "persistentvolumes", "", "", "get list watch patch")
	need("", "nodes", "", "", "get list watch")
	need("", "nodes/status", "", "", "patch")
	need(storage, "csinodes", "", "", "list watch")
	need(storage, "storageclasses", "", "", "list watch")
	need(storage, "csidrivers", "", driver, "list watch")
	need(storage, "volumeattachments", "", "", "get list watch create patch delete")
	need(storage, "volumeattachments/status", "", "", "update patch")
	need(coordination, "leases", v1.NamespaceNodeLease, "", "get list watch")
	need("events.k8s.io", "events", "", "", "create")
	if o.election.enabled {
		need(coordination, "leases", o.election.namespace, record.LeaderLease(driver), "get update")
		need(coordination, "leases", o.election.namespace, "", "create")
	}
	if o.failover {
		need("", "pods", "", "", "delete")
		need("", "nodes", "", "", "patch")
	}
	return needed
}

// checkPermissions names all that are missing now, since some are first used when a node is lost.
func checkPermissions(ctx context.Context, client kubernetes.Interface, needed []permission) error {
	ctx, cancel := context.WithTimeout(ctx, permissionsTimeout)
	defer cancel()
	missing, failures := make([]string, len(needed)), make([]error, len(needed))
	var asking sync.WaitGroup
	for i, p := range needed {
		asking.Go(func() {
			review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &p}}, metav1.CreateOptions{})
			if failures[i] = err; err == nil && !review.Status.Allowed {
				missing[i] = describe(p)
			}
		})
	}
	asking.Wait()
	if err := cmp.Or(failures...); err != nil {
		return fmt.Errorf("ask the API server for this account's permissions: %w", err)
	}
	if missing = slices.DeleteFunc(missing, func(s string) bool { return s == "" }); len(missing) > 0 {
		return errors.New("this account may not " + strings.Join(missing, "; ") + "\nGrant it the roles in Mooring's deploy/ folder.")
	}
	return nil
}

func describe(p permission) string {
	s := p.Verb + " " + strings.TrimSuffix(p.Resource+"."+p.Group, ".")
	if p.Subresource != "" {
		s += "/" + p.Subresource
	}
	if p.Namespace != "" {
		s += " in namespace " + p.Namespace
	}
	return s
}
