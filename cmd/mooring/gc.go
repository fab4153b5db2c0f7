package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

func tuneGC(tune func()) {
	if os.Getenv("GOGC") == "" {
		tune()
	}
}

// loosenGC suits a command, which keeps nearly all that it reads until it ends.
func loosenGC() { debug.SetGCPercent(400) }

// tightenGC suits the sidecar. It runs again after each collection.
func tightenGC() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(headroom(live[0].Value.Uint64()))
	runtime.AddCleanup(new([32]byte), func(struct{}) { tightenGC() }, struct{}{})
}

// headroom is how many percent the sidecar's heap may grow between collections. A large one is mostly
// long-lived caches, and needs little. With as little, a small one would be collected all through a burst.
func headroom(live uint64) int {
	const least, goal, smallest = 30, 48 << 20, 4 << 20
	return max(least, int(100*goal/max(live, smallest))-100)
}
