package csi_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/csi"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/csidriver"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

func TestOutOfServiceIsClaimedOnlyForAMachineThatIsOff(t *testing.T) {
	server := &stub{capabilities: []rpc{publishing}}
	backend := over(t, fake.Driver, server, csi.Config{})
	for want, proofs := range map[spec.ControllerUnpublishVolumeRequest_Reason][]mooring.Proof{
		spec.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED: {""},
		spec.ControllerUnpublishVolumeRequest_NODE_CLEANUP_TIMEOUT:   {mooring.ProofFence, mooring.ProofTimeout, mooring.ProofNotListed, "a later one"},
		spec.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE:    {mooring.ProofTaint, mooring.ProofMarkDown, mooring.ProofMachineOff, mooring.ProofOperator},
	} {
		for _, proof := range proofs {
			err := backend.Detach(t.Context(), mooring.Attachment{Machine: mooring.Machine{NodeID: "i-0"}, Force: proof != "", Proof: proof})
			if got := server.unpublished.GetReason(); err != nil || got != want {
				t.Errorf("%q: got %s and %v, want %s", proof, got, err, want)
			}
		}
	}
}

func TestEachCodeHasAtMostOneMeaning(t *testing.T) {
	meanings := map[error][]codes.Code{
		mooring.ErrNodeFull:       {codes.ResourceExhausted},
		mooring.ErrMachineBusy:    {codes.Aborted, codes.Unavailable},
		mooring.ErrMachineUnknown: {codes.NotFound, codes.InvalidArgument},
		context.DeadlineExceeded:  {codes.DeadlineExceeded},
		errors.ErrUnsupported:     nil,
	}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		backend := over(t, fake.Driver, &stub{capabilities: []rpc{publishing}, err: status.Error(code, "no")}, csi.Config{})
		a := mooring.Attachment{Volume: mooring.Volume{AccessModes: rwo}, Machine: mooring.Machine{NodeID: "i-0"}}
		_, attachErr := backend.Attach(t.Context(), a)
		for _, err := range []error{attachErr, backend.Detach(t.Context(), a)} {
			for meaning, meant := range meanings {
				if status.Code(err) != code || errors.Is(err, meaning) != slices.Contains(meant, code) {
					t.Errorf("%s gives %v, which is %q: %t", code, err, meaning, errors.Is(err, meaning))
				}
			}
		}
	}
}

func TestEachVolumeCanHaveItsOwnFence(t *testing.T) {
	blockOnly := func(v mooring.Volume) bool { return v.Attributes["kind"] == "block" }
	backend := over(t, fake.Driver, &stub{capabilities: []rpc{publishing}}, csi.Config{VolumeFences: blockOnly})
	if backend.DetachFences(mooring.Volume{}) || !backend.DetachFences(mooring.Volume{Attributes: map[string]string{"kind": "block"}}) {
		t.Error("VolumeFences was not asked")
	}
	if _, err := csi.NewInProcess(t.Context(), fake.Driver, &stub{capabilities: []rpc{publishing}}, csi.Config{VolumeFences: blockOnly, DetachFences: true}); err == nil {
		t.Error("two answers were accepted")
	}
	if _, err := csi.NewInProcess(t.Context(), fake.Driver, &stub{}, csi.Config{VolumeFences: blockOnly}); err == nil {
		t.Error("a driver with no unpublish was taken to fence")
	}
}

func TestOnlyWithAMachineCheckerDoesAVolumeLeaveWithoutAFence(t *testing.T) {
	for _, checks := range []bool{false, true} {
		harness.Bubble(t, harness.NonFencing(), func(h *harness.H) {
			var config csi.Config
			if checks {
				config.MachineChecker = h.Cloud()
			}
			h.StartWith(over(h.T, fake.Driver, csidriver.New(fake.Driver, h.Cloud()), config), reconciler.Config{})
			h.Running()
			h.PowerOff("n0")
			h.Replace()
			time.Sleep(2 * time.Minute)
			h.Expect((h.RunsOn("new") == "n1") == checks, "the pod to run: %t", checks)
		})
	}
}
