package actualstate

import (
	"iter"

	"github.com/k8s-mooring/mooring/internal/index"
)

// source is the records of one volume that describe it by the same PV, or that each have a spec of their own.
type source struct {
	// persistentVolume is empty for the latter.
	persistentVolume string
	records          index.Set[*Record]
}

// persistentVolume is what is known under a PV's name, while it exists or a record names it.
type persistentVolume struct {
	// handle is empty unless it exists, and is the driver's.
	handle  string
	records int
}

// Sources yields one record for each PV, or inline spec, by which the volume's records describe it.
func (c *Cache) Sources(handle string) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		for s := range c.attachments.Descriptions(handle) {
			for r := range s.records.Values() {
				if !yield(r) {
					return
				}
				if s.persistentVolume != "" {
					break
				}
			}
		}
	}
}

// Names reports whether any of the driver's VolumeAttachments names the PV.
func (c *Cache) Names(persistentVolume string) bool { return c.volumes[persistentVolume].records > 0 }

func (c *Cache) sourceOf(r *Record) *source {
	for s := range c.attachments.Descriptions(r.Handle) {
		if s.persistentVolume == r.PersistentVolume {
			return s
		}
	}
	return nil
}

func (c *Cache) addSource(r *Record) {
	s := c.sourceOf(r)
	if s == nil {
		s = &source{persistentVolume: r.PersistentVolume}
		c.attachments.Describe(r.Handle, s)
	}
	s.records.Add(r)
	c.changeVolume(r.PersistentVolume, func(pv *persistentVolume) { pv.records++ })
}

func (c *Cache) removeSource(r *Record) {
	s := c.sourceOf(r)
	if s.records.Remove(r); s.records.Len() == 0 {
		c.attachments.Undescribe(r.Handle, s)
	}
	c.changeVolume(r.PersistentVolume, func(pv *persistentVolume) { pv.records-- })
}

func (c *Cache) changeVolume(name string, change func(*persistentVolume)) {
	pv := c.volumes[name]
	if change(&pv); pv == (persistentVolume{}) {
		delete(c.volumes, name)
	} else {
		c.volumes[name] = pv
	}
}
