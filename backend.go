package mooring

import (
	"context"
	"errors"
	"net"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Backend attaches and detaches the volumes of one driver. Its methods are called
// concurrently, but never twice at once for one single-node volume, or for one
// volume and machine. Every context has a deadline, which the call must honour.
//
// Attach and Detach are idempotent, and an error means that the outcome is unknown.
// Neither may return nil while an earlier call for the same volume and machine can
// still take effect. Package fake/backendtest checks an implementation.
//
// A Backend may also be a [Lister], a [MachineChecker] and a [Translator].
type Backend interface {
	// Attach makes the volume available on the machine. The result reaches the
	// node plugin as its publish context. Anyone can read it, so it holds no secret.
	Attach(ctx context.Context, a Attachment) (publishContext map[string]string, err error)

	// Detach takes the volume off the machine. It returns nil if the volume is not
	// there, which includes a machine or a volume that no longer exists.
	Detach(ctx context.Context, a Attachment) error

	// DetachFences reports whether a successful Detach cuts off a machine that is
	// still running. It is true of cloud disks, and false of Ceph RBD, plain iSCSI
	// and NFS, where a wrong true gives two writers. It must not block.
	DetachFences(v Volume) bool
}

// Lister is a Backend that can say where its volumes are. It enables the drift check, and
// frees a volume that a lost machine no longer has. A listing that is wrong blocks nothing.
type Lister interface {
	// ListAttachments maps each volume handle to the node IDs that it is attached to.
	// An entry with no IDs says that the volume is attached nowhere. A handle that
	// is left out proves nothing. [errors.ErrUnsupported] turns the check off.
	ListAttachments(ctx context.Context) (map[string][]string, error)
}

// MachineState is a machine's power state, as its provider reports it.
type MachineState string

// The states of a machine. Anything but MachineStopped and MachineGone counts as running.
const (
	MachineRunning MachineState = "Running"
	MachineStopped MachineState = "Stopped"
	MachineGone    MachineState = "Gone"
)

// Off reports whether a machine in this state cannot write.
func (s MachineState) Off() bool { return s == MachineStopped || s == MachineGone }

// MachineChecker is a Backend that knows whether a machine runs. It is asked once
// in each boot of a machine that holds a volume, and then only while its Lease is overdue.
type MachineChecker interface {
	// MachineState returns MachineStopped or MachineGone only if the machine has lost
	// its memory; one that is stopping or suspended is running.
	// [errors.ErrUnsupported] says that the backend cannot tell.
	MachineState(ctx context.Context, m Machine) (MachineState, error)
}

// Translator is a Backend whose driver took over an in-tree volume plugin.
// Its methods must not block or change their argument. They return a PV with a
// CSI source, or nil for a volume that is not the driver's.
type Translator interface {
	TranslatePersistentVolume(pv *v1.PersistentVolume) *v1.PersistentVolume
	TranslatePodVolume(volume *v1.Volume, namespace string) *v1.PersistentVolume
}

// Passive is a Backend that may have nothing to do, such as a CSI driver with no publish call.
type Passive interface {
	// IsPassive reports whether Attach and Detach do nothing. Then no [AnnotationDetachFences] can make a detach fence.
	IsPassive() bool
}

// A Backend wraps these in the error of a call, to say more than that it failed.
var (
	// ErrNodeFull says that the machine has no free slot, or that a quota is spent. The
	// VolumeAttachment gets error code 8, and the machine's waiting volumes take turns.
	ErrNodeFull = errors.New("the node has no free attachment slot")
	// ErrMachineBusy says that the call was refused because of others in flight. The
	// Controller learns how many calls a machine takes, and retries as soon as one ends.
	ErrMachineBusy = errors.New("the machine is busy with another operation")
	// ErrMachineUnknown says that the backend knows no machine by that node ID. A volume
	// that was never attached there is then released, although its Detach fails.
	ErrMachineUnknown = errors.New("the backend does not know the machine")
)

// DialFunc opens a connection, as net.Dialer's DialContext does. Early detection probes kubelets with one.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// RetryAfterError is a failure that should not be retried before Delay has passed.
type RetryAfterError struct {
	Delay time.Duration
	Err   error
}

// Error returns the cause and the delay.
func (e *RetryAfterError) Error() string {
	if e.Err == nil {
		return "retry after " + e.Delay.String()
	}
	return e.Err.Error() + " (retry after " + e.Delay.String() + ")"
}

// Unwrap returns the cause.
func (e *RetryAfterError) Unwrap() error { return e.Err }
