package survey

import (
	"iter"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/record"
)

// Node is the verdict on one node.
type Node struct {
	Name  string            `json:"name"`
	State mooring.NodeState `json:"state"`
	// Grounds says why it is not Live.
	Grounds string `json:"grounds,omitempty"`
	// Proof is why it is Down.
	Proof mooring.Proof `json:"proof,omitempty"`
	// Early is true if a leader has found this ahead of Kubernetes.
	Early bool `json:"early,omitempty"`
	// Braked is true if the outage brake holds its volumes.
	Braked bool `json:"braked,omitempty"`
	// LastRenewal is that of its Lease, by its own clock.
	LastRenewal time.Time `json:"lastRenewal,omitzero"`
}

// Judge returns the verdict on a node, which need not exist.
func (s *Survey) Judge(name string) Node {
	v := s.machines.Judge(name)
	return Node{Name: name, State: v.State, Grounds: v.Grounds(), Proof: v.Proof, Early: v.Early, Braked: v.Braked, LastRenewal: s.machines.Renewal(name).Stated.UTC()}
}

// NotLive returns, in order, the nodes that exist or have a VolumeAttachment, and are not Live.
func (s *Survey) NotLive() (names []string) {
	for name := range s.Nodes {
		if s.machines.Judge(name).State != mooring.Live {
			names = append(names, name)
		}
	}
	for _, va := range s.Attachments {
		if s.Nodes[va.Spec.NodeName] == nil {
			names = append(names, va.Spec.NodeName)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Brake is the state of the outage brake.
type Brake struct {
	On bool `json:"on"`
	// Silent is how many of the Nodes that count are silent.
	Silent int `json:"silent"`
	Nodes  int `json:"nodes"`
}

// Brake counts the outage brake.
func (s *Survey) Brake() (b Brake) {
	b.On, b.Silent, b.Nodes = s.machines.Brake()
	return b
}

// DeadMount is a mount that a node may still have, of a volume that was detached by force.
type DeadMount struct {
	Node   string `json:"node"`
	Driver string `json:"driver"`
	Handle string `json:"handle"`
}

// DeadMounts returns, in order, those that the Nodes record for their present boot.
func (s *Survey) DeadMounts() (mounts []DeadMount) {
	for name, node := range s.Nodes {
		for driver, note := range notes(node, record.KeyDeadMounts) {
			if list := record.Parse[record.DeadMounts](note); list.BootID == node.Status.NodeInfo.BootID {
				for _, handle := range list.Handles {
					mounts = append(mounts, DeadMount{name, driver, handle})
				}
			}
		}
	}
	slices.SortFunc(mounts, func(a, b DeadMount) int {
		return slices.Compare([]string{a.Node, a.Driver, a.Handle}, []string{b.Node, b.Driver, b.Handle})
	})
	return mounts
}

// notes yields each driver's annotation of one kind.
func notes(node *v1.Node, key func(driver string) string) iter.Seq2[string, string] {
	return func(yield func(driver, note string) bool) {
		for name, note := range node.Annotations {
			if driver, found := strings.CutPrefix(name, key("")); found && !yield(driver, note) {
				return
			}
		}
	}
}
