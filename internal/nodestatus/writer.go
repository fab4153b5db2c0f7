// Package nodestatus keeps each Node's volumesAttached, and the driver's annotations on it, in line with the decision.
package nodestatus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/apierr"
	"github.com/k8s-mooring/mooring/internal/cluster"
	"github.com/k8s-mooring/mooring/internal/patch"
	"github.com/k8s-mooring/mooring/internal/pause"
)

const (
	maxWrites = 32
	// linger is the longest that a write to a Node waits for that node's other actions to join it.
	// While the API server is the limit they are slower to come, and each write that is saved speeds up the rest.
	linger, crowdedLinger = 100 * time.Millisecond, 500 * time.Millisecond
	// idleLinger is that for entries which no kubelet waits for yet. It is a kubelet's status interval.
	idleLinger = 10 * time.Second
	// conflictTries is how often one pass goes on after losing to another writer of the Node.
	conflictTries = 5
	passTimeout   = time.Minute
)

// Writer runs one goroutine for each Node that needs writing. It is safe for concurrent use.
type Writer struct {
	ctx     context.Context
	model   *cluster.Model
	load    Load
	slots   chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	nodes   map[string]*pending
	repairs map[string]repairs
	sweptAt time.Time
}

// Load returns how many of a node's actions are running, whether more are queued,
// whether those are next in line, and whether many actions wait for the API server.
type Load func(node string) (running int, queued, next, crowded bool)

// pending is the work on one Node.
type pending struct {
	dirty bool
	// awaited is false while all that is to be written has come from [Writer.Offer].
	awaited bool
	// flushes are the detaches that wait for a live read. If one is a rescue, the write waits for no slot.
	flushes []chan error
	rescue  bool
	wake    chan struct{}
	// err is the last failure. While backingOff, a detach fails at once and frees its slot.
	err        error
	backingOff bool
}

// New returns a Writer whose goroutines end with ctx.
func New(ctx context.Context, model *cluster.Model, load Load) *Writer {
	return &Writer{ctx: ctx, model: model, load: load, slots: make(chan struct{}, maxWrites), nodes: map[string]*pending{}, repairs: map[string]repairs{}}
}

// Wait returns once its goroutines have ended. No other method may be called from then on.
func (w *Writer) Wait() { w.running.Wait() }

// Sync starts a write to the Node. It returns why the last one failed, if it did.
func (w *Writer) Sync(name string) error { return w.ask(name, true) }

// Offer is Sync for a new entry whose volume the kubelet has yet to report in use. It looks for the entry only after that.
func (w *Writer) Offer(name string) error { return w.ask(name, false) }

func (w *Writer) ask(name string, awaited bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.start(name, awaited).err
	if _, throttled := apierr.Throttled(err); throttled { // that is no volume's fault
		return nil
	}
	return err
}

// Flush returns once the Node is in line, and the model has seen a read of it that began after this call.
func (w *Writer) Flush(ctx context.Context, name string, rescue bool) error {
	flushed := make(chan error, 1)
	w.mu.Lock()
	p := w.start(name, true)
	if p.backingOff {
		flushed <- p.err
	} else {
		p.flushes, p.rescue = append(p.flushes, flushed), p.rescue || rescue
	}
	w.mu.Unlock()
	pause.Signal(p.wake)
	select {
	case err := <-flushed:
		return err
	case <-ctx.Done():
		return fmt.Errorf("wait for the status of node %s to be written: %w", name, ctx.Err())
	}
}

// ActionEnded says that one of a node's actions has ended, so that a write need not wait for it. After a call, a write is no repair.
func (w *Writer) ActionEnded(name string, called, rescue bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if called {
		delete(w.repairs, name)
	}
	if p := w.nodes[name]; p != nil {
		p.rescue = p.rescue || rescue
		pause.Signal(p.wake)
	}
}

func (w *Writer) start(name string, awaited bool) *pending {
	p := w.nodes[name]
	if p == nil {
		p = &pending{wake: make(chan struct{}, 1)}
		w.nodes[name] = p
		w.running.Go(func() { w.run(name, p) })
	}
	if p.dirty = true; awaited && !p.awaited {
		p.awaited = true
		pause.Signal(p.wake)
	}
	return p
}

func (w *Writer) run(name string, p *pending) {
	for failures := 0; w.gather(name, p) == nil; {
		changed, done, err := w.pass(name, p)
		if changed {
			w.tellPlacements(name, err)
		}
		if done {
			return
		}
		if err == nil {
			failures = 0
		} else if failures++; w.ctx.Err() == nil {
			klog.FromContext(w.ctx).Error(err, "Cannot write the node's status, will retry", "node", name)
			_ = pause.For(w.ctx, w.model.Clock, apierr.Delay(err, failures))
		}
	}
}

// gather waits, briefly, while other actions on the node are about to need a write too. A lone one does not wait.
func (w *Writer) gather(name string, p *pending) error {
	clk := w.model.Clock
	for began := clk.Now(); ; {
		running, queued, next, crowded := w.load(name)
		w.mu.Lock()
		p.backingOff = false
		var left time.Duration
		// Detaches that wait here keep others queued, so those may be waiting for them, unless it is for the API server.
		if running > len(p.flushes) || queued && len(p.flushes) == 0 || next && crowded && !p.rescue {
			// Nothing wakes a long wait when the crowd goes, or the node's actions are withdrawn.
			left = min(p.patience(crowded)-clk.Since(began), crowdedLinger)
		}
		if r, repairing := w.repairs[name]; repairing && len(p.flushes) == 0 {
			left = max(left, r.next().Sub(clk.Now()))
		}
		w.mu.Unlock()
		if left <= 0 {
			return w.ctx.Err()
		}
		if err := pause.Until(w.ctx, clk, left, p.wake); err != nil {
			return err
		}
	}
}

func (p *pending) patience(crowded bool) time.Duration {
	switch {
	case !crowded || p.rescue:
		return linger
	case p.awaited:
		return crowdedLinger
	default:
		return idleLinger
	}
}

// pass writes once. changed is true if that failed or has stopped failing, and done if there is no more to do.
func (w *Writer) pass(name string, p *pending) (changed, done bool, err error) {
	defer w.takeSlot(p)()
	w.mu.Lock()
	flushes := p.flushes
	p.flushes, p.dirty, p.awaited, p.rescue = nil, false, false, false
	w.mu.Unlock()
	err = w.write(name, len(flushes) > 0)

	w.mu.Lock()
	defer w.mu.Unlock()
	if p.backingOff = err != nil; p.backingOff {
		flushes, p.flushes, p.awaited = append(flushes, p.flushes...), nil, true
	}
	for _, flushed := range flushes {
		flushed <- err
	}
	changed, p.err = err != nil || p.err != nil, err
	if done = err == nil && !p.dirty; done {
		delete(w.nodes, name)
	}
	return changed, done, err
}

func (w *Writer) takeSlot(p *pending) (release func()) {
	for {
		w.mu.Lock()
		rescue := p.rescue
		w.mu.Unlock()
		if rescue {
			return func() {}
		}
		select {
		case w.slots <- struct{}{}:
			return func() { <-w.slots }
		case <-p.wake:
		}
	}
}

// tellPlacements has a node's volumes say why they wait, or retry at once.
func (w *Writer) tellPlacements(name string, err error) {
	placements := w.model.Get(func(s *cluster.State) []mooring.Placement { return slices.Collect(s.Actual.On(name)) })
	if err == nil {
		w.model.Publish(cluster.Changes{Retries: placements})
	} else {
		w.model.Publish(cluster.Changes{Placements: placements})
	}
}

func (w *Writer) write(name string, mustRead bool) error {
	ctx, cancel := context.WithTimeout(w.ctx, passTimeout)
	defer cancel()
	for range conflictTries {
		var c patch.Merge
		var differs bool
		w.model.Read(func(s *cluster.State) { c, differs = s.Plan().NodePatch(name) })
		if !differs && !mustRead {
			return nil
		}
		if differs {
			var node *v1.Node
			err := w.model.InTurn(ctx, func() (err error) {
				node, err = w.model.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch.JSON(c), metav1.PatchOptions{}, "status")
				return err
			})
			if err == nil && node.ResourceVersion != c.Metadata.ResourceVersion {
				w.countWrite(name)
				return w.model.AwaitNode(ctx, node)
			}
			if err == nil || !apierr.Stale(err) {
				return fmt.Errorf("write the status of node %s: %w", name, cmp.Or(err, errUndone))
			}
		}
		if err := w.model.RefreshNode(ctx, name); err != nil {
			return err
		}
		mustRead = false
	}
	return errors.New("write the status of node " + name + ": others keep changing the Node")
}

var errUndone = errors.New("the write had no effect")

func (w *Writer) countWrite(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.model.Clock.Now()
	if w.repairs[name] = w.repairs[name].after(now); now.Sub(w.sweptAt) > lastRepairDelay {
		maps.DeleteFunc(w.repairs, func(_ string, r repairs) bool { return r.isOver(now) })
		w.sweptAt = now
	}
}
