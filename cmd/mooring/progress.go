package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/k8s-mooring/mooring/drain"
	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	redrawInterval = 200 * time.Millisecond
	// lineInterval keeps a log from getting a line for each of a hundred pods.
	lineInterval = time.Second
	clearLine    = "\r\x1b[K"
)

// progress shows a drain on one line that it redraws, on a terminal, and elsewhere as a line for each change.
type progress struct {
	out      io.Writer
	node     string
	attempts int
	// width is nil if out is not a terminal.
	width   func() int
	began   time.Time
	stop    chan struct{}
	stopped sync.WaitGroup

	mu            sync.Mutex
	status, shown string
}

// terminal returns out if it can be redrawn, and otherwise nil.
func terminal(out io.Writer) *os.File {
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

func newProgress(out io.Writer, node string, attempts int) *progress {
	p := &progress{out: out, node: node, attempts: attempts, began: time.Now(), stop: make(chan struct{})}
	interval := lineInterval
	if file := terminal(out); file != nil {
		interval = redrawInterval
		p.width = func() int {
			columns, _, _ := term.GetSize(int(file.Fd()))
			return max(cmp.Or(columns, 80), 10)
		}
	}
	p.stopped.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				p.draw()
			case <-p.stop:
				return
			}
		}
	})
	return p
}

func (p *progress) update(result drain.Result, err error) {
	if result.Done() {
		return
	}
	status := "waiting for " + strings.TrimPrefix(result.String(), "blocked: ")
	if err != nil {
		status = "retrying: " + text.Line(err.Error())
	}
	if result.Attempt > 1 {
		status = fmt.Sprintf("attempt %d of %d, %s", result.Attempt, p.attempts, status)
	}
	p.mu.Lock()
	first := p.status == ""
	p.status = status
	p.mu.Unlock()
	if first {
		p.draw()
	}
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.width != nil:
		line := fmt.Sprintf("node/%s %s %s", p.node, time.Since(p.began).Truncate(time.Second), p.status)
		say(p.out, clearLine+text.Clean(line, p.width()-1))
	case p.status != p.shown:
		say(p.out, "node/"+p.node+": "+p.status+"\n")
	}
	p.shown = p.status
}

func (p *progress) close() {
	close(p.stop)
	p.stopped.Wait()
	if p.width != nil {
		say(p.out, clearLine)
	}
}

var podAdvice = map[drain.PodReason]string{
	drain.NoController:   "has no controller to replace it; --force evicts it",
	drain.EmptyDir:       "has emptyDir data; --delete-emptydir-data evicts it",
	drain.Budget:         "is protected by disruption budget",
	drain.EvictionFailed: "could not be evicted:",
	drain.Terminating:    "is still terminating",
	drain.Queued:         "is to be evicted after the others",
}

// summary names everything, where the status line names only the first few.
func summary(node string, result drain.Result) string {
	var lines []string
	if result.Done() {
		lines = append(lines, "node/"+node+": "+result.String())
	}
	if result.Outcome == drain.DrainedUnreachable {
		lines = append(lines, "Its pods may still be running. Power the machine off, then run: mooring mark-down "+node)
	}
	for _, pod := range result.Pods {
		lines = append(lines, fmt.Sprintf("pod %s/%s %s %s", pod.Namespace, pod.Name, podAdvice[pod.Reason], pod.Detail))
	}
	for _, volume := range result.Volumes {
		lines = append(lines, strings.TrimSuffix("volume "+volume.Name+" is still attached: "+volume.Reason, ": "))
	}
	if len(result.Volumes) > 0 {
		lines = append(lines, "For the reasons, run: mooring explain node/"+node)
	}
	var all strings.Builder
	for _, line := range lines {
		all.WriteString(strings.TrimSpace(text.Line(line)) + "\n")
	}
	return all.String()
}
