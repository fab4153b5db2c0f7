package markdown

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/internal/plan"
	"github.com/k8s-mooring/mooring/internal/record"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Apply marks the node, deletes the pods, and follows the volumes until they are free or ctx ends.
// A pod leaves the API only after its volumes have left the machine, so a node that proves alive loses no more than it must.
func (p *Plan) Apply(ctx context.Context, tell func(line string)) error {
	if err := p.checkSilence(ctx); err != nil {
		return err
	}
	if err := p.mark(ctx); err != nil {
		return err
	}
	tell("node " + p.Node.Name + " is marked down")
	for _, pod := range p.Pods {
		if pod.Stays == "" {
			if err := p.deletePod(ctx, pod, 1); err != nil {
				return err
			}
		}
	}
	for {
		err := p.follow(ctx, tell)
		left := p.left()
		switch {
		case errors.Is(err, ErrAlive):
			return fmt.Errorf("%w; the mark is void", err)
		case apierrors.IsForbidden(err), len(left) == 0:
			return err
		case pause.For(ctx, clock.RealClock{}, pollInterval) != nil:
			return errors.Join(fmt.Errorf("%w, and %s not yet free; see mooring explain node/%s", context.Cause(ctx), text.List(left, 3), p.Node.Name), ownError(ctx, err))
		}
	}
}

// ownError drops an error that only repeats that ctx has ended.
func ownError(ctx context.Context, err error) error {
	if errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)) {
		return nil
	}
	return err
}

func (p *Plan) mark(ctx context.Context) error {
	if p.object == nil {
		return p.override(ctx)
	}
	if err := mooring.MarkDown(ctx, p.client, p.object); err != nil {
		return err
	}
	if p.Marked = true; !p.Cordon {
		return nil
	}
	cordon := patch.Merge{Metadata: patch.Metadata{UID: p.object.UID}, Spec: patch.NodeSpec{Unschedulable: true}}
	_, err := p.client.CoreV1().Nodes().Patch(ctx, p.Node.Name, types.MergePatchType, patch.JSON(cordon), metav1.PatchOptions{})
	return err
}

// override puts the operator's word on each VolumeAttachment, for want of a Node to put it on.
func (p *Plan) override(ctx context.Context) error {
	returned, err := apierr.Optional(p.client.CoreV1().Nodes().Get(ctx, p.Node.Name, metav1.GetOptions{}))
	if err != nil {
		return err
	}
	if returned != nil {
		return fmt.Errorf("node %s has registered again, so nothing was marked", p.Node.Name)
	}
	for _, v := range p.Volumes {
		if v.Stays != "" {
			continue
		}
		change := patch.Merge{Metadata: patch.Metadata{UID: v.uid, Annotations: map[string]*string{mooring.AnnotationOverride: new(mooring.OverrideMachineOff)}}}
		_, err := p.client.StorageV1().VolumeAttachments().Patch(ctx, v.VolumeAttachment, types.MergePatchType, patch.JSON(change), metav1.PatchOptions{})
		if err != nil && !apierr.Gone(err) {
			return fmt.Errorf("annotate the VolumeAttachment of %s: %w", v.Name, err)
		}
	}
	p.Marked = true
	return nil
}

func (p *Plan) deletePod(ctx context.Context, pod Pod, grace int64) error {
	err := p.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: &metav1.Preconditions{UID: &pod.uid}})
	// A conflict is its replacement, under the same name.
	if err != nil && !apierr.Gone(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete pod %s: %w", pod.key(), err)
	}
	return nil
}

// follow looks once at what is left.
func (p *Plan) follow(ctx context.Context, tell func(string)) error {
	held := map[string]bool{}
	for i := range p.Volumes {
		v := &p.Volumes[i]
		if v.Stays != "" || v.Freed {
			continue
		}
		va, err := apierr.Optional(p.client.StorageV1().VolumeAttachments().Get(ctx, v.VolumeAttachment, metav1.GetOptions{}))
		if err != nil {
			return err
		}
		if v.Freed = va == nil || va.UID != v.uid; v.Freed {
			v.Wait = ""
			tell("volume " + v.Name + " is free")
			continue
		}
		held[v.VolumeAttachment] = true
		if w := plan.StoredWait(va.Annotations[record.KeyWait]); w.Reason == plan.ReasonDetachFailed && v.Wait != w.Message {
			v.Wait = w.Message
			tell("volume " + v.Name + " waits: " + w.String())
		}
	}
	if err := p.checkSilence(ctx); err != nil {
		return err
	}
	for i := range p.Pods {
		pod := &p.Pods[i]
		if pod.Stays != "" || pod.Freed || slices.ContainsFunc(pod.attachments, func(name string) bool { return held[name] }) {
			continue
		}
		if err := p.deletePod(ctx, *pod, 0); err != nil {
			return err
		}
		pod.Freed = true
		tell("pod " + pod.key() + " is deleted")
	}
	return nil
}

func (p *Plan) left() (names []string) {
	for _, v := range p.Volumes {
		if v.Stays == "" && !v.Freed {
			names = append(names, "volume "+v.Name)
		}
	}
	for _, pod := range p.Pods {
		if pod.Stays == "" && !pod.Freed {
			names = append(names, "pod "+pod.key())
		}
	}
	return names
}
