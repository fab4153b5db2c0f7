package survey

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Driver is one driver's caches, filled with what a Survey has.
type Driver struct {
	Desired *desiredstate.Cache
	Actual  *actualstate.Cache
	// Policy has only the driver's name, unless the caller knows the sidecar's flags and sets more.
	Policy reconciler.Policy
	// Object is nil if there is no CSIDriver.
	Object *storagev1.CSIDriver

	survey *Survey
	// blind is true if this user may not read StorageClasses.
	blind bool
}

// Driver fills a driver's caches. Call it once the Survey is complete.
func (s *Survey) Driver(ctx context.Context, name string) (*Driver, error) {
	d := &Driver{
		Desired: desiredstate.New(name, intree.Translator{}), Actual: actualstate.New(name, intree.Translator{}),
		Policy: reconciler.Policy{Driver: name}, survey: s,
	}
	if err := d.readSettings(ctx); err != nil {
		return nil, err
	}
	d.setMachines()
	for _, pv := range s.Volumes {
		if pv != nil {
			d.Desired.SetPersistentVolume(pv)
			d.Actual.SetPersistentVolume(pv)
		}
	}
	for _, claim := range s.Claims {
		if claim != nil {
			d.Desired.SetClaim(claim)
		}
	}
	for _, pod := range s.Pods {
		d.Desired.SetPod(pod, s.Now)
	}
	for _, va := range s.related() {
		d.Actual.SetVolumeAttachment(va, s.Now)
	}
	// The leader's verdicts come last, since a record that is new to the cache would void them.
	for node := range s.CSINodes {
		d.Actual.Machines().Adopt(node, d.Actual.Node(node).Verdict, s.Now)
	}
	d.Actual.Advance(s.Now)
	return d, nil
}

func (d *Driver) readSettings(ctx context.Context) (err error) {
	storage := d.survey.client.StorageV1()
	if d.Object, err = apierr.Optional(storage.CSIDrivers().Get(ctx, d.Policy.Driver, metav1.GetOptions{})); err != nil {
		return err
	}
	if d.Object != nil {
		d.Desired.SetCSIDriver(d.Object)
	}
	classes, err := List[*storagev1.StorageClass](ctx, storage.StorageClasses(), "")
	if d.blind = apierrors.IsForbidden(err); d.blind {
		// A class that cannot be read must not look like one that has gone.
		for _, pv := range d.survey.Volumes {
			if pv != nil {
				classes = append(classes, &storagev1.StorageClass{Name: cmp.Or(pv.Annotations[v1.BetaStorageClassAnnotation], pv.Spec.StorageClassName)})
			}
		}
		err = nil
	}
	for _, class := range classes {
		d.Desired.SetStorageClass(class)
	}
	return err
}

// setMachines takes the Leases at their word, for want of a history.
func (d *Driver) setMachines() {
	s := d.survey
	d.Actual.Machines().Seed(s.census, s.Now)
	for name, csiNode := range s.CSINodes {
		if node := s.Nodes[name]; node != nil {
			d.Desired.SetNode(node)
			d.Actual.SetNode(node, s.Now)
		}
		if csiNode != nil {
			d.Actual.SetCSINode(csiNode, s.Now)
		}
	}
}

// Handles returns, in order, the volumes that a pod uses or that have a record.
func (d *Driver) Handles() (handles []string) {
	for _, p := range slices.AppendSeq(slices.Collect(d.Desired.Placements()), d.Actual.Placements()) {
		handles = append(handles, p.Handle)
	}
	slices.Sort(handles)
	return slices.Compact(handles)
}

// Decide returns what a Controller would do next about a volume, on each of its nodes.
func (d *Driver) Decide(handle string) []reconciler.Step {
	return reconciler.Decide(d.Desired, d.Actual, d.Policy, handle, d.survey.Now)
}

// Explain says where a volume is, and what it waits for.
func (d *Driver) Explain(handle string) []reconciler.Explanation {
	explanations := reconciler.Explain(d.Desired, d.Actual, d.Policy, handle, d.survey.Now)
	for i, e := range explanations {
		// Bookkeeping is no news, and is never done for a driver that Mooring does not run.
		if e.Action != reconciler.Attach && e.Action != reconciler.Detach {
			explanations[i].Action = reconciler.None
		}
	}
	return explanations
}

// PersistentVolume returns the first name of a PV that describes the volume, or that a record of it names. It may be "".
func (d *Driver) PersistentVolume(handle string) string {
	var names []string
	for v := range d.Desired.Volumes(handle) {
		names = append(names, v.PersistentVolume)
	}
	for r := range d.Actual.Sources(handle) {
		names = append(names, r.PersistentVolume)
	}
	slices.Sort(names)
	return cmp.Or(names...)
}
