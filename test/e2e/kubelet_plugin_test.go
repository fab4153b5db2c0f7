package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab/nodeplugin"
)

type nodeVerb string

const (
	nodeStage     nodeVerb = "stage"
	nodePublish   nodeVerb = "publish"
	nodeUnpublish nodeVerb = "unpublish"
	nodeUnstage   nodeVerb = "unstage"
)

type nodeCall struct {
	verb   nodeVerb
	volume string
}

// nodePlugin writes down each call that ends, with whether the cloud had the volume on the machine at that moment.
type nodePlugin struct {
	nodeplugin.Base
	cloud *fake.Cloud

	mu      sync.Mutex
	calls   map[string][]string // by volume
	gates   map[nodeCall]chan struct{}
	waiting map[nodeCall]int
}

func newNodePlugin(cloud *fake.Cloud) *nodePlugin {
	return &nodePlugin{
		Driver: fake.Driver, NodeID: realMachine, Stages: true, cloud: cloud,
		calls: map[string][]string{}, gates: map[nodeCall]chan struct{}{}, waiting: map[nodeCall]int{},
	}
}

// stick makes a call hang until it is released.
func (p *nodePlugin) stick(verb nodeVerb, volume string) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	gate := make(chan struct{})
	p.gates[nodeCall{verb, volume}] = gate
	return func() { close(gate) }
}

// hangsIn is true while a kubelet waits for this call.
func (p *nodePlugin) hangsIn(verb nodeVerb, volume string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting[nodeCall{verb, volume}] > 0
}

func (p *nodePlugin) seen(volume string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls[volume])
}

func (p *nodePlugin) pass(ctx context.Context, call nodeCall, publishContext map[string]string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if gate := p.gates[call]; gate != nil {
		p.waiting[call]++
		p.mu.Unlock()
		select {
		case <-gate:
		case <-ctx.Done():
		}
		p.mu.Lock()
		p.waiting[call]--
	}
	if ctx.Err() == nil {
		note := fmt.Sprint(call.verb, " ", publishContext["device"], " ", p.cloud.AttachedTo(call.volume))
		p.calls[call.volume] = slices.Compact(append(p.calls[call.volume], note))
	}
	return ctx.Err()
}

func (p *nodePlugin) NodeStageVolume(ctx context.Context, r *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	return &spec.NodeStageVolumeResponse{}, p.pass(ctx, nodeCall{nodeStage, r.GetVolumeId()}, r.GetPublishContext())
}

func (p *nodePlugin) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	if err := os.MkdirAll(r.GetTargetPath(), 0o700); err != nil {
		return nil, err
	}
	return &spec.NodePublishVolumeResponse{}, p.pass(ctx, nodeCall{nodePublish, r.GetVolumeId()}, r.GetPublishContext())
}

func (p *nodePlugin) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	if err := p.pass(ctx, nodeCall{nodeUnpublish, r.GetVolumeId()}, nil); err != nil {
		return nil, err
	}
	return &spec.NodeUnpublishVolumeResponse{}, os.RemoveAll(r.GetTargetPath())
}

func (p *nodePlugin) NodeUnstageVolume(ctx context.Context, r *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	return &spec.NodeUnstageVolumeResponse{}, p.pass(ctx, nodeCall{nodeUnstage, r.GetVolumeId()}, nil)
}
