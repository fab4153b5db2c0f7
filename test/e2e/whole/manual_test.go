package whole_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

const manual = "docs/replacing-external-attacher.md"

// reader is a user who types each command of the manual in turn.
type reader struct {
	*trial
	commands []string
	// names turns the manual's examples into this cluster's.
	names *strings.Replacer
}

func openManual(u *trial) *reader {
	page, err := os.ReadFile(filepath.Join(lab.Root, manual))
	u.Must(err)
	blocks := func(language string) (all string) {
		for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(page, -1) {
			all += string(match[1])
		}
		return all
	}
	overlay := u.Overlay(strings.NewReplacer("../your-driver", "$ROOT/test/e2e/whole/"+usersDriver, "../mooring", "$ROOT").Replace(blocks("yaml")))
	return &reader{
		trial: u, commands: slices.Collect(strings.Lines(blocks("sh"))),
		names: strings.NewReplacer("disk.example.com", fake.Driver, " n0", " "+u.home.Name, "with-mooring", overlay, "your-driver", usersDriver),
	}
}

// next takes the next command, which must begin so.
func (r *reader) next(beginning string) (args []string) {
	r.T.Helper()
	if len(r.commands) == 0 || !strings.HasPrefix(r.commands[0], beginning) {
		r.T.Fatalf("%s should go on with %q, and has %q", manual, beginning, r.commands)
	}
	args, r.commands = strings.Fields(r.names.Replace(r.commands[0]))[1:], r.commands[1:]
	return args
}

// try reports whether a command exits with this code, and says all of this.
func (r *reader) try(args []string, exitCode int, parts ...string) (output string, ok bool) {
	output, code := r.Mooring(args...)
	return output, code == exitCode && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(output, part) })
}

func (r *reader) expect(args []string, exitCode int, parts ...string) {
	r.T.Helper()
	output, ok := r.try(args, exitCode, parts...)
	if r.T.Logf("$ mooring %s\n%s", strings.Join(args, " "), output); !ok {
		r.T.Fatalf("want exit code %d and %q", exitCode, parts)
	}
}

// repeat types a command until it succeeds and says all of this.
func (r *reader) repeat(args []string, parts ...string) {
	r.T.Helper()
	deadline := time.Now().Add(whole.Patience)
	for ticks := time.Tick(2 * time.Second); time.Now().Before(deadline); <-ticks {
		if _, ok := r.try(args, 0, parts...); ok {
			break
		}
	}
	r.expect(args, 0, parts...)
}

func TestTheManualsCommandsSwapRecoverAndRollBack(t *testing.T) {
	r := openManual(beginTrial(t))
	began, victim := time.Now(), r.home

	r.expect(r.next("mooring check"), 0, "external-attacher runs in Deployment storage/disk-controller", "lacks", "waits until someone runs mooring mark-down")
	r.Kubectl(r.next("kubectl apply")...)
	r.controller.AwaitRollout()
	r.db.AwaitWriteFrom(victim)
	r.repeat(r.next("mooring check"), "Mooring runs in", "has all that Mooring needs", "held by storage/disk-controller-", "1 attachment would stay in place")

	victim.CutPower()
	r.repeat(r.next("mooring status"), "Unreachable", "mooring explain node/"+victim.Name)
	r.expect(r.next("mooring explain"), 0, "node "+victim.Name+" is Unreachable", "a detach does not fence", "nothing will happen by itself", "mooring mark-down "+victim.Name)
	r.expect(append(r.next("mooring mark-down"), "--yes"), 0, "volume db is free", "pod default/db-0 is deleted")
	r.home = r.db.AwaitWriteElsewhere(victim).Machine

	rollback := r.next("mooring check")
	r.expect(rollback, 1, "node/"+victim.Name+" has db")
	victim.PowerOn()
	victim.AwaitReady()
	r.repeat(rollback, "0 failures")
	r.Kubectl(r.next("kubectl apply")...)
	r.controller.AwaitRollout()
	r.expectTemplate(r.original)
	r.db.AwaitWriteFrom(r.home)
	r.Kubectl(r.next("kubectl delete")...)

	if stints := r.db.Disk.Stints(); len(stints) != 2 || len(r.commands) > 0 {
		t.Errorf("the disk's log is %v, and these commands were not typed: %q", stints, r.commands)
	}
	t.Log("it took", time.Since(began).Round(time.Second))
}
