package suites

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
)

// Pods on the node "away" have no kubelet to finish their deletion.
const away = "away"

func held(h *harness.H) *storagev1.VolumeAttachment {
	va := harness.Request("data", "n0")
	va.Finalizers, va.Annotations = []string{"example.com/hold"}, map[string]string{"keep": "me"}
	h.CreateRecord(va)
	return h.Record("data", "n0")
}

func patchRecord(h *harness.H, body string, subresources ...string) error {
	_, err := h.StorageV1().VolumeAttachments().Patch(h.Ctx(), harness.RecordName("data", "n0"), types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresources...)
	return err
}

func expectError(h *harness.H, err error, is func(error) bool, what string) {
	h.T.Helper()
	h.Expect(is(err), "%s, got %v", what, err)
}

func evict(h *harness.H, pod string, options *metav1.DeleteOptions) error {
	return h.CoreV1().Pods(fake.Namespace).EvictV1(h.Ctx(), &policyv1.Eviction{Namespace: fake.Namespace, Name: pod, DeleteOptions: options})
}

// API is the behaviour of the API server that Mooring relies on.
var API = []Case{
	{Name: "create assigns identity and drops status", Run: func(h *harness.H) {
		va := harness.Request("data", "n0")
		va.Status.Attached = true
		stored, err := h.StorageV1().VolumeAttachments().Create(h.Ctx(), va, metav1.CreateOptions{})
		h.Must(err)
		h.Expect(stored.UID != "" && stored.ResourceVersion != "" && !stored.Status.Attached, "a UID, a version and no status, got %+v", stored)
		h.Expect(!stored.CreationTimestamp.IsZero() && stored.CreationTimestamp.Nanosecond() == 0, "a timestamp in whole seconds")
		_, err = h.StorageV1().VolumeAttachments().Create(h.Ctx(), va, metav1.CreateOptions{})
		expectError(h, err, apierrors.IsAlreadyExists, "AlreadyExists")
	}},
	{Name: "a finalizer holds a deleted object", Run: func(h *harness.H) {
		held(h)
		h.DeleteRecord("data", "n0")
		first := h.Record("data", "n0")
		h.DeleteRecord("data", "n0")
		h.Expect(first.DeletionTimestamp != nil && h.Record("data", "n0").ResourceVersion == first.ResourceVersion, "one deletionTimestamp")
		expectError(h, patchRecord(h, `{"metadata":{"finalizers":["example.com/hold","example.com/late"]}}`), apierrors.IsInvalid, "no new finalizer")
		h.Must(patchRecord(h, `{"metadata":{"finalizers":null}}`))
		h.Expect(h.Record("data", "n0") == nil, "the object to go with its finalizer")
	}},
	{Name: "an old version or another UID is refused", Run: func(h *harness.H) {
		old, client := held(h), h.StorageV1().VolumeAttachments()
		h.Must(patchRecord(h, `{"metadata":{"labels":{"a":"b"}}}`))
		_, err := client.Update(h.Ctx(), old, metav1.UpdateOptions{})
		expectError(h, err, apierrors.IsConflict, "a conflict on update")
		_, err = client.UpdateStatus(h.Ctx(), old, metav1.UpdateOptions{})
		expectError(h, err, apierrors.IsConflict, "a conflict on a status update")
		stale := fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"labels":{"a":"c"}}}`, old.ResourceVersion)
		expectError(h, patchRecord(h, stale), apierrors.IsConflict, "a conflict on patch")
		h.Expect(patchRecord(h, `{"metadata":{"uid":"other","labels":{"a":"c"}}}`) != nil, "a patch for another UID to fail")
		for _, preconditions := range []metav1.Preconditions{{UID: new(types.UID("other"))}, {ResourceVersion: &old.ResourceVersion}} {
			expectError(h, client.Delete(h.Ctx(), old.Name, metav1.DeleteOptions{Preconditions: &preconditions}), apierrors.IsConflict, "a conflict on delete")
		}
		now := h.Record("data", "n0")
		h.Expect(now.DeletionTimestamp == nil && now.Labels["a"] == "b", "no change")
	}},
	{Name: "status and the rest are written apart", Run: func(h *harness.H) {
		va := held(h)
		h.Must(patchRecord(h, `{"status":{"attached":true}}`))
		h.Expect(h.Record("data", "n0").ResourceVersion == va.ResourceVersion, "a write that changes nothing to keep the version")
		_, err := h.StorageV1().VolumeAttachments().UpdateStatus(h.Ctx(), &storagev1.VolumeAttachment{
			Name: va.Name, UID: va.UID, ResourceVersion: va.ResourceVersion,
			Status: storagev1.VolumeAttachmentStatus{Attached: true},
		}, metav1.UpdateOptions{})
		h.Must(err)
		va = h.Record("data", "n0")
		h.Expect(va.Status.Attached && len(va.Finalizers) == 1 && va.Annotations["keep"] == "me" && va.Spec.NodeName == "n0", "only the status to change, got %+v", va)
		expectError(h, patchRecord(h, `{"spec":{"nodeName":"n1"}}`), apierrors.IsInvalid, "an immutable spec")
		tooLong := fmt.Sprintf(`{"status":{"detachError":{"message":%q}}}`, strings.Repeat("x", 1025))
		expectError(h, patchRecord(h, tooLong, "status"), apierrors.IsInvalid, "a limit on the message")
	}},
	{Name: "a Node's status write carries annotations and replaces lists whole", Run: func(h *harness.H) {
		for _, name := range []string{"a", "b"} {
			body := fmt.Sprintf(`{"metadata":{"annotations":{%q:"1"}},"spec":{"unschedulable":true},"status":{"volumesAttached":[{"name":%q,"devicePath":""}]}}`, name, name)
			_, err := h.CoreV1().Nodes().Patch(h.Ctx(), "n0", types.MergePatchType, []byte(body), metav1.PatchOptions{}, "status")
			h.Must(err)
		}
		node := h.Node("n0")
		h.Expect(len(node.Status.VolumesAttached) == 1 && node.Annotations["a"]+node.Annotations["b"] == "11" && !node.Spec.Unschedulable, "one entry, two annotations and no spec")
	}},
	{Name: "a pod's grace can be shortened and never lengthened", Run: func(h *harness.H) {
		h.AddPod("p", away)
		h.DeletePod("p")
		first := h.Pod("p")
		h.Expect(*first.DeletionGracePeriodSeconds == 30 && time.Until(first.DeletionTimestamp.Time) > 20*time.Second, "30 s of grace")
		for _, grace := range []int64{60, 10} {
			h.Must(h.CoreV1().Pods(fake.Namespace).Delete(h.Ctx(), "p", *metav1.NewDeleteOptions(grace)))
		}
		h.Expect(first.DeletionTimestamp.Sub(h.Pod("p").DeletionTimestamp.Time) == 20*time.Second, "the deadline to move up by 20 s")
		h.ForceDeletePod("p")
		h.Expect(h.Pod("p") == nil, "no grace to remove it")
	}},
	{Name: "a finished pod is deleted at once", Run: func(h *harness.H) {
		h.AddPod("p", away)
		h.EditPodStatus("p", func(p *v1.Pod) { p.Status.Phase = v1.PodFailed })
		h.DeletePod("p")
		h.Expect(h.Pod("p") == nil, "it to be gone")
	}},
	{Name: "selectors filter lists and watches", Run: func(h *harness.H) {
		pods, onAway := h.CoreV1().Pods(""), metav1.ListOptions{FieldSelector: "spec.nodeName=" + away}
		h.AddPod("here", away)
		h.AddPod("elsewhere", "other")
		list, err := pods.List(h.Ctx(), onAway)
		h.Must(err)
		h.Expect(len(list.Items) == 1 && list.Items[0].Name == "here", "one pod")
		h.ForceDeletePod("elsewhere")
		h.ForceDeletePod("here")
		h.AddPod("later", away)
		onAway.ResourceVersion = list.ResourceVersion
		events, err := pods.Watch(h.Ctx(), onAway)
		h.Must(err)
		defer events.Stop()
		var seen []string
		for event := range events.ResultChan() {
			if event.Type != watch.Modified { // a real server marks a pod before it removes it
				seen = append(seen, string(event.Type)+" "+event.Object.(*v1.Pod).Name)
			}
			if len(seen) == 2 {
				break
			}
		}
		h.Expect(strings.Join(seen, ", ") == "DELETED here, ADDED later", "the watch to resume from the list, got %v", seen)
		_, err = h.StorageV1().VolumeAttachments().List(h.Ctx(), metav1.ListOptions{FieldSelector: "spec.nodeName=n0"})
		expectError(h, err, apierrors.IsBadRequest, "no selection of VolumeAttachments by node")
	}},
	{Name: "pages are one snapshot", Run: func(h *harness.H) {
		first, err := h.CoreV1().Nodes().List(h.Ctx(), metav1.ListOptions{Limit: 3})
		h.Must(err)
		h.DeleteNode("n4")
		rest, err := h.CoreV1().Nodes().List(h.Ctx(), metav1.ListOptions{Limit: 3, Continue: first.Continue})
		h.Must(err)
		h.Expect(len(first.Items) == 3 && len(rest.Items) == 2 && rest.Continue == "" && rest.ResourceVersion == first.ResourceVersion, "all five, at one version")
	}},
	{Name: "eviction respects budgets and UIDs", Controllers: budgets, Run: func(h *harness.H) {
		h.AddPod("a", "n0")
		h.AddPod("b", "n1")
		h.AddBudget("guard", 1, "a", "b")
		h.Await("the budget allows one", func() bool { return budget(h, "guard").Status.DisruptionsAllowed == 1 })
		h.AddPod("free", away)
		expectError(h, evict(h, "free", metav1.NewPreconditionDeleteOptions("other")), apierrors.IsConflict, "a conflict")
		h.Must(evict(h, "a", nil))
		err := evict(h, "b", nil)
		cause, named := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
		h.Expect(apierrors.IsTooManyRequests(err) && named && strings.HasPrefix(cause.Message, "The disruption budget guard "), "the budget to be named, got %v", err)
		expectError(h, evict(h, "nobody", nil), apierrors.IsNotFound, "NotFound")
	}},
}
