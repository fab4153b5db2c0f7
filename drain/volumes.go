package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/lookup"
	"github.com/k8s-mooring/mooring/internal/record"
)

func volumeOf(va *storagev1.VolumeAttachment) Volume {
	wait := record.Parse[record.Wait](va.Annotations[record.KeyWait])
	return Volume{Name: ptr.Deref(va.Spec.Source.PersistentVolumeName, va.Name), VolumeAttachment: va.Name, Reason: wait.Reason}
}

func (s *step) listAttachments() (volumes []Volume, err error) {
	_, err = feed.List(s.ctx, s.client.StorageV1().VolumeAttachments(), func(va *storagev1.VolumeAttachment) bool {
		if va.Spec.NodeName == s.node.Name {
			volumes = append(volumes, volumeOf(va))
		}
		return false
	})
	if err != nil {
		return nil, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	return volumes, nil
}

// pollAttachments lists once. Only a pod can bring the node another VolumeAttachment, so from then on it reads by name.
func (s *step) pollAttachments() ([]Volume, error) {
	if s.listed {
		return s.readExpected()
	}
	volumes, err := s.listAttachments()
	s.listed = err == nil
	for _, volume := range volumes {
		s.expected[volume.VolumeAttachment] = false
	}
	return volumes, err
}

// expectAttachments notes the VolumeAttachments that the Node's status implies.
func (s *step) expectAttachments() {
	names := slices.Clone(s.node.Status.VolumesInUse)
	for _, entry := range s.node.Status.VolumesAttached {
		names = append(names, entry.Name)
	}
	for _, volume := range names {
		if name := s.attachmentName(volume); name != "" && !s.expected[name] {
			s.expected[name] = false
		}
	}
}

// readExpected reads those that are not accounted for. One that is gone is accounted for from then on.
func (s *step) readExpected() (volumes []Volume, _ error) {
	for name, accounted := range s.expected {
		if accounted {
			continue
		}
		va, err := apierr.Optional(s.client.StorageV1().VolumeAttachments().Get(s.ctx, name, metav1.GetOptions{}))
		if err != nil {
			return nil, fmt.Errorf("read VolumeAttachment %s: %w", name, err)
		}
		if s.expected[name] = va == nil; va != nil {
			volumes = append(volumes, volumeOf(va))
		}
	}
	return volumes, nil
}

func (s *step) attachmentName(volume v1.UniqueVolumeName) string {
	if driver, handle, ok := mooring.ParseUniqueName(volume); ok {
		return mooring.AttachmentName(driver, handle, s.node.Name)
	}
	return ""
}

// holdings is what a pod keeps attached.
type holdings struct {
	// names has PV names, and the VolumeAttachment names that the kubelet would use for them.
	names []string
	// plugins has the prefixes of in-tree volumes, whose unique names cannot be worked out here.
	plugins []string
	// inline is true if it has an in-tree disk in its spec, whose VolumeAttachment names no PV.
	inline bool
}

func (s *step) holdingsOf(r resident) (*holdings, error) {
	if r.holds != nil {
		return r.holds, nil
	}
	h, complete := &holdings{}, true
	notePlugins := func(iscsi, fibreChannel bool) {
		if iscsi {
			h.plugins = append(h.plugins, "kubernetes.io/iscsi/")
		}
		if fibreChannel {
			h.plugins = append(h.plugins, "kubernetes.io/fc/")
		}
	}
	objects := lookup.New(s.client, nil)
	uses, err := objects.Uses(s.ctx, r.Pod)
	if err != nil {
		return nil, err
	}
	for _, use := range uses {
		source := use.Source
		notePlugins(source.ISCSI != nil, source.FC != nil)
		h.inline = h.inline || source.AWSElasticBlockStore != nil || source.GCEPersistentDisk != nil ||
			source.AzureDisk != nil || source.Cinder != nil || source.VsphereVolume != nil || source.PortworxVolume != nil
		if complete = complete && !use.Unresolved; use.Volume != nil {
			h.names = append(h.names, mooring.AttachmentName(use.Volume.Driver, use.Volume.Handle, s.node.Name))
		}
	}
	for name, pv := range objects.Volumes {
		if pv != nil {
			h.names = append(h.names, name)
			notePlugins(pv.Spec.ISCSI != nil, pv.Spec.FC != nil)
		}
	}
	if complete {
		r.holds = h
	}
	return h, nil
}

// checkVolumes sorts the node's volumes into those that block and those that the given pods hold.
// It reads both places, since an entry leaves volumesAttached before its detach begins.
func (s *step) checkVolumes(staying []resident) error {
	attachments, err := s.attachments(s)
	if err != nil {
		return err
	}
	s.result.Volumes, s.result.Staying = nil, nil
	if len(attachments) == 0 && len(s.node.Status.VolumesAttached) == 0 {
		return nil
	}
	var held holdings
	for _, r := range staying {
		h, err := s.holdingsOf(r)
		if err != nil {
			return err
		}
		held.names, held.plugins = append(held.names, h.names...), append(held.plugins, h.plugins...)
		held.inline = held.inline || h.inline
	}
	file := func(volume Volume, stays bool) {
		if stays {
			s.result.Staying = append(s.result.Staying, volume)
		} else {
			s.result.Volumes = append(s.result.Volumes, volume)
		}
	}
	for _, volume := range attachments {
		heldInline := held.inline && volume.Name == volume.VolumeAttachment &&
			slices.ContainsFunc(s.node.Status.VolumesInUse, func(name v1.UniqueVolumeName) bool { return s.attachmentName(name) == volume.Name })
		file(volume, heldInline || slices.Contains(held.names, volume.Name) || slices.Contains(held.names, volume.VolumeAttachment))
	}
	for _, entry := range s.node.Status.VolumesAttached {
		name := s.attachmentName(entry.Name)
		if !slices.ContainsFunc(attachments, func(v Volume) bool { return v.VolumeAttachment == name }) {
			ofHeldPlugin := slices.ContainsFunc(held.plugins, func(prefix string) bool { return strings.HasPrefix(string(entry.Name), prefix) })
			file(Volume{Name: string(entry.Name)}, slices.Contains(held.names, name) || ofHeldPlugin && slices.Contains(s.node.Status.VolumesInUse, entry.Name))
		}
	}
	byName := func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.VolumeAttachment, b.VolumeAttachment))
	}
	slices.SortFunc(s.result.Volumes, byName)
	slices.SortFunc(s.result.Staying, byName)
	return nil
}
