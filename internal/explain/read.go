package explain

import (
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/reconciler"
)

// reading is the part of a cluster that bears on one subject.
type reading struct {
	ctx    context.Context
	client kubernetes.Interface
	// attachments lists every VolumeAttachment, since the API cannot select them by volume or by node.
	attachments func() ([]*storagev1.VolumeAttachment, error)

	claims  map[types.NamespacedName]*v1.PersistentVolumeClaim // nil for one that does not exist
	volumes map[string]*v1.PersistentVolume                    // likewise
	pods    []*v1.Pod
	// orphans are the subject's VolumeAttachments that no PV describes.
	orphans []*storagev1.VolumeAttachment
	report  Report
}

// Read explains the subject's volumes. It only reads.
func Read(ctx context.Context, client kubernetes.Interface, subject Subject) (Report, error) {
	r := &reading{
		ctx: ctx, client: client, report: Report{Subject: subject, Volumes: []Volume{}},
		claims: map[types.NamespacedName]*v1.PersistentVolumeClaim{}, volumes: map[string]*v1.PersistentVolume{},
		attachments: sync.OnceValues(func() ([]*storagev1.VolumeAttachment, error) {
			list, err := client.StorageV1().VolumeAttachments().List(ctx, cached(""))
			if err != nil {
				return nil, err
			}
			all := make([]*storagev1.VolumeAttachment, len(list.Items))
			for i := range all {
				all[i] = &list.Items[i]
			}
			return all, nil
		}),
	}
	err := r.addSubject(subject)
	if err == nil && len(r.report.Volumes)+len(r.orphans) > 0 {
		err = r.decide()
	}
	if err != nil {
		return Report{}, fmt.Errorf("explain %s/%s: %w", subject.Kind, subject.Name, err)
	}
	return r.report, nil
}

// cached lets the API server answer from memory, which on a large cluster takes a fraction of the time.
func cached(fieldSelector string) metav1.ListOptions {
	return metav1.ListOptions{ResourceVersion: "0", FieldSelector: fieldSelector}
}

// optional turns the API's word that an object does not exist into nil.
func optional[T any](object *T, err error) (*T, error) {
	if apierr.Gone(err) {
		return nil, nil
	}
	return object, err
}

func (r *reading) addSubject(s Subject) error {
	core, get := r.client.CoreV1(), metav1.GetOptions{}
	switch s.Kind {
	case Pod:
		pod, err := core.Pods(s.Namespace).Get(r.ctx, s.Name, get)
		if err != nil {
			return fmt.Errorf("in namespace %s: %w", s.Namespace, err)
		}
		return r.addPod(pod)
	case Claim:
		if _, err := core.PersistentVolumeClaims(s.Namespace).Get(r.ctx, s.Name, get); err != nil {
			return fmt.Errorf("in namespace %s: %w", s.Namespace, err)
		}
		return r.addClaim(types.NamespacedName{Namespace: s.Namespace, Name: s.Name})
	case PersistentVolume:
		if err := r.addAttachments(func(va *storagev1.VolumeAttachment) bool { return sourceOf(va) == s.Name }); err != nil || len(r.orphans) > 0 {
			return err
		}
		if err := r.addVolume(s.Name); err != nil || r.volumes[s.Name] != nil {
			return err
		}
		return fmt.Errorf("persistentvolumes %q not found", s.Name)
	default:
		return r.addNode(s.Name)
	}
}

// addNode works for a deleted Node too, as long as anything is left on it.
func (r *reading) addNode(name string) error {
	list, err := r.client.CoreV1().Pods(metav1.NamespaceAll).List(r.ctx, cached(pods.Selector(name)))
	if err != nil {
		return err
	}
	present := list.Items
	for i := 0; i < len(present) && err == nil; i++ {
		if !pods.Finished(&present[i]) {
			err = r.addPod(&present[i])
		}
	}
	if err == nil {
		err = r.addAttachments(func(va *storagev1.VolumeAttachment) bool { return va.Spec.NodeName == name })
	}
	if err == nil && len(present)+len(r.report.Volumes)+len(r.orphans) == 0 {
		_, err = r.client.CoreV1().Nodes().Get(r.ctx, name, metav1.GetOptions{})
	}
	return err
}

func sourceOf(va *storagev1.VolumeAttachment) string {
	return ptr.Deref(va.Spec.Source.PersistentVolumeName, "")
}

func (r *reading) addAttachments(match func(*storagev1.VolumeAttachment) bool) error {
	all, err := r.attachments()
	for _, va := range all {
		if !match(va) {
			continue
		}
		if name := sourceOf(va); name != "" {
			if err := r.addVolume(name); err != nil {
				return err
			}
		}
		if r.volumes[sourceOf(va)] == nil {
			r.orphans = append(r.orphans, va)
		}
	}
	return err
}

func (r *reading) addPod(pod *v1.Pod) error {
	r.pods = append(r.pods, pod)
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		if claim := pods.ClaimName(pod, source); claim != "" {
			if err := r.addClaim(types.NamespacedName{Namespace: pod.Namespace, Name: claim}); err != nil {
				return err
			}
		} else if pv := (intree.Translator{}).TranslatePodVolume(source, pod.Namespace); pv != nil {
			r.add(Volume{Driver: pv.Spec.CSI.Driver, Handle: pv.Spec.CSI.VolumeHandle})
		}
	}
	return nil
}

func (r *reading) readClaim(key types.NamespacedName) (claim *v1.PersistentVolumeClaim, err error) {
	if _, read := r.claims[key]; !read {
		r.claims[key], err = optional(r.client.CoreV1().PersistentVolumeClaims(key.Namespace).Get(r.ctx, key.Name, metav1.GetOptions{}))
	}
	return r.claims[key], err
}

func (r *reading) addClaim(key types.NamespacedName) error {
	claim, err := r.readClaim(key)
	switch {
	case err != nil:
	case claim == nil:
		r.add(Volume{Claim: key.String(), Note: "the claim does not exist"})
	case claim.Spec.VolumeName == "" || claim.Status.Phase == v1.ClaimPending:
		r.add(Volume{Claim: key.String(), Note: "the claim is not bound to a PersistentVolume"})
	default:
		name := claim.Spec.VolumeName
		if err = r.addVolume(name); err != nil || r.volumes[name] != nil {
			return err
		}
		r.add(Volume{Claim: key.String(), Note: "the claim's PersistentVolume " + name + " does not exist"})
		err = r.addAttachments(func(va *storagev1.VolumeAttachment) bool { return sourceOf(va) == name })
	}
	return err
}

func (r *reading) addVolume(name string) error {
	if _, read := r.volumes[name]; read {
		return nil
	}
	pv, err := optional(r.client.CoreV1().PersistentVolumes().Get(r.ctx, name, metav1.GetOptions{}))
	if r.volumes[name] = pv; err != nil || pv == nil {
		return err
	}
	volume, isCSI := mooring.VolumeOf(pv, intree.Translator{})
	entry := Volume{PersistentVolume: name, Driver: volume.Driver, Handle: volume.Handle}
	if !isCSI {
		entry.Note = "not a CSI volume"
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		key := types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
		entry.Claim = key.String()
		_, err = r.readClaim(key)
	}
	r.add(entry)
	return err
}

func (r *reading) add(v Volume) {
	if !slices.ContainsFunc(r.report.Volumes, func(known Volume) bool {
		return v.Handle != "" && known.Handle == v.Handle && known.Driver == v.Driver || known.title() == v.title()
	}) {
		v.Nodes = []reconciler.Explanation{}
		r.report.Volumes = append(r.report.Volumes, v)
	}
}
