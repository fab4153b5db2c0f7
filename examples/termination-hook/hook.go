package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/drain"
)

// hook is a cloud's notice that it will terminate a machine.
type hook interface {
	// Heartbeat puts off the termination.
	Heartbeat(ctx context.Context) error
	// PowerOff returns once the machine is off.
	PowerOff(ctx context.Context) error
	// Complete answers CONTINUE or ABANDON.
	Complete(answer string)
}

// handle is the part to copy. It lets the machine go only when that holds no volume up.
func handle(ctx context.Context, client kubernetes.Interface, drainer *drain.Drainer, h hook, nodeName string, progress func(drain.Result, error)) error {
	result, err := drainer.Run(ctx, drain.Node{Name: nodeName}, drain.Hooks{Heartbeat: h.Heartbeat, Progress: progress})
	if result.Outcome == drain.DrainedUnreachable {
		err = fence(ctx, client, h, result.Node)
	}
	if err != nil {
		h.Complete("ABANDON")
		return err
	}
	h.Complete("CONTINUE")
	return nil
}

// fence frees the volumes of a silent machine, even those that a detach alone would not make safe.
func fence(ctx context.Context, client kubernetes.Interface, h hook, drained drain.Node) error {
	// The Node is read first, so that the mark is bound to the boot that was ended.
	node, err := client.CoreV1().Nodes().Get(ctx, drained.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if node.UID != drained.UID {
		return mooring.ErrOtherMachine
	}
	if err := h.PowerOff(ctx); err != nil {
		return fmt.Errorf("power off %s: %w", node.Name, err)
	}
	return mooring.MarkDown(ctx, client, node)
}
