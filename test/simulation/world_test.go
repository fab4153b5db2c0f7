package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/objects"
)

const (
	sharedVolume  = "shared"
	leaseDuration = 40 * time.Second
)

var volumes = []string{"a", sharedVolume, "b", "c"}

// setting is what stays the same throughout a history.
type setting struct {
	mode                      reconciler.Mode
	nodes                     int
	unfenced                  []string
	bare, failover, borrowed  bool
	maxCalls, attachLimit     int
	latency, status, stopping time.Duration
	habits                    fake.Habits
	// stock is the release whose attach/detach controller runs, if any.
	stock release
	// early is early detection. apart gives failover watches of its own.
	early, apart             bool
	counterBoots, sharedUUID bool
	// focused aims most moves at one node and two volumes, so that their troubles overlap.
	focused bool
	// slowList is the resource, if any, that a process takes long to list when it starts.
	slowList string
}

type world struct {
	setting setting
	cluster *fake.Cluster
	cloud   *fake.Cloud
	checker *checker
	weather *weather
	nodes   []string

	processes []*process
	// undo ends the faults that are in force.
	undo []func()
	// machines has every machine that there has been.
	machines []string
	// requests has the VolumeAttachments that the other writer made.
	requests []string
	// disturbed has, for each node, when it was last given work that a drain need not wait for.
	disturbed map[string]time.Time
	serial    int
	// cutOff has the nodes that have ever been, jammed those whose unmounts fail, and neverJams those whose must not.
	cutOff, jammed, neverJams map[string]bool
	drifted                   bool
	stopStock                 func()
	// stockWrote is when the model of the stock controller last did. The checker's lock guards it.
	stockWrote time.Time
	// nodeWrites lets the checker tell who writes a Node.
	nodeWrites sync.Mutex
}

func newWorld(s setting, seed uint64) *world {
	cloud := fake.NewCloud(fake.CloudConfig{Latency: s.latency, AttachLimit: s.attachLimit, Habits: s.habits})
	w := &world{
		setting: s, cloud: cloud, disturbed: map[string]time.Time{},
		cutOff: map[string]bool{}, jammed: map[string]bool{}, neverJams: map[string]bool{},
		weather: &weather{random: rand.New(rand.NewPCG(seed, 1))},
		cluster: fake.NewCluster(fake.Config{
			Cloud: cloud, LeaseDuration: leaseDuration, EvictAfter: time.Minute, StatusInterval: s.status, StopTime: s.stopping,
			CounterBootIDs: s.counterBoots, SharedSystemUUID: s.sharedUUID,
		}),
	}
	w.checker = newChecker(w.cluster, leaseDuration)
	w.checker.machineCheck = 2 * s.latency
	for i := range s.nodes {
		w.addNode(fmt.Sprintf("n%d", i))
		w.cluster.SetZone([]string{"a", "b"}[i%2], w.nodes[i])
	}
	for _, handle := range volumes {
		w.addVolume(handle)
		cloud.SetFencing(handle, !slices.Contains(s.unfenced, handle))
	}
	w.cluster.AddPersistentVolume(foreignClaim, objects.Spec("other.example", "x"))
	if s.stock != "" {
		w.stopStock = w.cluster.Run(w.runStock)
	}
	return w
}

func (w *world) addNode(name string) {
	w.cluster.AddNodes(name)
	w.nodes, w.machines = append(w.nodes, name), append(w.machines, w.cluster.MachineID(name))
}

func (w *world) addVolume(handle string) {
	if isShared(handle) {
		w.cluster.AddVolume(handle, v1.ReadWriteMany)
	} else {
		w.cluster.AddVolume(handle)
	}
}

func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprintf("%s%d", prefix, w.serial)
}

func (w *world) say(format string, args ...any) {
	w.checker.locked(func() { w.checker.log("> "+format, args...) })
}

func (w *world) fail(format string, args ...any) {
	w.checker.locked(func() { w.checker.breach(format, args...) })
}

func (w *world) must(err error) {
	if err != nil {
		w.fail("the simulation itself failed: %v", err)
	}
}

func (w *world) failed() (failed bool) {
	w.checker.locked(func() { failed = len(w.checker.breaches) > 0 })
	return failed
}

// verdict is the first breach, or "", and everything that led to it.
type verdict struct{ breach, history string }

func (w *world) close() verdict {
	if joined, ok := w.cluster.Close().(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			// The checker judges overlap for each process, and mounts with allowance for slow requests.
			if v, ok := errors.AsType[fake.Violation](err); !ok || v.Kind != fake.OverlappingCalls && !w.isRevivalRace(v) && (v.Kind != fake.TwoWriters || len(w.checker.landsLate) == 0) {
				w.fail("%v", err)
			}
		}
	}
	time.Sleep(slowListTime + maxLatency) // client-go's informers do not wait for a list that is under way
	if len(w.checker.breaches) == 0 {
		return verdict{}
	}
	history := w.checker.history
	end := slices.IndexFunc(history, func(line string) bool { return strings.Contains(line, "!!!") })
	return verdict{breach: w.checker.breaches[0], history: strings.Join(history[:end+1], "\n")}
}

// isRevivalRace is a fenced detach that met a kubelet which had only just come back.
func (w *world) isRevivalRace(v fake.Violation) bool {
	return v.Kind == fake.DetachUnderMount && strings.Contains(v.Error(), "in touch") && !slices.Contains(w.setting.unfenced, v.Handle)
}
