package feed

import (
	"maps"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestTheSinkEndsUpWithTheLastWholeList(t *testing.T) {
	// Each list is of names with their versions. One that ends in "..." breaks off.
	for _, lists := range [][]string{
		{"a1 b1", "a1 c1"},
		{"a1 b1 c1 ...", "a1 b2 d1"},
		{"a1 b1 ...", "a2 c1 ...", "a2 b1", "b2"},
		{"a1 b1", "a2 ...", "a1 b2", ""},
	} {
		held := map[string]string{}
		s := &store[*v1.Node]{synced: make(chan struct{}), sink: Sink[*v1.Node]{
			Lock:   &sync.Mutex{},
			Set:    func(node *v1.Node) { held[node.Name] = node.ResourceVersion },
			Delete: func(key types.NamespacedName, _ *v1.Node) { delete(held, key.Name) },
		}}
		for _, list := range lists {
			s.beginList()
			list, breaksOff := strings.CutSuffix(list, "...")
			want := map[string]string{}
			for item := range strings.FieldsSeq(list) {
				want[item[:1]] = item[1:]
				s.takePage([]*v1.Node{{Name: item[:1], ResourceVersion: item[1:]}})
			}
			if breaksOff {
				continue
			}
			if err := s.Replace(nil, "1"); err != nil || !maps.Equal(held, want) {
				t.Errorf("%q: got %v after %q: %v", lists, held, list, err)
			}
		}
		for name := range maps.Clone(held) {
			if err := s.Delete(&v1.Node{Name: name}); err != nil || held[name] != "" {
				t.Errorf("%q: %s outlives its deletion: %v", lists, name, err)
			}
		}
	}
}
