package reconciler_test

import (
	"fmt"
	"time"

	"github.com/k8s-mooring/mooring/actualstate"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/objects"
)

func ExampleDecide() {
	const driver = "disk.example.com"
	desired, actual, now := desiredstate.New(driver, nil), actualstate.New(driver, nil), time.Now()
	pv, claim := objects.Bound("data", objects.Spec(driver, "vol-1"))
	desired.SetPersistentVolume(pv)
	desired.SetClaim(claim)
	for _, node := range []string{"n0", "n1"} {
		desired.SetNode(objects.Node(node))
		desired.SetPod(objects.Pod("db-"+node, node, "data"), now)
		actual.SetNode(objects.Node(node), now)
		actual.SetCSINode(objects.CSINode(node, driver, "i-"+node), now)
	}
	actual.Advance(now)

	for _, step := range reconciler.Decide(desired, actual, reconciler.Policy{Driver: driver}, "vol-1", now) {
		fmt.Printf("%s: %s%s\n", step.Node, step.Action, step.Wait.Reason)
	}
	// Output:
	// n0: Attach
	// n1: HeldElsewhere
}
