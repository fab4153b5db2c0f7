package csi

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/k8s-mooring/mooring"
)

// callError is a driver's error. No code is taken for proof that nothing happened.
type callError struct {
	cause error
	code  codes.Code
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return callError{cause: err, code: status.Code(err)}
}

func (e callError) Error() string { return e.cause.Error() }
func (e callError) Unwrap() error { return e.cause }

// Code reaches the VolumeAttachment's attachError.
func (e callError) Code() int32 { return int32(e.code) }

func (e callError) Is(target error) bool {
	return target != nil && meanings[e.code] == target
}

var meanings = map[codes.Code]error{
	codes.ResourceExhausted: mooring.ErrNodeFull,
	codes.Aborted:           mooring.ErrMachineBusy,
	codes.Unavailable:       mooring.ErrMachineBusy,
	codes.NotFound:          mooring.ErrMachineUnknown,
	codes.InvalidArgument:   mooring.ErrMachineUnknown,
	codes.DeadlineExceeded:  context.DeadlineExceeded,
}
