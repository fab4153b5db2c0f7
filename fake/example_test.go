package fake_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

func ExampleCloud() {
	cloud := fake.NewCloud(fake.CloudConfig{NonFencing: true})
	cloud.Inject(fake.Fault{Kind: fake.FailAfter, Times: 1})
	for _, id := range []string{"i-0", "i-1"} {
		cloud.StartMachine(id)
		_, err := cloud.Attach(context.Background(), mooring.Attachment{Volume: mooring.Volume{Handle: "data"}, Machine: mooring.Machine{NodeID: id}})
		fmt.Println(err)
	}
	fmt.Println(cloud.Violations())
	// Output:
	// injected fault
	// <nil>
	// [two writers: volume data on machine "i-1" was attached while it is on i-0]
}

// This is the test that docs/testing.md shows.
func TestAVolumeLeavesALostNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.ForTest(t, fake.Config{}) // or fake.Config{Backend: yours}
		controller, err := reconciler.New(cluster, cluster.Backend(), reconciler.Config{Driver: fake.Driver})
		if err != nil {
			t.Fatal(err)
		}
		cluster.Run(controller.Start)
		cluster.AddNodes("n0", "n1")
		cluster.AddVolume("data")
		cluster.AddWorkload(fake.ReplicaSet, "db", "n0", "data")
		time.Sleep(time.Second)

		cluster.Partition("n0")
		time.Sleep(7 * time.Minute) // Kubernetes notices, and evicts the pod
		if node := cluster.RunsOn(cluster.PodOf("db")); node != "n1" {
			t.Fatalf("the pod runs on %q: %+v", node, controller.Explain("data"))
		}
	})
}
