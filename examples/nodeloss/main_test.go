package main

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestEachStoryEndsWithThePodRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(&out); err != nil {
			t.Fatal(err)
		}
		for text, want := range map[string]int{
			"pod db-2 runs on n1": 2, "mounted on n0 again": 1, "detach data, machine i-n0 (forced)": 2, "Violations seen by the cloud: 0": 3,
		} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q appears %d times, want %d:\n%s", text, got, want, &out)
			}
		}
	})
}
