// Package markdown is `mooring mark-down`: an operator's word that a node's machine is off,
// and the removal of the pods that its kubelet will never report stopped.
package markdown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/internal/pods"
)

// ErrNoSuchNode means that there is no Node of the name, and that nothing is left on one.
var ErrNoSuchNode = errors.New("there is no node")

// Plan is what marking a node down will do, and afterwards what it did. Its JSON form is documented.
type Plan struct {
	// Node is the verdict from before the mark.
	Node survey.Node `json:"node"`
	// Cordon is true if Kubernetes still takes the node for ready, and so would send the replacements there.
	Cordon  bool     `json:"cordon,omitempty"`
	Volumes []Volume `json:"volumes"`
	Pods    []Pod    `json:"pods"`
	// Marked is true once anything has been written.
	Marked bool `json:"marked"`

	client kubernetes.Interface
	// object is nil if the Node is gone.
	object *v1.Node
	// renewal is the Lease's when it was found silent.
	renewal time.Time
}

// Volume is a VolumeAttachment on the node.
type Volume struct {
	// Name is the PV's, or else the handle.
	Name             string `json:"name"`
	VolumeAttachment string `json:"volumeAttachment"`
	// Stays is why it will not be freed.
	Stays string `json:"stays,omitempty"`
	Freed bool   `json:"freed"`
	// Wait is what it was last seen to wait for.
	Wait string `json:"wait,omitempty"`

	uid types.UID
}

// Pod is a pod on the node that has a persistent volume.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Stays is why it will not be deleted.
	Stays string `json:"stays,omitempty"`
	Freed bool   `json:"freed"`

	uid types.UID
	// attachments names the VolumeAttachments that its volumes would have here.
	attachments []string
}

func (p Pod) key() string { return p.Namespace + "/" + p.Name }

// Options are the choices of a caller of [Prepare].
type Options struct {
	// Force deletes pods that have no controller to replace them.
	Force bool
	// Tell gets a line whenever there is progress. It may be outside text.
	Tell func(line string)
}

// Prepare makes a plan, and changes nothing. It fails if the node's Lease is being renewed.
func Prepare(ctx context.Context, client kubernetes.Interface, name string, o Options) (*Plan, error) {
	s, err := survey.Begin(ctx, client)
	if err != nil {
		return nil, err
	}
	held, err := s.AddNode(ctx, name)
	if err != nil {
		return nil, err
	}
	p := &Plan{Node: s.Judge(name), Volumes: []Volume{}, Pods: []Pod{}, client: client, object: s.Nodes[name]}
	if p.object == nil && len(held)+len(s.Pods) == 0 {
		return nil, fmt.Errorf("%w %s, and nothing is left on one", ErrNoSuchNode, name)
	}
	p.addPods(s, o.Force)
	p.Cordon = p.object != nil && !p.object.Spec.Unschedulable && nodes.Ready(p.object).Status == v1.ConditionTrue
	if err := p.addVolumes(ctx, s, held); err != nil {
		return nil, err
	}
	return p, p.awaitSilence(ctx, o.Tell)
}

func (p *Plan) addPods(s *survey.Survey, force bool) {
	for _, object := range s.Pods {
		uses := s.Uses(object)
		if len(uses) == 0 {
			continue
		}
		pod := Pod{Namespace: object.Namespace, Name: object.Name, uid: object.UID}
		for _, use := range uses {
			if v := use.Volume; v != nil {
				pod.attachments = append(pod.attachments, mooring.AttachmentName(v.Driver, v.Handle, p.Node.Name))
			}
		}
		switch {
		case object.DeletionTimestamp != nil || p.object == nil: // Kubernetes would remove it anyway
		case pods.OwnedByDaemonSet(object) || pods.Mirror(object):
			pod.Stays = "it belongs to this node"
		case metav1.GetControllerOfNoCopy(object) == nil && !force:
			pod.Stays = "it has no controller to replace it; --force deletes it"
		}
		p.Pods = append(p.Pods, pod)
	}
	slices.SortFunc(p.Pods, func(a, b Pod) int { return strings.Compare(a.key(), b.key()) })
}

func (p *Plan) addVolumes(ctx context.Context, s *survey.Survey, held []*storagev1.VolumeAttachment) error {
	if err := s.AddCSINodes(ctx, []string{p.Node.Name}); err != nil {
		return err
	}
	drivers := map[string]*survey.Driver{}
	for _, va := range held {
		name := survey.DriverOf(va)
		if drivers[name] == nil {
			var err error
			if drivers[name], err = s.Driver(ctx, name); err != nil {
				return err
			}
		}
		r := drivers[name].Actual.Record(va.Name)
		if !r.Claimed() {
			continue
		}
		v := Volume{Name: cmp.Or(r.PersistentVolume, r.Handle), VolumeAttachment: va.Name, uid: va.UID}
		keeper := slices.IndexFunc(p.Pods, func(pod Pod) bool { return pod.Stays != "" && slices.Contains(pod.attachments, va.Name) })
		switch {
		case !survey.Recorded(va):
			v.Stays = "Mooring does not run driver " + name + "; taint the Node " + v1.TaintNodeOutOfService
		case p.object != nil && drivers[name].Actual.Whereabouts(r, s.Now).Relation.Displaces():
			v.Stays = "it is on an earlier machine of this name; see mooring explain node/" + p.Node.Name
		case keeper >= 0:
			v.Stays = "pod " + p.Pods[keeper].key() + " stays"
		}
		p.Volumes = append(p.Volumes, v)
	}
	slices.SortFunc(p.Volumes, func(a, b Volume) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

// Text says what the plan will do.
func (p *Plan) Text() string {
	var out page.Page
	if p.Node.State == mooring.Live {
		out.Line(0, "node "+p.Node.Name+" is not renewing its Lease, though Kubernetes has yet to notice")
	} else {
		out.Line(0, "node "+p.Node.Name+" is "+string(p.Node.State)+": "+p.Node.Grounds)
	}
	if p.Cordon {
		out.Line(1, "it will be cordoned, so that no replacement pod goes there")
	}
	fate := func(subject, freed, stays string) {
		if stays != "" {
			freed = "stays: " + stays
		}
		out.Line(1, subject+" "+freed)
	}
	for _, pod := range p.Pods {
		fate("pod "+pod.key(), "will be deleted", pod.Stays)
	}
	for _, v := range p.Volumes {
		fate("volume "+v.Name, "will be detached by force", v.Stays)
	}
	if len(p.Pods)+len(p.Volumes) == 0 {
		out.Line(1, "it has no volumes, and no pods that use any")
	}
	return out.String()
}
