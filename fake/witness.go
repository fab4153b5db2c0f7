package fake

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
)

// witness passes calls to an author's Backend, and mirrors those that succeed in a
// Cloud, so that the kubelets have disks to mount and violations are noticed.
type witness struct {
	backend mooring.Backend
	cloud   *Cloud
}

func (w witness) Attach(ctx context.Context, a mooring.Attachment) (publishContext map[string]string, err error) {
	err = w.mirror(ctx, OpAttach, a, func() error {
		publishContext, err = w.backend.Attach(ctx, a)
		return err
	})
	return publishContext, err
}

func (w witness) Detach(ctx context.Context, a mooring.Attachment) error {
	return w.mirror(ctx, OpDetach, a, func() error { return w.backend.Detach(ctx, a) })
}

func (w witness) mirror(ctx context.Context, op Op, a mooring.Attachment, call func() error) error {
	if op == OpAttach {
		w.cloud.SetFencing(a.Volume.Handle, w.backend.DetachFences(a.Volume))
	}
	w.cloud.mu.Lock()
	defer w.cloud.receive(ctx, op, a)()
	w.cloud.mu.Unlock()
	if err := call(); err != nil {
		return err
	}
	w.cloud.mu.Lock()
	defer w.cloud.mu.Unlock()
	_ = w.cloud.apply(op, route{a.Volume.Handle, a.Machine.NodeID}) // a refusal is on record as a violation
	return nil
}

func (w witness) DetachFences(v mooring.Volume) bool { return w.backend.DetachFences(v) }

func (w witness) ListAttachments(ctx context.Context) (map[string][]string, error) {
	if lister, ok := w.backend.(mooring.Lister); ok {
		return lister.ListAttachments(ctx)
	}
	return nil, errors.ErrUnsupported
}

func (w witness) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	if checker, ok := w.backend.(mooring.MachineChecker); ok {
		return checker.MachineState(ctx, m)
	}
	return "", errors.ErrUnsupported
}

func (w witness) TranslatePersistentVolume(pv *v1.PersistentVolume) *v1.PersistentVolume {
	if translator, ok := w.backend.(mooring.Translator); ok {
		return translator.TranslatePersistentVolume(pv)
	}
	return nil
}

func (w witness) TranslatePodVolume(volume *v1.Volume, namespace string) *v1.PersistentVolume {
	if translator, ok := w.backend.(mooring.Translator); ok {
		return translator.TranslatePodVolume(volume, namespace)
	}
	return nil
}
