// Package intree adapts Kubernetes' translation of in-tree volumes to mooring.Translator.
package intree

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"
)

// Translator translates the volumes of every migrated plugin.
type Translator struct{}

// Migrated reports whether a CSI driver took over an in-tree plugin.
func Migrated(driver string) bool { return translation.New().IsMigratedCSIDriverByName(driver) }

// TranslatePersistentVolume implements mooring.Translator.
func (Translator) TranslatePersistentVolume(pv *v1.PersistentVolume) *v1.PersistentVolume {
	translated, err := translation.New().TranslateInTreePVToCSI(klog.Logger{}, pv)
	if err != nil {
		return nil
	}
	return translated
}

// TranslatePodVolume implements mooring.Translator.
func (Translator) TranslatePodVolume(volume *v1.Volume, namespace string) *v1.PersistentVolume {
	translated, err := translation.New().TranslateInTreeInlineVolumeToCSI(klog.Logger{}, volume.DeepCopy(), namespace)
	if err != nil {
		return nil
	}
	return translated
}

// Spellings returns the other handles by which a migrated PV may name a volume that
// the driver lists on a node. An in-tree GCE disk has no project, and perhaps no zone.
func Spellings(driver, listed, nodeID string) (handles []string) {
	const project, location, parts = 1, 3, 6
	path := strings.Split(listed, "/")
	if driver != plugins.GCEPDDriverName || len(path) != parts {
		return nil
	}
	for _, unknown := range []int{project, location} {
		path[unknown] = plugins.UnspecifiedValue
		handle := strings.Join(path, "/")
		if repaired, err := translation.New().RepairVolumeHandle(driver, handle, nodeID); err == nil && repaired == listed {
			handles = append(handles, handle)
		}
	}
	return handles
}
