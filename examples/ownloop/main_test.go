package main

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestTheLoopSeesEverySceneThroughWithNoViolation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(&out); err != nil || !strings.HasSuffix(out.String(), "n1 alone can write.\n") {
			t.Fatalf("%v, after:\n%s", err, &out)
		}
	})
}
