package survey

import (
	"context"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Uses resolves a pod by the claims and PVs that have been added.
func (s *Survey) Uses(pod *v1.Pod) []desiredstate.Use { return s.resolver.Uses(pod) }

// AddPods adds pods, with their claims and PVs.
func (s *Survey) AddPods(ctx context.Context, added ...*v1.Pod) error {
	var claims []types.NamespacedName
	for _, pod := range added {
		s.Pods[feed.Key(pod)] = pod
		for _, use := range s.Uses(pod) {
			if use.Claim.Name != "" {
				claims = append(claims, use.Claim)
			}
		}
	}
	return s.AddClaims(ctx, claims...)
}

// AddClaims adds claims, with their PVs.
func (s *Survey) AddClaims(ctx context.Context, keys ...types.NamespacedName) error {
	claims := s.client.CoreV1().PersistentVolumeClaims
	found, err := source[types.NamespacedName, v1.PersistentVolumeClaim]{
		get: func(key types.NamespacedName) (*v1.PersistentVolumeClaim, error) {
			return claims(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		},
		list: func() ([]*v1.PersistentVolumeClaim, error) {
			return List[*v1.PersistentVolumeClaim](ctx, claims(metav1.NamespaceAll), "")
		},
		key: func(claim *v1.PersistentVolumeClaim) types.NamespacedName { return feed.Key(claim) },
	}.fill(s.Claims, keys)
	if err != nil || len(found) == 0 {
		return err
	}
	var volumes []string
	for _, claim := range found {
		s.resolver.SetClaim(claim)
		volumes = append(volumes, claim.Spec.VolumeName)
	}
	return s.AddVolumes(ctx, volumes...)
}

// AddVolumes adds PVs, with their claims. It skips an empty name.
func (s *Survey) AddVolumes(ctx context.Context, names ...string) error {
	volumes := s.client.CoreV1().PersistentVolumes()
	found, err := source[string, v1.PersistentVolume]{
		get:  func(name string) (*v1.PersistentVolume, error) { return volumes.Get(ctx, name, metav1.GetOptions{}) },
		list: func() ([]*v1.PersistentVolume, error) { return List[*v1.PersistentVolume](ctx, volumes, "") },
		key:  (*v1.PersistentVolume).GetName,
	}.fill(s.Volumes, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" }))
	if err != nil {
		return err
	}
	var claims []types.NamespacedName
	for _, pv := range found {
		s.resolver.SetPersistentVolume(pv)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace != "" && ref.Name != "" {
			claims = append(claims, types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	return s.AddClaims(ctx, claims...)
}

// readPods returns the unfinished pods on these nodes, and with pending also those that have yet to start on any node. It adds none.
func (s *Survey) readPods(ctx context.Context, nodes []string, pending bool) ([]*v1.Pod, error) {
	var selectors []string
	for _, node := range nodes {
		selectors = append(selectors, pods.Selector(node))
	}
	if pending {
		selectors = append(selectors, "spec.nodeName!=,status.phase="+string(v1.PodPending))
	}
	if len(selectors) > listAbove {
		selectors = []string{""}
	}
	lists, reads := make([][]*v1.Pod, len(selectors)), make([]func() error, len(selectors))
	for i, selector := range selectors {
		reads[i] = func() (err error) {
			lists[i], err = List[*v1.Pod](ctx, s.client.CoreV1().Pods(metav1.NamespaceAll), selector)
			return err
		}
	}
	err, asked := Together(reads...), setOf(nodes)
	return slices.DeleteFunc(slices.Concat(lists...), func(pod *v1.Pod) bool {
		return pods.Finished(pod) || pod.Spec.NodeName == "" || !asked[pod.Spec.NodeName] && (!pending || pod.Status.Phase != v1.PodPending)
	}), err
}

// AddPodsOn adds the unfinished pods on these nodes, and with pending also those on any node that may be waiting for a volume.
func (s *Survey) AddPodsOn(ctx context.Context, nodes []string, pending bool) error {
	found, err := s.readPods(ctx, nodes, pending)
	if err != nil {
		return err
	}
	maps.Copy(s.podsRead, setOf(nodes))
	s.pendingRead = s.pendingRead || pending
	served := sync.OnceValue(s.servedClaims)
	return s.AddPods(ctx, slices.DeleteFunc(found, func(pod *v1.Pod) bool {
		return !s.podsRead[pod.Spec.NodeName] && !slices.ContainsFunc(s.Uses(pod), func(use desiredstate.Use) bool {
			return !served()[claimOn{use.Claim, pod.Spec.NodeName}]
		})
	})...)
}

type claimOn struct {
	claim types.NamespacedName
	node  string
}

// servedClaims returns the claims that a settled record has on its node. Most pods that have yet to start wait for something else.
func (s *Survey) servedClaims() map[claimOn]bool {
	served := map[claimOn]bool{}
	for _, va := range s.Attachments {
		if saved, _ := record.ParseSaved(va.Annotations[record.KeyRecord]); saved.ClaimName != "" && s.Settled(va) {
			served[claimOn{saved.Claim(), va.Spec.NodeName}] = true
		}
	}
	return served
}

// AddNode adds a node's pods and the PVs that it holds, and returns its VolumeAttachments.
func (s *Survey) AddNode(ctx context.Context, name string) (held []*storagev1.VolumeAttachment, _ error) {
	var sources []string
	for _, va := range s.Attachments {
		if va.Spec.NodeName == name {
			held, sources = append(held, va), append(sources, SourceOf(va))
		}
	}
	if err := s.AddPodsOn(ctx, []string{name}, false); err != nil {
		return nil, err
	}
	return held, s.AddVolumes(ctx, sources...)
}

// AddCSINodes adds the CSINodes of these nodes.
func (s *Survey) AddCSINodes(ctx context.Context, nodes []string) error {
	client := s.client.StorageV1().CSINodes()
	_, err := source[string, storagev1.CSINode]{
		get:  func(name string) (*storagev1.CSINode, error) { return client.Get(ctx, name, metav1.GetOptions{}) },
		list: func() ([]*storagev1.CSINode, error) { return List[*storagev1.CSINode](ctx, client, "") },
		key:  (*storagev1.CSINode).GetName,
	}.fill(s.CSINodes, nodes)
	return err
}

// AddEverything adds every pod, PV and CSINode, and the claims that they name.
func (s *Survey) AddEverything(ctx context.Context) error {
	volumes, err := List[*v1.PersistentVolume](ctx, s.client.CoreV1().PersistentVolumes(), "")
	if err != nil {
		return err
	}
	for _, va := range s.Attachments {
		s.Volumes[SourceOf(va)] = nil
	}
	delete(s.Volumes, "")
	for _, pv := range volumes {
		s.Volumes[pv.Name] = pv
		s.resolver.SetPersistentVolume(pv)
	}
	all, err := List[*v1.Pod](ctx, s.client.CoreV1().Pods(metav1.NamespaceAll), "")
	if err == nil {
		err = s.AddPods(ctx, slices.DeleteFunc(all, pods.Finished)...)
	}
	if err != nil {
		return err
	}
	return s.AddCSINodes(ctx, slices.Collect(maps.Keys(s.Nodes)))
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
