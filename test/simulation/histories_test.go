package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k8s-mooring/mooring/reconciler"
)

var (
	histories = flag.Uint64("histories", 200, "how many histories to run")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

// turn is a move, the seed of its details, and the time that passes after it.
type turn struct {
	move  *move
	seed  uint64
	pause time.Duration
}

type script struct {
	seed    uint64
	setting setting
	turns   []turn
}

func write(seed uint64) script {
	r := rand.New(rand.NewPCG(seed, 0))
	s := script{seed: seed, setting: setting{
		mode:         pick(r, reconciler.Sidecar, reconciler.Standalone),
		nodes:        pick(r, 2, 2, 3, 4),
		unfenced:     pick(r, nil, nil, []string{pick(r, volumes...)}, volumes),
		bare:         r.IntN(3) == 0,
		failover:     r.IntN(2) == 0,
		maxCalls:     pick(r, 0, 0, 2),
		attachLimit:  pick(r, 0, 0, 0, 2),
		latency:      pick(r, 0, 5*time.Millisecond, 300*time.Millisecond, 4*time.Second),
		status:       pick(r, 0, 0, 10*time.Second),
		stopping:     pick(r, 0, 3*time.Second),
		borrowed:     r.IntN(5) == 0,
		focused:      r.IntN(2) == 0,
		slowList:     pick(r, "", "", "", pick(r, watched...)),
		habits:       someHabits(r),
		early:        r.IntN(2) == 0,
		apart:        r.IntN(4) == 0,
		counterBoots: r.IntN(4) == 0,
		sharedUUID:   r.IntN(4) == 0,
	}}
	if s.setting.mode == reconciler.Sidecar {
		s.setting.stock = pick(r, "", before138, from138)
	}
	// Leaving some kinds of move out of a history lets the others pile up in ways that they otherwise would not.
	var deck []*move
	for i := range moves {
		if i < 2 || r.IntN(3) > 0 {
			deck = append(deck, slices.Repeat([]*move{&moves[i]}, moves[i].weight)...)
		}
	}
	for range 10 + r.IntN(30) {
		pause := pick(r, 0, 2*time.Millisecond, 10*time.Millisecond, 10*time.Millisecond, 300*time.Millisecond, 2*time.Second, 15*time.Second, time.Minute)
		s.turns = append(s.turns, turn{pick(r, deck...), r.Uint64(), pause/2 + time.Duration(r.Int64N(int64(pause)+1))})
	}
	return s
}

func (s script) play(t *testing.T) (v verdict) {
	synctest.Test(t, func(*testing.T) {
		w := newWorld(s.setting, s.seed)
		defer func() { v = w.close() }()
		w.secondLeader(nil)
		for _, turn := range s.turns {
			turn.move.play(w, rand.New(rand.NewPCG(turn.seed, 0)))
			time.Sleep(turn.pause)
		}
		for _, phase := range []func(){w.endFaults, w.checkSettled, w.checkIndependence, w.checkNothingLeaks} {
			if !w.failed() {
				phase()
			}
		}
	})
	return v
}

// shrink drops turns for as long as the history still fails. Goroutines that wake at the same
// fake instant run in any order, so each candidate gets a few tries.
func (s script) shrink(t *testing.T, v verdict) (script, verdict) {
	const tries = 3
	for size := len(s.turns) / 2; size > 0; size /= 2 {
		for i := len(s.turns) - size; i >= 0; i -= size {
			smaller := s
			smaller.turns = slices.Delete(slices.Clone(s.turns), i, i+size)
			for range tries {
				if again := smaller.play(t); again.breach != "" && again.breach[:2] == v.breach[:2] {
					s, v = smaller, again
					break
				}
			}
		}
	}
	return s, v
}

func TestHistoriesKeepThePromises(t *testing.T) {
	// The heap is tiny, so by default it would be collected all the time.
	usual := debug.SetGCPercent(1000)
	t.Cleanup(func() { debug.SetGCPercent(usual) })
	var next atomic.Uint64
	var failed atomic.Bool
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint(worker), func(t *testing.T) {
			t.Parallel()
			for i := next.Add(1) - 1; i < *histories && !failed.Load(); i = next.Add(1) - 1 {
				s := write(*firstSeed + i)
				if v := s.play(t); v.breach != "" && !failed.Swap(true) {
					s, v = s.shrink(t, v)
					t.Fatalf("seed %d: %s\nreplay with -seed=%d -histories=1 -count=20\n%+v\n%s", s.seed, v.breach, s.seed, s.setting, v.history)
				}
			}
		})
	}
}
