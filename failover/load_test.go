package failover_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/harness"
	"github.com/k8s-mooring/mooring/test/objects"
)

const crowd = 20

type countingChecker struct {
	mooring.Backend
	asked *atomic.Int32
}

func (c countingChecker) MachineState(context.Context, mooring.Machine) (mooring.MachineState, error) {
	c.asked.Add(1)
	return mooring.MachineRunning, nil
}

// crowdedNode runs many pods with these claims on n0, beside one that stays. It counts what failover asks.
func crowdedNode(h *H, claims ...string) (recordReads, machineChecks *atomic.Int32) {
	recordReads, machineChecks = new(atomic.Int32), new(atomic.Int32)
	client := h.API().Connect(fake.Link{Intercept: func(r fake.Request, serve func() error) error {
		if r.Resource == "volumeattachments" {
			recordReads.Add(1)
		}
		return serve()
	}})
	mover, err := failover.New(client, countingChecker{h.Backend(), machineChecks}, failover.Config{Driver: fake.Driver, Logger: harness.Silent()})
	h.Must(err)
	h.Run(mover.Start)
	h.AddPod("stays", "n0", "data")
	for i := range crowd {
		h.AddWorkload(fake.StatefulSet, fmt.Sprint("w", i), "n0", claims...)
	}
	time.Sleep(time.Minute)
	return recordReads, machineChecks
}

func TestTheRecordsOfHeldPodsAreReadOnce(t *testing.T) {
	cluster(t, func(h *H) {
		h.AddPersistentVolume("san", objects.Spec("san.example", "lun"))
		reads, _ := crowdedNode(h, "data", "san")
		h.Lose("n0")
		time.Sleep(time.Hour)
		h.Expect(len(h.Events("FailoverBlocked")) == crowd && reads.Load() <= crowd, "held pods and one read each, got %d", reads.Load())
	})
}

func TestTheBackendIsAskedAboutAMachineOnceForAllItsPods(t *testing.T) {
	cluster(t, func(h *H) {
		_, checks := crowdedNode(h, "data")
		h.ReplaceNode("n0")
		h.Register("n0", "")
		markDown(h)
		time.Sleep(time.Hour)
		before := checks.Load()
		time.Sleep(time.Minute)
		asked := checks.Load() - before
		h.Expect(asked > 0 && asked < crowd, "a few calls a minute, got %d", asked)
	})
}
