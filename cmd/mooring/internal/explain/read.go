package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/reconciler"
)

// reading is the part of a cluster that bears on one subject.
type reading struct {
	*survey.Survey
	ctx     context.Context
	drivers map[string]*survey.Driver
	// orphans are the subject's VolumeAttachments that no PV describes.
	orphans []*storagev1.VolumeAttachment
	// nodes are the subject's own, whether or not a volume is there.
	nodes  []string
	report Report
}

// Read explains the subject's volumes. It only reads.
func Read(ctx context.Context, client kubernetes.Interface, subject Subject) (Report, error) {
	r := &reading{ctx: ctx, drivers: map[string]*survey.Driver{}, report: Report{Subject: subject, Volumes: []Volume{}}}
	var err error
	if r.Survey, err = survey.Begin(ctx, client); err == nil {
		err = r.addSubject(client, subject)
	}
	if err == nil && len(r.report.Volumes)+len(r.orphans) > 0 {
		err = r.decide()
	}
	if err != nil {
		return Report{}, fmt.Errorf("explain %s/%s: %w", subject.Kind, subject.Name, err)
	}
	r.judgeNodes()
	return r.report, nil
}

func (r *reading) addSubject(client kubernetes.Interface, s Subject) error {
	switch key := (types.NamespacedName{Namespace: s.Namespace, Name: s.Name}); s.Kind {
	case Pod:
		pod, err := client.CoreV1().Pods(s.Namespace).Get(r.ctx, s.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("in namespace %s: %w", s.Namespace, err)
		}
		if err := r.AddPods(r.ctx, pod); err != nil {
			return err
		}
		r.addPod(pod)
	case Claim:
		if err := r.AddClaims(r.ctx, key); err != nil {
			return err
		}
		if r.Claims[key] == nil {
			return fmt.Errorf("in namespace %s: persistentvolumeclaims %q not found", s.Namespace, s.Name)
		}
		r.addClaim(key)
	case PersistentVolume:
		if err := r.AddVolumes(r.ctx, s.Name); err != nil {
			return err
		}
		if r.addVolume(s.Name); len(r.report.Volumes)+len(r.orphans) == 0 {
			return fmt.Errorf("persistentvolumes %q not found", s.Name)
		}
	default:
		return r.addNode(s.Name)
	}
	return nil
}

// addNode works for a deleted Node too, as long as anything is left on it.
func (r *reading) addNode(name string) error {
	held, err := r.AddNode(r.ctx, name)
	if err != nil {
		return err
	}
	r.nodes = append(r.nodes, name)
	for _, pod := range r.Pods {
		r.addPod(pod)
	}
	for _, va := range held {
		if source := survey.SourceOf(va); r.Volumes[source] != nil {
			r.addVolume(source)
		} else {
			r.orphans = append(r.orphans, va)
		}
	}
	if r.Nodes[name] == nil && len(r.Pods)+len(held) == 0 {
		return fmt.Errorf("nodes %q not found", name)
	}
	return nil
}

func (r *reading) addPod(pod *v1.Pod) {
	if pod.Spec.NodeName != "" {
		r.nodes = append(r.nodes, pod.Spec.NodeName)
	}
	for _, use := range r.Uses(pod) {
		if use.Claim.Name != "" {
			r.addClaim(use.Claim)
		} else if use.Volume != nil {
			r.add(Volume{Driver: use.Volume.Driver, Handle: use.Volume.Handle})
		}
	}
}

func (r *reading) addClaim(key types.NamespacedName) {
	switch claim := r.Claims[key]; {
	case claim == nil:
		r.add(Volume{Claim: key.String(), Note: "the claim does not exist"})
	case claim.Spec.VolumeName == "" || claim.Status.Phase == v1.ClaimPending:
		r.add(Volume{Claim: key.String(), Note: "the claim is not bound to a PersistentVolume"})
	default:
		if r.addVolume(claim.Spec.VolumeName); r.Volumes[claim.Spec.VolumeName] == nil {
			r.add(Volume{Claim: key.String(), Note: "the claim's PersistentVolume " + claim.Spec.VolumeName + " does not exist"})
		}
	}
}

func (r *reading) addVolume(name string) {
	pv := r.Volumes[name]
	if pv == nil {
		for _, va := range r.Attachments {
			if survey.SourceOf(va) == name {
				r.orphans = append(r.orphans, va)
			}
		}
		return
	}
	volume, isCSI := mooring.VolumeOf(pv, intree.Translator{})
	entry := Volume{PersistentVolume: name, Driver: volume.Driver, Handle: volume.Handle}
	if !isCSI {
		entry.Note = "not a CSI volume"
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		entry.Claim = ref.Namespace + "/" + ref.Name
	}
	r.add(entry)
}

func (r *reading) add(v Volume) {
	if !slices.ContainsFunc(r.report.Volumes, func(known Volume) bool {
		return v.Handle != "" && known.Handle == v.Handle && known.Driver == v.Driver || known.title() == v.title()
	}) {
		v.Nodes = []reconciler.Explanation{}
		r.report.Volumes = append(r.report.Volumes, v)
	}
}

func (r *reading) driver(name string) (_ *survey.Driver, err error) {
	if r.drivers[name] == nil {
		r.drivers[name], err = r.Driver(r.ctx, name)
	}
	return r.drivers[name], err
}

func (r *reading) decide() error {
	if err := r.Complete(r.ctx); err != nil {
		return err
	}
	for _, va := range r.orphans {
		d, err := r.driver(survey.DriverOf(va))
		if err != nil {
			return err
		}
		if record := d.Actual.Record(va.Name); record != nil {
			r.add(Volume{PersistentVolume: record.PersistentVolume, Driver: d.Policy.Driver, Handle: record.Handle})
		}
	}
	for i := range r.report.Volumes {
		if volume := &r.report.Volumes[i]; volume.Handle != "" {
			d, err := r.driver(volume.Driver)
			if err != nil {
				return err
			}
			r.explain(d, volume)
		}
	}
	slices.SortStableFunc(r.report.Volumes, func(a, b Volume) int { return cmp.Compare(a.title(), b.title()) })
	return nil
}

func (r *reading) explain(d *survey.Driver, volume *Volume) {
	volume.Nodes = append(volume.Nodes, d.Explain(volume.Handle)...)
	if !d.Desired.AttachRequired() && len(volume.Nodes) == 0 {
		volume.Note = "the driver needs no attaching"
	}
	for _, step := range d.Decide(volume.Handle) {
		volume.Fencing = cmp.Or(volume.Fencing, d.Fencing(step))
	}
	for _, e := range volume.Nodes {
		volume.Next = cmp.Or(volume.Next, r.Next(e.Wait, volume.attachmentOn(e.Wait.Node)))
	}
}
