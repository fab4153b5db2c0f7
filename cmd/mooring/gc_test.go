package main

import "testing"

func TestOnlyALargeHeapIsKeptTight(t *testing.T) {
	for live, want := range map[uint64]int{0: 1100, 12 << 20: 300, 32 << 20: 50, 40 << 20: 30, 1 << 30: 30} {
		if got := headroom(live); got != want {
			t.Errorf("%d bytes get %d%%, want %d%%", live, got, want)
		}
	}
}
