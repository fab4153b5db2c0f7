package desiredstate_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/test/objects"
)

func says(value string) map[string]string {
	return map[string]string{mooring.AnnotationDetachFences: value}
}

func ofClass(c *desiredstate.Cache, class string, annotations map[string]string) *desiredstate.Volume {
	pv, _ := objects.Bound("data", objects.Spec(driver, "vol-1"))
	pv.Spec.StorageClassName, pv.Annotations = class, annotations
	c.SetPersistentVolume(pv)
	return slices.Collect(maps.Keys(maps.Collect(c.Volumes("vol-1"))))[0]
}

func TestWhoSaysWhetherADetachFences(t *testing.T) {
	provisioned := map[string]string{"pv.kubernetes.io/provisioned-by": driver}
	for name, c := range map[string]struct {
		class       string
		annotations map[string]string
		answered    bool
		want        string
	}{
		"a class that says yes":       {"disk", provisioned, true, "StorageClass true "},
		"a class that says no":        {"nfs", nil, false, "StorageClass false "},
		"the beta annotation":         {"disk", map[string]string{v1.BetaStorageClassAnnotation: "nfs"}, false, "StorageClass false "},
		"a class that can't be read":  {"typo", nil, false, "StorageClass false has "},
		"a class that says nothing":   {"plain", provisioned, false, "CSIDriver true "},
		"no class":                    {"", provisioned, true, "CSIDriver true "},
		"a class that never existed":  {"manual", nil, false, "CSIDriver true "},
		"a class that was deleted":    {"deleted", nil, false, "StorageClass false no longer"},
		"one that once provisioned":   {"unseen", provisioned, false, "StorageClass false no longer"},
		"one that once had an answer": {"unseen", nil, true, "StorageClass false no longer"},
	} {
		cache := filled()
		cache.SetCSIDriver(&storagev1.CSIDriver{Name: driver, Annotations: says("true")})
		for class, annotations := range map[string]map[string]string{"disk": says(" True\n"), "nfs": says("false"), "typo": says("yes"), "plain": nil} {
			cache.SetStorageClass(&storagev1.StorageClass{Name: class, Annotations: annotations})
		}
		cache.DeleteStorageClass("deleted")
		f := cache.Fencing(ofClass(cache, c.class, c.annotations), c.answered)
		if got := fmt.Sprint(f.Kind, " ", f.Fences, " ", f.Problem); !strings.HasPrefix(got, c.want) || (f.Problem == "") != strings.HasSuffix(c.want, "e ") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAChangeOfFencingReportsItsVolumesOnce(t *testing.T) {
	cache, all := filled(), []mooring.Placement{{Handle: "vol-1"}, here}
	ofClass(cache, "disk", nil)
	cache.SetPod(objects.Pod("db", "n0", "data"), now)
	for _, value := range []map[string]string{nil, says("true")} {
		class := &storagev1.StorageClass{Name: "disk", Annotations: value}
		if first, again := cache.SetStorageClass(class), cache.SetStorageClass(class); !slices.Equal(first, all) || again != nil {
			t.Errorf("the class changed %v, and then %v", first, again)
		}
	}
	registration := &storagev1.CSIDriver{Name: driver, Annotations: says("true")}
	if first, again := cache.SetCSIDriver(registration), cache.SetCSIDriver(registration); !slices.Equal(first, all) || again != nil {
		t.Errorf("the CSIDriver changed %v, and then %v", first, again)
	}
	if changed := cache.DeleteStorageClass("other"); changed != nil {
		t.Errorf("another class changed %v", changed)
	}
}
