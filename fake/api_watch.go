package fake

import (
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/k8s-mooring/mooring/internal/pause"
)

// watcher queues without limit, so a writer never waits for a reader. The API's lock guards its queue.
type watcher struct {
	client    *Client
	table     *table
	selection selection
	queue     []delivery
	wake      chan struct{}
	stopped   chan struct{}
	results   chan watch.Event
}

type delivery struct {
	event watch.Event
	due   time.Time
}

func (c *Client) watch(t *table, s selection, from string) (watch.Interface, error) {
	w := &watcher{
		client: c, table: t, selection: s,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), results: make(chan watch.Event),
	}
	if from == "" || from == "0" {
		for _, o := range t.matching(s) {
			w.offer(change{after: o})
		}
	} else {
		version, err := strconv.ParseUint(from, 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest("invalid resourceVersion " + strconv.Quote(from))
		}
		if version < t.forgotten {
			return nil, apierrors.NewResourceExpired("too old resource version: " + from)
		}
		for _, past := range t.history {
			if past.version > version {
				w.offer(past)
			}
		}
	}
	t.watchers[w] = struct{}{}
	go w.deliver()
	return w, nil
}

func (w *watcher) offer(c change) {
	was, is := w.selection.has(c.before), !c.deleted && w.selection.has(c.after)
	event := watch.Event{Object: c.after}
	switch {
	case was && is:
		event.Type = watch.Modified
	case is:
		event.Type = watch.Added
	case was:
		event.Type = watch.Deleted
	default:
		return
	}
	next := delivery{event: event}
	if lag := w.client.link.WatchLag; lag != nil {
		next.due = time.Now().Add(lag(w.table.resource.Resource))
	}
	w.queue = append(w.queue, next)
	pause.Signal(w.wake)
}

// expire drops what has not been delivered, and makes the reader list again.
func (w *watcher) expire() {
	delete(w.table.watchers, w)
	w.queue = []delivery{{event: watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("the watch has expired").ErrStatus}}}
	pause.Signal(w.wake)
}

func (w *watcher) deliver() {
	defer close(w.results)
	for {
		event, wait := w.next()
		results, due := w.results, (<-chan time.Time)(nil)
		wake := w.wake
		if event.Object == nil {
			results = nil
			if wait > 0 {
				due = time.After(wait)
			}
		} else {
			event.Object, wake = event.Object.DeepCopyObject(), nil
		}
		select {
		case results <- event:
			if event.Type == watch.Error {
				return
			}
		case <-wake:
		case <-due:
		case <-w.stopped:
			return
		}
	}
}

// next takes the first event if it is due, and otherwise says how long until it is.
func (w *watcher) next() (watch.Event, time.Duration) {
	w.client.api.mu.Lock()
	defer w.client.api.mu.Unlock()
	if len(w.queue) == 0 {
		w.queue = nil
		return watch.Event{}, 0
	}
	first := w.queue[0]
	if w.client.cut.Load() && first.event.Type != watch.Error {
		return watch.Event{}, 0
	}
	if wait := time.Until(first.due); wait > 0 {
		return watch.Event{}, wait
	}
	w.queue = w.queue[1:]
	return first.event, 0
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

func (w *watcher) Stop() {
	w.client.api.mu.Lock()
	defer w.client.api.mu.Unlock()
	delete(w.table.watchers, w)
	select {
	case <-w.stopped:
	default:
		close(w.stopped)
	}
}
