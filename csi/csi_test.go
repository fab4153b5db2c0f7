package csi_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/csi"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/backendtest"
	"github.com/k8s-mooring/mooring/fake/csidriver"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

type rpc = spec.ControllerServiceCapability_RPC_Type

const (
	publishing = spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME
	listing    = spec.ControllerServiceCapability_RPC_LIST_VOLUMES
	withNodes  = spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES
	ebs        = "ebs.csi.aws.com"
)

var rwo = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}

func ExampleNewInProcess() {
	cloud := fake.NewCloud(fake.CloudConfig{})
	cloud.StartMachine("i-0")
	server := csidriver.New("disk.example.com", cloud) // your own ControllerServer goes here

	backend, _ := csi.NewInProcess(context.Background(), "disk.example.com", server, csi.Config{DetachFences: true})
	fmt.Println(backend.Attach(context.Background(), mooring.Attachment{
		Volume:  mooring.Volume{Handle: "vol-1", AccessModes: rwo},
		Machine: mooring.Machine{NodeID: "i-0"},
	}))
	// Output: map[device:/dev/vol-1] <nil>
}

// stub keeps the last requests, and answers as it is told.
type stub struct {
	spec.UnimplementedControllerServer
	capabilities []rpc
	err          error
	pages        func(*spec.ListVolumesRequest) (*spec.ListVolumesResponse, error)
	published    *spec.ControllerPublishVolumeRequest
	unpublished  *spec.ControllerUnpublishVolumeRequest
}

func (s *stub) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	reply := &spec.ControllerGetCapabilitiesResponse{Capabilities: []*spec.ControllerServiceCapability{nil}}
	for _, c := range s.capabilities {
		reply.Capabilities = append(reply.Capabilities, &spec.ControllerServiceCapability{Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: c}}})
	}
	return reply, nil
}

func (s *stub) ControllerPublishVolume(_ context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	s.published = r
	return nil, s.err
}

func (s *stub) ControllerUnpublishVolume(_ context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	s.unpublished = r
	return nil, s.err
}

func (s *stub) ListVolumes(_ context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	return s.pages(r)
}

func over(t testing.TB, driver string, server spec.ControllerServer, config csi.Config) *csi.Backend {
	t.Helper()
	backend, err := csi.NewInProcess(t.Context(), driver, server, config)
	if err != nil {
		t.Fatal(err)
	}
	return backend
}

func TestTheRequestCarriesWhatThePVSays(t *testing.T) {
	mode := func(modes ...v1.PersistentVolumeAccessMode) mooring.Volume { return mooring.Volume{AccessModes: modes} }
	readOnly := mooring.Volume{AccessModes: rwo, ReadOnly: true}
	for want, c := range map[string]struct {
		volume mooring.Volume
		extra  rpc
	}{
		"SINGLE_NODE_WRITER ext4 [] block=false ro=false":        {readOnly, 0},
		"SINGLE_NODE_WRITER ext4 [] block=false ro=true":         {readOnly, spec.ControllerServiceCapability_RPC_PUBLISH_READONLY},
		"SINGLE_NODE_WRITER xfs [noatime] block=false ro=false":  {mooring.Volume{AccessModes: rwo, FSType: "xfs", MountOptions: []string{"noatime"}}, 0},
		"SINGLE_NODE_WRITER  [] block=true ro=false":             {mooring.Volume{AccessModes: rwo, Block: true}, 0},
		"SINGLE_NODE_MULTI_WRITER ext4 [] block=false ro=false":  {mode(v1.ReadWriteOnce), spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER},
		"SINGLE_NODE_SINGLE_WRITER ext4 [] block=false ro=false": {mode(v1.ReadWriteOncePod), spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER},
		"MULTI_NODE_MULTI_WRITER ext4 [] block=false ro=false":   {mode(v1.ReadWriteOnce, v1.ReadWriteMany), 0},
		"MULTI_NODE_READER_ONLY ext4 [] block=false ro=false":    {mode(v1.ReadOnlyMany), 0},
	} {
		server := &stub{capabilities: []rpc{publishing, c.extra}}
		backend := over(t, "d", server, csi.Config{DefaultFSType: "ext4"})
		c.volume.Handle, c.volume.Attributes = "vol", map[string]string{"a": "b"}
		a := mooring.Attachment{Volume: c.volume, Machine: mooring.Machine{NodeID: "i-0"}, Secrets: mooring.Secrets{"k": "v"}}
		if _, err := backend.Attach(t.Context(), a); errors.Join(err, backend.Detach(t.Context(), a)) != nil {
			t.Fatal(err)
		}
		r, back := server.published, server.unpublished
		capability := r.GetVolumeCapability()
		got := fmt.Sprintf("%s %s %v block=%t ro=%t", capability.GetAccessMode().GetMode(), capability.GetMount().GetFsType(), capability.GetMount().GetMountFlags(), capability.GetBlock() != nil, r.GetReadonly())
		if rest := fmt.Sprint(r.GetVolumeId(), r.GetNodeId(), r.GetVolumeContext(), r.GetSecrets(), back.GetVolumeId(), back.GetNodeId(), back.GetSecrets()); got != want || rest != "voli-0map[a:b] map[k:v]voli-0map[k:v]" {
			t.Errorf("got %q and %q, want %q", got, rest, want)
		}
	}
}

func TestWhatMustNotReachTheDriverDoesNot(t *testing.T) {
	server := &stub{capabilities: []rpc{publishing}}
	backend, noNode := over(t, "d", server, csi.Config{}), mooring.Attachment{Volume: mooring.Volume{AccessModes: rwo}}
	_, attachErr := backend.Attach(t.Context(), noNode)
	_, modesErr := backend.Attach(t.Context(), mooring.Attachment{
		Volume: mooring.Volume{AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany, v1.ReadWriteOnce}}, Machine: mooring.Machine{NodeID: "i-0"},
	})
	if attachErr == nil || modesErr == nil || backend.Detach(t.Context(), noNode) == nil || server.published != nil || server.unpublished != nil || backend.DetachFences(noNode.Volume) {
		t.Errorf("got %v, %v, %+v", attachErr, modesErr, server)
	}
}

func TestADriverWithNoPublishCallNeedsNoneAndCannotFence(t *testing.T) {
	server := &stub{capabilities: []rpc{listing, withNodes}}
	backend := over(t, "d", server, csi.Config{})
	_, err := backend.Attach(t.Context(), mooring.Attachment{})
	_, listErr := backend.ListAttachments(t.Context())
	if errors.Join(err, backend.Detach(t.Context(), mooring.Attachment{})) != nil || server.published != nil || !errors.Is(listErr, errors.ErrUnsupported) {
		t.Errorf("got %v, %v", err, listErr)
	}
	for want, config := range map[string]csi.Config{"cannot fence": {DetachFences: true}, "MaxEntries": {MaxEntries: -1}} {
		if _, err := csi.NewInProcess(t.Context(), "d", server, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryCodeIsAnErrorAndReachesTheRecord(t *testing.T) {
	for _, code := range []codes.Code{codes.NotFound, codes.ResourceExhausted, codes.DeadlineExceeded} {
		harness.Bubble(t, fake.Config{}, func(h *harness.H) {
			backend := over(t, fake.Driver, &stub{capabilities: []rpc{publishing}, err: status.Error(code, "no")}, csi.Config{})
			err := backend.Detach(h.Ctx(), mooring.Attachment{Machine: mooring.Machine{NodeID: "i-0"}})
			h.Expect(status.Code(err) == code && errors.Is(err, mooring.ErrNodeFull) == (code == codes.ResourceExhausted) &&
				errors.Is(err, context.DeadlineExceeded) == (code == codes.DeadlineExceeded), "%s to be classed, got %v", code, err)
			h.StartWith(backend, reconciler.Config{})
			h.AddPod("db", "n0", "data")
			h.AwaitEvent("FailedAttachVolume")
			h.Expect(*h.Record("data", "n0").Status.AttachError.ErrorCode == int32(code), "code %d on the record", code)
		})
	}
}

func entry(handle string, nodes ...string) *spec.ListVolumesResponse_Entry {
	return &spec.ListVolumesResponse_Entry{Volume: &spec.Volume{VolumeId: handle}, Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: nodes}}
}

func TestListing(t *testing.T) {
	type page = spec.ListVolumesResponse
	type entries = []*spec.ListVolumesResponse_Entry
	const disk, instance = "projects/p/zones/us-east1-b/disks/d", "projects/p/zones/us-east1-b/instances/i"
	aborted := status.Error(codes.Aborted, "stale token")
	for name, c := range map[string]struct {
		driver  string
		replies []*page // nil is Aborted, and the last one repeats
		want    map[string][]string
	}{
		"pages that overlap, after a restart": {"d", []*page{
			{Entries: entries{entry("gone", "x")}, NextToken: "1"}, nil,
			{Entries: entries{entry("a", "x"), entry("b")}, NextToken: "1"},
			{Entries: entries{entry("a", "x", "y"), {Volume: &spec.Volume{VolumeId: "no status"}}}},
		}, map[string][]string{"a": {"x", "y"}, "b": nil}},
		"aborted every time":  {"d", []*page{nil}, nil},
		"a token that cycles": {"d", []*page{{NextToken: "again"}}, nil},
		"a migrated GCE disk": {"pd.csi.storage.gke.io", []*page{{Entries: entries{entry(disk, instance)}}}, map[string][]string{
			disk: {instance}, "projects/UNSPECIFIED/zones/us-east1-b/disks/d": {instance}, "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d": {instance},
		}},
	} {
		calls := 0
		server := &stub{capabilities: []rpc{publishing, listing, withNodes}, pages: func(r *spec.ListVolumesRequest) (*page, error) {
			reply := c.replies[min(calls, len(c.replies)-1)]
			if calls++; reply == nil || r.GetMaxEntries() != 2 {
				return nil, aborted
			}
			return reply, nil
		}}
		got, err := over(t, c.driver, server, csi.Config{MaxEntries: 2}).ListAttachments(t.Context())
		if !reflect.DeepEqual(got, c.want) || (err == nil) != (c.want != nil) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestMigratedVolumesAreAttachedByTheirCSIHandle(t *testing.T) {
	harness.Bubble(t, fake.Config{Driver: ebs}, func(h *harness.H) {
		source := func(id string) *v1.AWSElasticBlockStoreVolumeSource {
			return &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/" + id}
		}
		h.AddPersistentVolume("old-pv", v1.PersistentVolumeSpec{AccessModes: rwo, AWSElasticBlockStore: source("vol-1")})
		h.AddPersistentVolume("gce", v1.PersistentVolumeSpec{AccessModes: rwo, GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: "d"}})
		pod := objects.Pod("db", "n0", "old-pv", "gce")
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: "inline", AWSElasticBlockStore: source("vol-2")})
		_, err := h.CoreV1().Pods(fake.Namespace).Create(h.Ctx(), pod, metav1.CreateOptions{})
		h.Must(err)
		h.StartWith(over(t, ebs, csidriver.New(ebs, h.Cloud()), csi.Config{}), reconciler.Config{Driver: ebs})
		h.Await("both are attached", func() bool { return strings.Join(h.Cloud().Disks("i-n0"), " ") == "vol-1 vol-2" })
		sourceOf := func(handle string) storagev1.VolumeAttachmentSource {
			va, err := h.StorageV1().VolumeAttachments().Get(h.Ctx(), mooring.AttachmentName(ebs, handle, "n0"), metav1.GetOptions{})
			h.Must(err)
			return va.Spec.Source
		}
		h.Expect(*sourceOf("vol-1").PersistentVolumeName == "old-pv" && sourceOf("vol-2").InlineVolumeSpec.CSI.VolumeHandle == "vol-2", "the sources that Kubernetes would give")
		h.DeletePod("db")
		h.AwaitClean("vol-2")
	})
}

func TestTheFakeDriverKeepsTheContractOverASocket(t *testing.T) {
	cloud, socket := fake.NewCloud(fake.CloudConfig{}), filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error, 1)
	go func() { served <- csidriver.New(fake.Driver, cloud).Serve(t.Context(), listener) }()
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(conn.Close(), <-served); err != nil {
			t.Error(err)
		}
	})
	backend, err := csi.New(t.Context(), conn, csi.Config{MaxEntries: 1})
	if err != nil || backend.Driver() != fake.Driver {
		t.Fatal(backend, err)
	}
	cloud.StartMachine("i-0")
	cloud.StartMachine("i-1")
	cloud.SetFencing("on an earlier page", true)
	backendtest.Run(t, backendtest.Fixture{
		Backend: backend, Volume: mooring.Volume{Handle: "vol", AccessModes: rwo}, Settle: 1,
		Machines: [2]mooring.Machine{{NodeID: "i-0"}, {NodeID: "i-1"}}, Gone: mooring.Machine{NodeID: "i-9"},
	})
}
