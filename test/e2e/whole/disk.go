package whole

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// deviceFile is the one file on a mounted disk. Each datagram sent to it is a write.
const deviceFile = "device"

// Disk takes writes from the machines that the Cloud has it attached to, and refuses the rest.
type Disk struct {
	mu      sync.Mutex
	stints  []Stint
	refused map[*Machine]int
}

// Stint is a run of writes from one machine, with none from another among them.
type Stint struct {
	Machine     *Machine
	First, Last time.Time
	Writes      int
}

func (s Stint) String() string {
	const layout = "15:04:05.000"
	return fmt.Sprintf("%s wrote %d times from %s to %s", s.Machine.Name, s.Writes, s.First.Format(layout), s.Last.Format(layout))
}

// newDisk gives each machine a device of its own, which is how the origin of a write is known.
func (c *Cluster) newDisk(handle string) *Disk {
	d := &Disk{refused: map[*Machine]int{}}
	for _, m := range c.Machines {
		path := m.path("devices", handle, deviceFile)
		c.Must(os.MkdirAll(filepath.Dir(path), 0o700))
		device, err := new(net.ListenConfig).ListenPacket(c.T.Context(), "unixgram", path)
		c.Must(err)
		c.T.Cleanup(func() { c.Must(device.Close()) })
		go func() {
			for block := make([]byte, 16); ; {
				if _, _, err := device.ReadFrom(block); err != nil {
					return
				}
				d.write(m, handle)
			}
		}()
	}
	return d
}

func (d *Disk) write(m *Machine, handle string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(m.cluster.Cloud.AttachedTo(handle), m.ID) {
		d.refused[m]++
		return
	}
	now := time.Now()
	if len(d.stints) == 0 || d.stints[len(d.stints)-1].Machine != m {
		d.stints = append(d.stints, Stint{Machine: m, First: now})
	}
	current := &d.stints[len(d.stints)-1]
	current.Last = now
	current.Writes++
}

// Stints is the log of accepted writes. Two writers at once would show as many short stints.
func (d *Disk) Stints() []Stint {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.stints)
}

// Refused counts the writes that a machine tried while it did not have the disk.
func (d *Disk) Refused(m *Machine) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refused[m]
}
