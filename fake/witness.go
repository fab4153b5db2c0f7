package fake

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
)

// witness passes calls to an author's Backend, and mirrors those that succeed in a
// Cloud, so that the kubelets have disks to mount and violations are noticed.
type witness struct {
	backend mooring.Backend
	cloud   *Cloud
	// late is closed when the last LateEffect on a route has landed. The Cloud's lock guards it.
	late map[route]chan struct{}
}

func (w witness) Attach(ctx context.Context, a mooring.Attachment) (map[string]string, error) {
	var publishContext map[string]string
	if err := w.mirror(ctx, OpAttach, a, func(ctx context.Context) (err error) {
		publishContext, err = w.backend.Attach(ctx, a)
		return err
	}); err != nil {
		return nil, err
	}
	return publishContext, nil
}

func (w witness) Detach(ctx context.Context, a mooring.Attachment) error {
	return w.mirror(ctx, OpDetach, a, func(ctx context.Context) error { return w.backend.Detach(ctx, a) })
}

// mirror makes the call, or what an injected fault leaves of it.
func (w witness) mirror(ctx context.Context, op Op, a mooring.Attachment, call func(context.Context) error) error {
	if op == OpAttach {
		w.cloud.SetFencing(a.Volume.Handle, w.backend.DetachFences(a.Volume))
	}
	w.cloud.mu.Lock()
	defer w.cloud.receive(ctx, op, a)()
	r := w.cloud.routeOf(a)
	fault, earlier := w.cloud.takeFault(op, r), w.late[r]
	var done chan struct{}
	if fault != nil && fault.Kind == LateEffect {
		done = make(chan struct{})
		w.late[r] = done
	}
	w.cloud.mu.Unlock()
	perform := func(ctx context.Context) error {
		if earlier != nil {
			select {
			case <-earlier:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := call(ctx); err != nil {
			return err
		}
		w.cloud.mu.Lock()
		defer w.cloud.mu.Unlock()
		_ = w.cloud.apply(op, r) // a refusal is on record as a violation
		return nil
	}
	switch {
	case fault == nil || fault.Kind == FailAfter || fault.Kind == LoseReply:
		return fault.outcome(ctx, perform(ctx))
	case fault.Kind == LateEffect || fault.Kind == StrayEffect:
		time.AfterFunc(fault.Delay, func() {
			if _ = perform(context.WithoutCancel(ctx)); done != nil {
				close(done)
			}
		})
	}
	return fault.outcome(ctx, nil)
}

func (w witness) DetachFences(v mooring.Volume) bool { return w.backend.DetachFences(v) }

func (w witness) ListAttachments(ctx context.Context) (map[string][]string, error) {
	if lister, ok := w.backend.(mooring.Lister); ok {
		if err := w.cloud.query(ctx, OpList, ""); err != nil {
			return nil, err
		}
		return lister.ListAttachments(ctx)
	}
	return nil, errors.ErrUnsupported
}

func (w witness) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	if checker, ok := w.backend.(mooring.MachineChecker); ok {
		if err := w.cloud.query(ctx, OpMachineState, m.NodeID); err != nil {
			return "", err
		}
		return checker.MachineState(ctx, m)
	}
	return "", errors.ErrUnsupported
}

func (w witness) IsPassive() bool {
	passive, ok := w.backend.(mooring.Passive)
	return ok && passive.IsPassive()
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
