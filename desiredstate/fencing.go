package desiredstate

import (
	"strconv"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/text"
)

// Fencing is what a StorageClass or the CSIDriver says with [mooring.AnnotationDetachFences].
// The zero value says nothing, which leaves the answer to the backend.
type Fencing struct {
	// Kind and Name are those of the object that says it.
	Kind, Name string
	Fences     bool
	// Problem is why the answer could not be read, in which case it is false.
	Problem string
}

// KindStorageClass is the Kind of a Fencing that comes from a volume's class.
const KindStorageClass = "StorageClass"

type class struct {
	fencing Fencing
	deleted bool
}

func fencingOf(kind string, object metav1.Object) Fencing {
	value, said := object.GetAnnotations()[mooring.AnnotationDetachFences]
	if !said {
		return Fencing{}
	}
	f := Fencing{Kind: kind, Name: object.GetName()}
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "true":
		f.Fences = true
	case "false":
	default:
		f.Problem = "has " + mooring.AnnotationDetachFences + "=" + strconv.Quote(text.Clean(value, 40)) + ", which is neither true nor false"
	}
	return f
}

// SetStorageClass adds or updates a StorageClass.
func (c *Cache) SetStorageClass(object *storagev1.StorageClass) []mooring.Placement {
	return c.setClass(object.Name, class{fencing: fencingOf(KindStorageClass, object)})
}

// DeleteStorageClass removes a StorageClass. Its name is remembered, since it may have said that a detach does not fence.
func (c *Cache) DeleteStorageClass(name string) []mooring.Placement {
	return c.setClass(name, class{deleted: true})
}

func (c *Cache) setClass(name string, next class) []mooring.Placement {
	if before, known := c.classes[name]; known && before == next {
		return nil
	}
	c.classes[name] = next
	return c.describedBy(func(v *Volume) bool { return v.class == name })
}

// Fencing returns what the volume's class says, or else the CSIDriver. Both are cluster-scoped,
// and the class is the PV's and not the claim's, so nothing in a namespace has a say.
//
// A PV that was made by hand often names a class that never existed. It has only
// gone if it was seen, or provisioned the PV, or the caller knows that it once answered.
func (c *Cache) Fencing(v *Volume, classAnswered bool) Fencing {
	class, known := c.classes[v.class]
	switch {
	case v.class != "" && (class.deleted || !known && (v.provisioned || classAnswered)):
		return Fencing{Kind: KindStorageClass, Name: v.class, Problem: "no longer exists"}
	case class.fencing != Fencing{}:
		return class.fencing
	default:
		return c.driverFencing
	}
}
