package survey

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/intree"
	"github.com/k8s-mooring/mooring/internal/record"
)

// volumeID tells volumes of different drivers apart.
type volumeID struct{ driver, handle string }

// added returns the volumes that the added PVs and pods describe.
func (s *Survey) added() map[volumeID]bool {
	ids := map[volumeID]bool{}
	for _, pv := range s.Volumes {
		if pv == nil {
			continue
		}
		if v, isCSI := mooring.VolumeOf(pv, intree.Translator{}); isCSI {
			ids[volumeID{v.Driver, v.Handle}] = true
		}
	}
	for _, pod := range s.Pods {
		for _, use := range s.Uses(pod) {
			if use.Volume != nil {
				ids[volumeID{use.Volume.Driver, use.Volume.Handle}] = true
			}
		}
	}
	return ids
}

// related returns the VolumeAttachments of the added volumes, even under another PV, and all that have no PV.
func (s *Survey) related() (related []*storagev1.VolumeAttachment) {
	ids := s.added()
	for _, va := range s.Attachments {
		_, added := s.Volumes[SourceOf(va)]
		if added || SourceOf(va) == "" || ids[volumeID{DriverOf(va), savedHandle(va.Annotations[record.KeyRecord])}] {
			related = append(related, va)
		}
	}
	return related
}

// Complete adds what else bears on the added volumes: the other pods that use them, and their nodes' CSINodes.
//
// It does not list a namespace's pods, which takes seconds if there are many. A pod that uses a volume
// has yet to start, or is on a node that has a record of the volume or reports it in use.
func (s *Survey) Complete(ctx context.Context) error {
	ids, nodes := s.added(), map[string]bool{}
	var sources []string
	related := s.related()
	for _, va := range related {
		nodes[va.Spec.NodeName], sources = true, append(sources, SourceOf(va))
	}
	for name, node := range s.Nodes {
		for _, inUse := range node.Status.VolumesInUse {
			if driver, handle, _ := mooring.ParseUniqueName(inUse); ids[volumeID{driver, handle}] {
				nodes[name] = true
			}
		}
	}
	if err := s.AddVolumes(ctx, sources...); err != nil {
		return err
	}
	unread := slices.DeleteFunc(slices.Collect(maps.Keys(nodes)), func(node string) bool { return s.podsRead[node] })
	candidates, err := s.readPods(ctx, unread, !s.pendingRead && !s.atRest(ids, related))
	if err != nil {
		return err
	}
	for _, pod := range candidates {
		if slices.ContainsFunc(s.Uses(pod), func(use desiredstate.Use) bool {
			_, added := s.Claims[use.Claim]
			return added || use.Claim.Name == "" && use.Volume != nil
		}) {
			s.Pods[feed.Key(pod)] = pod
		}
	}
	for _, pod := range s.Pods {
		nodes[pod.Spec.NodeName] = true
	}
	delete(nodes, "")
	return s.AddCSINodes(ctx, slices.Collect(maps.Keys(nodes)))
}

// atRest reports whether no pod can be waiting for these volumes. If one were, Mooring would have written so on the record that holds it up.
func (s *Survey) atRest(ids map[volumeID]bool, related []*storagev1.VolumeAttachment) bool {
	unplaced := maps.Clone(ids)
	for _, va := range related {
		if !s.Settled(va) {
			return false
		}
		delete(unplaced, volumeID{DriverOf(va), savedHandle(va.Annotations[record.KeyRecord])})
	}
	return len(unplaced) == 0
}

// Settled reports whether a VolumeAttachment is attached to a Live node, and waits for nothing.
func (s *Survey) Settled(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached && va.DeletionTimestamp == nil && va.Annotations[record.KeyWait] == "" && s.machines.Judge(va.Spec.NodeName).State == mooring.Live
}

// savedHandle spares the parsing of every record, unless the handle has an escape in it.
func savedHandle(annotation string) string {
	_, rest, _ := strings.Cut(annotation, `"handle":"`)
	if handle, _, _ := strings.Cut(rest, `"`); !strings.Contains(handle, `\`) {
		return handle
	}
	var saved record.Saved
	_ = json.Unmarshal([]byte(annotation), &saved) // a damaged record has no handle
	return saved.Handle
}
