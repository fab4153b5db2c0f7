package fake

import (
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

// serve owns the action's object, which client-go has copied.
func (a *API) serve(t *table, action clienttesting.Action) (runtime.Object, error) {
	key := func(name string) types.NamespacedName {
		return types.NamespacedName{Namespace: action.GetNamespace(), Name: name}
	}
	placed := func(sent runtime.Object) object {
		o := sent.(object)
		o.SetNamespace(action.GetNamespace())
		return o
	}
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		return t.get(key(action.Name))
	case clienttesting.ListActionImpl:
		s, err := t.selection(action.Namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields)
		if err != nil {
			return nil, err
		}
		return a.list(t, action.Kind, s, action.ListOptions)
	case clienttesting.CreateActionImpl:
		switch sent := action.Object.(type) {
		case *policyv1.Eviction:
			return nil, a.evict(t, key(sent.Name), ptr.Deref(sent.DeleteOptions, metav1.DeleteOptions{}))
		case *v1.Binding:
			return nil, a.bind(t, key(sent.Name), sent.Target.Name)
		}
		if action.Subresource == "" {
			return a.create(t, placed(action.Object))
		}
	case clienttesting.UpdateActionImpl:
		if action.Subresource == "" || action.Subresource == "status" {
			return a.update(t, placed(action.Object), action.Subresource)
		}
	case clienttesting.PatchActionImpl:
		return a.patch(t, action)
	case clienttesting.DeleteActionImpl:
		return nil, a.delete(t, key(action.Name), action.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		return nil, a.deleteAll(t, action)
	}
	return nil, apierrors.NewMethodNotSupported(t.resource, action.GetVerb()+" "+action.GetSubresource())
}

func (a *API) deleteAll(t *table, action clienttesting.DeleteCollectionActionImpl) error {
	s, err := t.selection(action.Namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields)
	if err != nil {
		return err
	}
	for _, o := range t.matching(s) {
		if err := a.delete(t, types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}, action.DeleteOptions); err != nil {
			return err
		}
	}
	return nil
}
