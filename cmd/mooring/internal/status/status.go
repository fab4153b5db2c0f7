// Package status is `mooring status`: the whole cluster on one screen.
package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/reconciler"
)

// Report is the answer. Its JSON form is documented.
type Report struct {
	Drivers []Driver     `json:"drivers"`
	Brake   survey.Brake `json:"brake"`
	// Nodes are those that are not Live.
	Nodes      []Node             `json:"nodes"`
	DeadMounts []survey.DeadMount `json:"deadMounts"`
	// Waits has the oldest first, and last those whose age is not known.
	Waits []Wait `json:"waits"`
}

// Driver counts one driver's VolumeAttachments.
type Driver struct {
	Name string `json:"name"`
	// Leader is zero if there is no Lease.
	Leader    survey.Leader `json:"leader,omitzero"`
	Attached  int           `json:"attached"`
	Attaching int           `json:"attaching"`
	Detaching int           `json:"detaching"`
	// Recorded is how many of them Mooring has taken charge of.
	Recorded int `json:"recorded"`
	Waiting  int `json:"waiting"`
}

// foreign reports whether another attacher runs the driver, so that Mooring's reasons would not apply.
func (d *Driver) foreign() bool { return d.Recorded == 0 && d.Attached > 0 }

// Node is a node that is not Live.
type Node struct {
	survey.Node
	// Volumes counts its VolumeAttachments, and Pods its pods that have persistent volumes.
	Volumes int    `json:"volumes"`
	Pods    int    `json:"pods"`
	Next    string `json:"next,omitempty"`
}

// Wait is one cause, however many pods it holds up.
type Wait struct {
	reconciler.Wait
	Driver           string   `json:"driver"`
	Handle           string   `json:"handle"`
	PersistentVolume string   `json:"persistentVolume,omitempty"`
	Pods             []string `json:"pods,omitempty"`
	// Next is the command to type.
	Next string `json:"next"`
}

// Read reports on one driver, or on all if only is empty. It changes nothing.
func Read(ctx context.Context, client kubernetes.Interface, only string) (Report, error) {
	s, err := survey.Begin(ctx, client)
	if err != nil {
		return Report{}, err
	}
	drivers, err := countDrivers(ctx, client, s, only)
	if err == nil {
		err = addUnsettled(ctx, s, drivers)
	}
	if err != nil {
		return Report{}, err
	}
	r := Report{Drivers: []Driver{}, Brake: s.Brake(), Nodes: lostNodes(s, drivers), DeadMounts: []survey.DeadMount{}, Waits: []Wait{}}
	for _, mount := range s.DeadMounts() {
		if only == "" || mount.Driver == only {
			r.DeadMounts = append(r.DeadMounts, mount)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		if err := r.addDriver(ctx, s, drivers[name]); err != nil {
			return Report{}, err
		}
	}
	slices.SortStableFunc(r.Waits, func(a, b Wait) int { return cmp.Or(a.Since, s.Now).Compare(cmp.Or(b.Since, s.Now)) })
	return r, nil
}

func countDrivers(ctx context.Context, client kubernetes.Interface, s *survey.Survey, only string) (map[string]*Driver, error) {
	objects, err := survey.List[*storagev1.CSIDriver](ctx, client.StorageV1().CSIDrivers(), "")
	if err != nil {
		return nil, err
	}
	drivers := map[string]*Driver{}
	for _, object := range objects {
		if ptr.Deref(object.Spec.AttachRequired, true) || object.Name == only {
			drivers[object.Name] = &Driver{Name: object.Name}
		}
	}
	for _, va := range s.Attachments {
		name := survey.DriverOf(va)
		d := cmp.Or(drivers[name], &Driver{Name: name})
		switch drivers[name] = d; {
		case va.DeletionTimestamp != nil:
			d.Detaching++
		case va.Status.Attached:
			d.Attached++
		default:
			d.Attaching++
		}
		if survey.Recorded(va) {
			d.Recorded++
		}
	}
	if only == "" {
		return drivers, nil
	}
	if drivers[only] == nil {
		return nil, fmt.Errorf("driver %s has no CSIDriver and no VolumeAttachment", only)
	}
	return map[string]*Driver{only: drivers[only]}, nil
}

// addUnsettled reads only the volumes that can be waiting, which keeps a large, healthy cluster quick.
func addUnsettled(ctx context.Context, s *survey.Survey, drivers map[string]*Driver) error {
	lost := s.NotLive()
	var volumes []string
	for _, va := range s.Attachments {
		if d := drivers[survey.DriverOf(va)]; d != nil && !d.foreign() && !s.Settled(va) {
			volumes = append(volumes, survey.SourceOf(va))
		}
	}
	for _, mount := range s.DeadMounts() {
		lost = append(lost, mount.Node)
	}
	slices.Sort(lost)
	if err := s.AddPodsOn(ctx, slices.Compact(lost), true); err != nil {
		return err
	}
	if err := s.AddVolumes(ctx, volumes...); err != nil {
		return err
	}
	return s.Complete(ctx)
}

func lostNodes(s *survey.Survey, drivers map[string]*Driver) []Node {
	volumes, pods := map[string]int{}, map[string]int{}
	for _, va := range s.Attachments {
		if drivers[survey.DriverOf(va)] != nil {
			volumes[va.Spec.NodeName]++
		}
	}
	for _, pod := range s.Pods {
		if len(s.Uses(pod)) > 0 {
			pods[pod.Spec.NodeName]++
		}
	}
	nodes := []Node{}
	for _, name := range s.NotLive() {
		n := Node{Node: s.Judge(name), Volumes: volumes[name], Pods: pods[name]}
		if n.Volumes+n.Pods > 0 {
			n.Next = "mooring explain node/" + name
		}
		nodes = append(nodes, n)
	}
	slices.SortStableFunc(nodes, func(a, b Node) int { return cmp.Compare(b.Volumes+b.Pods, a.Volumes+a.Pods) })
	return nodes
}

func (r *Report) addDriver(ctx context.Context, s *survey.Survey, d *Driver) error {
	leaders, err := s.Leaders(ctx, d.Name)
	if err != nil {
		return err
	}
	if len(leaders) > 0 {
		d.Leader = leaders[0]
	}
	if !d.foreign() {
		caches, err := s.Driver(ctx, d.Name)
		if err != nil {
			return err
		}
		for _, handle := range caches.Handles() {
			waits := waitsOf(s, caches, handle)
			r.Waits, d.Waiting = append(r.Waits, waits...), d.Waiting+len(waits)
		}
	}
	r.Drivers = append(r.Drivers, *d)
	return nil
}

func waitsOf(s *survey.Survey, d *survey.Driver, handle string) (waits []Wait) {
	explanations := d.Explain(handle)
	for _, e := range explanations {
		if e.Wait.Reason == "" {
			continue
		}
		i := slices.IndexFunc(waits, func(w Wait) bool { return w.Reason == e.Wait.Reason && w.Node == e.Wait.Node })
		if i < 0 {
			w := Wait{Wait: e.Wait, Driver: d.Policy.Driver, Handle: handle, PersistentVolume: d.PersistentVolume(handle)}
			w.Next = nextCommand(s, w, explanations)
			i, waits = len(waits), append(waits, w)
		}
		waits[i].Pods = append(waits[i].Pods, e.Pods...)
	}
	return waits
}

func nextCommand(s *survey.Survey, w Wait, explanations []reconciler.Explanation) string {
	var attachment string
	for _, e := range explanations {
		if e.Node == w.Node {
			attachment = e.VolumeAttachment
		}
	}
	subject := "node/" + w.Node
	if w.PersistentVolume != "" {
		subject = "pv/" + w.PersistentVolume
	}
	return cmp.Or(s.Next(w.Wait, attachment), "mooring explain "+subject)
}

// Unaged returns the report without its leaders' renewals, so that it differs from the last only if there is news.
func (r Report) Unaged() Report {
	r.Drivers = slices.Clone(r.Drivers)
	for i := range r.Drivers {
		r.Drivers[i].Leader.Renewed = time.Time{}
	}
	return r
}
