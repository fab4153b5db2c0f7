package suites

import (
	"slices"
	"testing"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
)

// A bubble also fails if any goroutine outlives the test, so these show that none outlives Start.
func TestOnTheFake(t *testing.T) {
	for _, c := range slices.Concat(API, Volumes, Drains) {
		t.Run(c.Name, func(t *testing.T) {
			harness.Bubble(t, fake.Config{Cloud: fake.NewCloud(fake.CloudConfig{NonFencing: c.NonFencing})}, c.Run)
		})
	}
}
