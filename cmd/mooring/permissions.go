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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/record"
)

const (
	permissionsTimeout = 30 * time.Second
	// unauthorizedTries allows for an API server that is starting, which may know no token yet.
	unauthorizedTries = 3
)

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

// taintPermission is needed only by failover. Without it, a pod may be sent to its own dead mount, which is safe.
var taintPermission = permission{Resource: "nodes", Verb: "patch"}

// awaitPermissions outlasts an API server that is away. It names all that are missing now, since some are first used when a node is lost.
func awaitPermissions(ctx context.Context, client kubernetes.Interface, needed []permission) error {
	asked := needed
	if !slices.Contains(needed, taintPermission) {
		asked = append(slices.Clone(needed), taintPermission)
	}
	missing, err := missingPermissions(ctx, client, asked)
	for failures := 1; err != nil; failures++ {
		if apierrors.IsUnauthorized(err) && failures > unauthorizedTries {
			return err
		}
		klog.FromContext(ctx).Error(err, "Waiting for the API server")
		if err := pause.For(ctx, clock.RealClock{}, pause.Backoff(failures, time.Second, 5*time.Second)); err != nil {
			return err
		}
		missing, err = missingPermissions(ctx, client, asked)
	}
	var names []string
	for _, p := range missing {
		names = append(names, describe(p))
	}
	if slices.ContainsFunc(missing, func(p permission) bool { return slices.Contains(needed, p) }) {
		return errors.New("this account may not " + strings.Join(names, "; ") + "\nGrant it the roles in Mooring's deploy/ folder.")
	}
	if len(missing) > 0 {
		klog.FromContext(ctx).Info("Pods may be scheduled onto a dead mount, since this account lacks a right. Grant it the roles in Mooring's deploy/ folder", "missing", names)
	}
	return nil
}

func missingPermissions(ctx context.Context, client kubernetes.Interface, needed []permission) ([]permission, error) {
	ctx, cancel := context.WithTimeout(ctx, permissionsTimeout)
	defer cancel()
	missing, failures := make([]permission, len(needed)), make([]error, len(needed))
	var asking sync.WaitGroup
	for i, p := range needed {
		asking.Go(func() {
			review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &p}}, metav1.CreateOptions{})
			if failures[i] = err; err == nil && !review.Status.Allowed {
				missing[i] = p
			}
		})
	}
	asking.Wait()
	if err := cmp.Or(failures...); err != nil {
		return nil, fmt.Errorf("ask the API server for this account's permissions: %w", err)
	}
	return slices.DeleteFunc(missing, func(p permission) bool { return p == permission{} }), nil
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
