package placements_test

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/placements"
)

// sorted keeps repeats, so that a placement that is yielded twice shows.
func sorted[T any](values iter.Seq[T]) (texts []string) {
	for value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	slices.Sort(texts)
	return texts
}

func TestAMapAgreesWithAPlainOne(t *testing.T) {
	random, names := rand.New(rand.NewPCG(1, 2)), []string{"", "a", "b", "c"}
	var m placements.Map[int, int]
	plain, described := map[mooring.Placement]int{}, map[string]sets.Set[int]{}
	for step := 1; step <= 2000; step++ {
		p := mooring.Placement{Handle: names[random.IntN(len(names))], Node: names[random.IntN(len(names))]}
		if random.IntN(5) < 2 {
			m.Set(p, step)
			plain[p] = step
		} else {
			m.Delete(p)
			delete(plain, p)
		}
		if description := random.IntN(3); random.IntN(5) == 0 {
			m.Describe(p.Handle, description)
			described[p.Handle] = described[p.Handle].Union(sets.New(description))
		} else {
			m.Undescribe(p.Handle, description)
			described[p.Handle].Delete(description)
		}
		of, on, nodesOf := map[mooring.Placement]int{}, map[mooring.Placement]int{}, map[string]bool{}
		handles, nodes := map[string]bool{}, map[string]bool{}
		for handle, descriptions := range described {
			if len(descriptions) > 0 {
				handles[handle] = true
			}
		}
		for other, value := range plain {
			if handles[other.Handle], nodes[other.Node] = true, true; other.Handle == p.Handle {
				of[other], nodesOf[other.Node] = value, true
			}
			if other.Node == p.Node {
				on[other] = value
			}
		}
		for method, agrees := range map[string]bool{
			"Get":          m.Get(p) == plain[p],
			"Of":           maps.Equal(maps.Collect(m.Of(p.Handle)), of),
			"NodesOf":      slices.Equal(sorted(m.NodesOf(p.Handle)), sorted(maps.Keys(nodesOf))),
			"On":           slices.Equal(sorted(m.On(p.Node)), sorted(maps.Keys(on))),
			"All":          slices.Equal(sorted(m.All()), sorted(maps.Keys(plain))),
			"Handles":      slices.Equal(sorted(m.Handles()), sorted(maps.Keys(handles))),
			"Nodes":        slices.Equal(sorted(m.Nodes()), sorted(maps.Keys(nodes))),
			"HasHandle":    m.HasHandle(p.Handle) == handles[p.Handle],
			"Descriptions": slices.Equal(sorted(m.Descriptions(p.Handle)), sorted(maps.Keys(described[p.Handle]))),
			"HasNode":      m.HasNode(p.Node) == nodes[p.Node],
		} {
			if !agrees {
				t.Fatalf("step %d: %s is wrong for %+v among %v", step, method, p, plain)
			}
		}
	}
}

func TestDeletingEachPlacementAsItIsYieldedEmptiesTheMap(t *testing.T) {
	var m placements.Map[int, int]
	for i := range 12 {
		m.Set(mooring.Placement{Handle: fmt.Sprint(i % 3), Node: fmt.Sprint(i % 4)}, i)
	}
	for p := range m.All() {
		m.Delete(p)
	}
	if left := sorted(m.All()); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}
