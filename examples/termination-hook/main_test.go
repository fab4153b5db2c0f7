package main

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestTheHookIsAnsweredByWhatTheDrainFound(t *testing.T) {
	for i, inOrder := range [][]string{
		{"attempt 1: blocked: 1 pod held by a disruption budget", "attempt 2", "drained", "CONTINUE", "runs on n1"},
		{"attempt 3: blocked: 1 pod held by a disruption budget", "ABANDON, after 1"},
		{"the node is unreachable", "powering the machine off", "CONTINUE", "runs on n1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var said string
			if err := scenes[i].play(t.Context(), func(line string) { said += line + "\n" }); err != nil {
				t.Fatal(err)
			}
			rest := said
			for _, text := range inOrder {
				var found bool
				if _, rest, found = strings.Cut(rest, text); !found {
					t.Fatalf("%s: %q is missing or out of order in:\n%s", scenes[i].title, text, said)
				}
			}
		})
	}
}
