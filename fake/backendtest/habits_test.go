package backendtest_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/csi"
	"github.com/k8s-mooring/mooring/fake/backendtest"
)

// driver is a CSI controller server with a cloud mock of its own, and at most one habit.
type driver struct {
	spec.UnimplementedControllerServer
	habit backendtest.Habit

	mu sync.Mutex
	// disks has each volume's server, and recorded what the driver believes.
	disks, recorded map[string]string
	changed         time.Time
	busy            bool
}

func (d *driver) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	reply := &spec.ControllerGetCapabilitiesResponse{}
	for _, call := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME, spec.ControllerServiceCapability_RPC_LIST_VOLUMES, spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
	} {
		reply.Capabilities = append(reply.Capabilities, &spec.ControllerServiceCapability{Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: call}}})
	}
	return reply, nil
}

func (d *driver) ControllerPublishVolume(_ context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case r.GetNodeId() == "gone":
		return nil, status.Error(codes.NotFound, "no such server")
	case d.busy && d.habit == backendtest.RefusesAsBusy:
		return nil, status.Error(codes.Unavailable, "locked")
	case d.busy && d.habit == backendtest.FailsInParallel, d.disks[r.GetVolumeId()] != "" && d.habit == backendtest.RefusesSecondAttach:
		return nil, status.Error(codes.Internal, "no")
	}
	d.busy = true
	d.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	d.mu.Lock()
	d.disks[r.GetVolumeId()], d.recorded[r.GetVolumeId()], d.changed, d.busy = r.GetNodeId(), r.GetNodeId(), time.Now(), false
	return &spec.ControllerPublishVolumeResponse{}, nil
}

func (d *driver) ControllerUnpublishVolume(_ context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch volume, gone := r.GetVolumeId(), r.GetNodeId() == "gone"; {
	case gone && d.habit == backendtest.RefusesUnknownMachine:
		return nil, status.Error(codes.NotFound, "no such server")
	case gone && d.habit == backendtest.FailsOnUnknownMachine, !gone && d.recorded[volume] != r.GetNodeId() && d.habit == backendtest.RefusesSecondDetach:
		return nil, status.Error(codes.Internal, "no")
	case d.recorded[volume] == r.GetNodeId():
		d.disks[volume], d.recorded[volume] = "", ""
	}
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

func (d *driver) ListVolumes(context.Context, *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	ids := d.attachedTo()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.habit == backendtest.NoListing:
		return nil, status.Error(codes.Unimplemented, "no")
	case d.habit == backendtest.OmitsDetached && len(ids) == 0:
		return &spec.ListVolumesResponse{}, nil
	case d.habit == backendtest.BlindListing, d.habit == backendtest.LaggingListing && time.Since(d.changed) < 100*time.Millisecond:
		ids = nil
	case d.habit == backendtest.EmptyIDs:
		ids = append(make([]string, len(ids)), ids...)
	case d.habit == backendtest.OtherSpelling:
		ids = strings.Fields(strings.ToUpper(d.disks["vol"]))
	case d.habit == backendtest.ListsReplicas:
		ids = append(ids, "c")
	case d.habit == backendtest.ListsOwnRecords:
		ids = strings.Fields(d.recorded["vol"])
	}
	return &spec.ListVolumesResponse{Entries: []*spec.ListVolumesResponse_Entry{
		{Volume: &spec.Volume{VolumeId: "vol"}, Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: ids}},
	}}, nil
}

func (d *driver) MachineState(_ context.Context, m mooring.Machine) (mooring.MachineState, error) {
	if m.NodeID == "gone" {
		return mooring.MachineGone, nil
	}
	return mooring.MachineRunning, nil
}

func (d *driver) attachedTo() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Fields(d.disks["vol"])
}

func (d *driver) unplug(string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disks["vol"] = ""
}

func TestEachHabitOfACSIDriverIsFoundAlone(t *testing.T) {
	page, err := os.ReadFile("../../docs/writing-a-backend.md")
	if err != nil {
		t.Fatal(err)
	}
	for habit, breaches := range map[backendtest.Habit]bool{
		"": false, backendtest.NoListing: false, backendtest.BlindListing: false, backendtest.EmptyIDs: false, backendtest.OtherSpelling: false,
		backendtest.ListsReplicas: false, backendtest.OmitsDetached: false, backendtest.LaggingListing: false, backendtest.ListsOwnRecords: false,
		backendtest.NoMachineState: false, backendtest.RefusesUnknownMachine: false, backendtest.RefusesAsBusy: false, backendtest.FailsInParallel: false,
		backendtest.RefusesSecondAttach: true, backendtest.RefusesSecondDetach: true, backendtest.FailsOnUnknownMachine: true,
	} {
		synctest.Test(t, func(t *testing.T) {
			d := &driver{habit: habit, disks: map[string]string{}, recorded: map[string]string{}}
			config, want := csi.Config{MachineChecker: d}, []backendtest.Habit{habit}
			switch habit {
			case "":
				want = nil
			case backendtest.NoMachineState:
				config.MachineChecker = nil
			}
			backend, err := csi.NewInProcess(t.Context(), "disk.example.com", d, config)
			if err != nil {
				t.Fatal(err)
			}
			got, err := backendtest.Examine(t.Context(), backendtest.Fixture{
				Backend: backend, Volume: mooring.Volume{Handle: "vol"}, MoreVolumes: []mooring.Volume{{Handle: "vol-2"}, {Handle: "vol-3"}},
				Machines: [2]mooring.Machine{{NodeID: "a"}, {NodeID: "b"}}, Gone: mooring.Machine{NodeID: "gone"}, AttachedTo: d.attachedTo, Unplug: d.unplug,
			})
			if !slices.Equal(got, want) || (err != nil) != breaches || len(d.attachedTo()) > 0 {
				t.Errorf("%s: got %v and %v, with the volume left on %q", string(habit), got, err, d.attachedTo())
			}
			if habit != "" && (strings.HasSuffix(habit.String(), "Cost: ") || !strings.Contains(string(page), "`"+string(habit)+"`")) {
				t.Errorf("%s has no cost, or is not in the docs", string(habit))
			}
		})
	}
}
