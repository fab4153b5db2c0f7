// Nodeloss runs a Controller on the fake cluster, loses a node in three ways, and prints
// what the cloud and the kubelets saw. It needs no set-up.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
)

type story struct {
	title string
	play  func(*stage)
}

var stories = []story{
	{"A node is deleted before its pods", func(s *stage) {
		s.do("the cloud destroys the machine, and frees its disk", func() { s.Destroy("n0") })
		s.do("Node n0 is deleted; the pod is still there", func() { s.DeleteNode("n0") })
		s.await("n0's record is gone, and nothing was attached back", s.noRecordOn("n0"))
		s.replacePod()
	}},
	{"A node is added back", func(s *stage) {
		s.do("the machine is recreated with no disk, and registers as n0 again", func() { s.RecreateNode("n0") })
		s.await("pod db has its disk mounted on n0 again", func() bool { return len(s.Cloud().Writers("data")) == 1 })
	}},
	{"A node is unreachable", func(s *stage) {
		s.do("n0 is cut off from the API server, and goes on writing", func() { s.Partition("n0") })
		s.await("Kubernetes notices: n0 is Ready=Unknown", func() bool { return s.RunsOn("db") == "" })
		s.replacePod()
	}},
}

// stage is a cluster on which pod db runs on n0 with the volume data.
type stage struct {
	*fake.Cluster
	controller *reconciler.Controller
	lines      []line
	err        error
}

type line struct {
	at   time.Time
	text string
}

func (s *stage) do(what string, action func()) {
	s.lines = append(s.lines, line{time.Now(), what})
	action()
}

func (s *stage) await(what string, cond func() bool) {
	if err := s.Await(30*time.Second, cond); err != nil {
		s.err = errors.Join(s.err, fmt.Errorf("waiting until %s: %w", what, err))
		return
	}
	s.lines = append(s.lines, line{time.Now(), what})
}

func (s *stage) noRecordOn(node string) func() bool {
	return func() bool {
		return !slices.ContainsFunc(s.controller.Explain("data"), func(e reconciler.Explanation) bool { return e.Node == node })
	}
}

func (s *stage) replacePod() {
	s.do("pod db is removed, and db-2 is scheduled to n1", func() {
		s.ForceDeletePod("db")
		s.AddPod("db-2", "n1", "data")
	})
	s.await("pod db-2 runs on n1", func() bool { return s.RunsOn("db-2") == "n1" })
}

func (st story) tell(out io.Writer) error {
	// A real cluster takes 50 s to notice a silent node. This one takes little more than one.
	s := &stage{Cluster: fake.NewCluster(fake.Config{LeaseDuration: time.Second})}
	var err error
	s.controller, err = reconciler.New(s, s.Backend(), reconciler.Config{Driver: fake.Driver, Mode: reconciler.Standalone})
	if err != nil {
		return errors.Join(err, s.Close())
	}
	s.Run(s.controller.Start)
	s.AddNodes("n0", "n1")
	s.AddVolume("data")
	s.do("pod db is scheduled to n0", func() { s.AddPod("db", "n0", "data") })
	s.await("pod db runs on n0", func() bool { return s.RunsOn("db") == "n0" })
	st.play(s)

	for _, call := range s.Cloud().Calls() {
		text := fmt.Sprintf("  mooring: %s %s, machine %s", call.Op, call.Handle, call.Machine)
		if call.Force {
			text += " (forced)"
		}
		s.lines = append(s.lines, line{call.At, text})
	}
	slices.SortStableFunc(s.lines, func(a, b line) int { return a.at.Compare(b.at) })
	var timeline strings.Builder
	timeline.WriteString(st.title + "\n")
	for _, l := range s.lines {
		fmt.Fprintf(&timeline, "%8.3f s  %s\n", l.at.Sub(s.lines[0].at).Seconds(), l.text)
	}
	_, err = fmt.Fprintf(out, "%sViolations seen by the cloud: %d\n\n", timeline.String(), len(s.Cloud().Violations()))
	return errors.Join(err, s.err, s.Close())
}

func run(out io.Writer) error {
	for _, st := range stories {
		if err := st.tell(out); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	klog.SetLogger(klog.Logger{}) // the timeline says it all
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
