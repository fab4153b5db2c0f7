package machine

import (
	"maps"
	"slices"
)

// A machine that does not answer may be fine, and our own network not. The other nodes tell which.

const sampleSize = 5

// OthersRenewed reports whether most other nodes have renewed their Leases since this one's fell due.
func (t *Tracker) OthersRenewed(name string) bool {
	subject := t.find(name)
	due := subject.displacedAt
	if subject.exists && subject.lease.overdue {
		due = subject.lease.dueAt()
	}
	var others, renewed int
	for _, n := range t.nodes {
		if n != subject && n.tally.nodes > 0 {
			if others++; n.lease.renewed && n.lease.changedAt.After(due) {
				renewed++
			}
		}
	}
	return renewed*2 > others
}

// Sample returns the kubelet addresses of a few other nodes, spread over zones. The choice goes by
// name and not by health, since a sample of nodes that answer would always say that all is well.
func (t *Tracker) Sample(name string) (addresses []string) {
	byZone := map[string][]string{}
	for other, n := range t.nodes {
		if other != name && n.tally.nodes > 0 && n.signs.address != "" {
			byZone[n.signs.zone] = append(byZone[n.signs.zone], other)
		}
	}
	zones := slices.Sorted(maps.Keys(byZone))
	for _, names := range byZone {
		slices.Sort(names)
	}
	for round := range sampleSize {
		for _, zone := range zones {
			if names := byZone[zone]; round < len(names) && len(addresses) < sampleSize {
				addresses = append(addresses, t.nodes[names[round]].signs.address)
			}
		}
	}
	return addresses
}
