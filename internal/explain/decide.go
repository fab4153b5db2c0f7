package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/internal/machine"
	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/reconciler"
)

// driverView is one driver's caches, filled only with what bears on the subject.
type driverView struct {
	*reading
	driver   string
	desired  *desiredstate.Cache
	actual   *actualstate.Cache
	nodes    map[string]bool
	noAttach bool
}

func (r *reading) decide() error {
	if err := r.addClaimUsers(); err != nil {
		return err
	}
	views := map[string]*driverView{}
	viewOf := func(driver string) (_ *driverView, err error) {
		if views[driver] == nil {
			views[driver], err = r.view(driver)
		}
		return views[driver], err
	}
	for _, va := range r.orphans {
		v, err := viewOf(cmp.Or(va.Labels[record.KeyBridge], va.Spec.Attacher))
		if err != nil {
			return err
		}
		if record := v.actual.Record(va.Name); record != nil {
			r.add(Volume{PersistentVolume: record.PersistentVolume, Driver: v.driver, Handle: record.Handle})
		}
	}
	for i := range r.report.Volumes {
		if volume := &r.report.Volumes[i]; volume.Handle != "" {
			v, err := viewOf(volume.Driver)
			if err == nil {
				err = v.explain(volume)
			}
			if err != nil {
				return err
			}
		}
	}
	slices.SortStableFunc(r.report.Volumes, func(a, b Volume) int { return cmp.Compare(a.title(), b.title()) })
	return nil
}

// addClaimUsers finds the pods on other nodes that want the same volumes.
func (r *reading) addClaimUsers() error {
	listed := map[string]bool{}
	for key := range r.claims {
		if listed[key.Namespace] {
			continue
		}
		listed[key.Namespace] = true
		list, err := r.client.CoreV1().Pods(key.Namespace).List(r.ctx, cached(""))
		if err != nil {
			return err
		}
		for i := range list.Items {
			for claim := range pods.Claims(&list.Items[i]) {
				if _, ours := r.claims[types.NamespacedName{Namespace: key.Namespace, Name: claim}]; ours {
					r.pods = append(r.pods, &list.Items[i])
				}
			}
		}
	}
	return nil
}

func (r *reading) view(driver string) (*driverView, error) {
	v := &driverView{
		reading: r, driver: driver, nodes: map[string]bool{},
		desired: desiredstate.New(driver, intree.Translator{}), actual: actualstate.New(driver, intree.Translator{}),
	}
	registration, err := optional(r.client.StorageV1().CSIDrivers().Get(r.ctx, driver, metav1.GetOptions{}))
	if err != nil {
		return nil, err
	}
	if registration != nil {
		v.desired.SetCSIDriver(registration)
		v.noAttach = registration.Spec.AttachRequired != nil && !*registration.Spec.AttachRequired
	}
	for _, pv := range r.volumes {
		if pv != nil {
			v.desired.SetPersistentVolume(pv)
			v.actual.SetPersistentVolume(pv)
		}
	}
	for _, claim := range r.claims {
		if claim != nil {
			v.desired.SetClaim(claim)
		}
	}
	for _, pod := range r.pods {
		v.desired.SetPod(pod, time.Now())
	}
	attachments, err := r.attachments()
	for _, va := range attachments {
		if _, related := r.volumes[sourceOf(va)]; related || sourceOf(va) == "" || r.mentionsHandle(va.Annotations[record.KeyRecord]) {
			v.actual.SetVolumeAttachment(va, time.Now())
		}
	}
	return v, err
}

// mentionsHandle finds, without parsing every record, one that has the same volume under another PV.
func (r *reading) mentionsHandle(record string) bool {
	_, rest, _ := strings.Cut(record, `"handle":"`)
	handle, _, _ := strings.Cut(rest, `"`)
	return handle != "" && slices.ContainsFunc(r.report.Volumes, func(v Volume) bool { return v.Handle == handle })
}

func (v *driverView) explain(volume *Volume) error {
	for _, node := range slices.AppendSeq(slices.Collect(v.desired.Nodes(volume.Handle)), v.actual.Nodes(volume.Handle)) {
		if err := v.loadNode(node); err != nil {
			return err
		}
	}
	explanations := reconciler.Explain(v.desired, v.actual, reconciler.Policy{Driver: v.driver}, volume.Handle, time.Now())
	for _, e := range explanations {
		// Bookkeeping is no news, and is never done for a driver that Mooring does not run.
		if e.Action != reconciler.Attach && e.Action != reconciler.Detach {
			e.Action = reconciler.None
		}
		volume.Nodes = append(volume.Nodes, e)
	}
	if v.noAttach && len(volume.Nodes) == 0 {
		volume.Note = "the driver needs no attaching"
	}
	return nil
}

func (v *driverView) loadNode(name string) error {
	if v.nodes[name] {
		return nil
	}
	v.nodes[name] = true
	node, err := optional(v.client.CoreV1().Nodes().Get(v.ctx, name, metav1.GetOptions{}))
	if err != nil {
		return err
	}
	if node != nil {
		v.desired.SetNode(node)
		v.actual.SetNode(node, time.Now())
	}
	csiNode, err := optional(v.client.StorageV1().CSINodes().Get(v.ctx, name, metav1.GetOptions{}))
	if err != nil {
		return err
	}
	if csiNode != nil {
		v.actual.SetCSINode(csiNode, time.Now())
	}
	if node == nil {
		return nil
	}
	// With no history of its own, it takes the Lease at its word, and the leader's verdict with it.
	machines := v.actual.Machines()
	lease, err := machine.ReadLease(v.ctx, v.client, name)
	if lease != nil {
		machines.SeedLease(lease, time.Now())
	}
	machines.Adopt(name, v.actual.Node(name).Verdict, time.Now())
	return err
}
