// Ownloop is a storage controller made of the two caches and the decision alone, with no
// reconciler.Controller. It runs on the fake cluster, where it meets a deleted Node, that Node's
// return, and an unreachable node. loop.go is the controller, and this file the story.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/k8s-mooring/mooring/fake"
)

func run(out io.Writer) error {
	// A real cluster takes 50 s to notice a silent node. This one takes little more than one.
	cluster := fake.NewCluster(fake.Config{LeaseDuration: time.Second})
	cluster.AddNodes("n0", "n1")
	cluster.AddVolume("data")
	l := newLoop(cluster, cluster.Backend(), fake.Driver)
	cluster.Run(l.run)

	writer := func(id string) func() bool {
		return func() bool { return slices.Equal(cluster.Cloud().Writers("data"), []string{id}) }
	}
	lose := func() { cluster.Partition("n0") }
	noticed := func() bool { return cluster.RunsOn("db") == "" }
	for _, scene := range []struct {
		event, outcome string
		happen         func()
		until          func() bool
	}{
		{"Pod db comes to n0", "it mounts its volume", func() { cluster.AddPod("db", "n0", "data") }, func() bool { return cluster.RunsOn("db") == "n0" }},
		{"n0 falls silent", "Kubernetes notices", lose, noticed},
		{"Its Node is deleted", "the volume is detached", func() { cluster.DeleteNode("n0") }, func() bool { return len(cluster.AttachedTo("data")) == 0 }},
		{"The Node returns", "db has its volume back", func() { cluster.RecreateNode("n0") }, func() bool { return cluster.RunsOn("db") == "n0" && writer("i-n0")() }},
		{"n0 is cut off, and goes on writing", "Kubernetes notices", lose, noticed},
		{"db is replaced on n1", "n1 alone can write", func() { cluster.ForceDeletePod("db"); cluster.AddPod("db-2", "n1", "data") }, writer("i-n1")},
	} {
		scene.happen()
		if err := cluster.Await(30*time.Second, scene.until); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", scene.event, err), cluster.Close())
		}
		if _, err := fmt.Fprintf(out, "%s: %s.\n", scene.event, scene.outcome); err != nil {
			return errors.Join(err, cluster.Close())
		}
	}
	return cluster.Close()
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
