package drain

import (
	"context"
	"fmt"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/feed"
	"github.com/k8s-mooring/mooring/internal/index"
	"github.com/k8s-mooring/mooring/internal/pause"
)

// sharedWatch is one watch of VolumeAttachments for all the Runs under way.
type sharedWatch struct {
	mu      sync.Mutex
	current *attachmentWatch
}

type attachmentWatch struct {
	users  int // guarded by sharedWatch.mu
	stop   context.CancelFunc
	synced <-chan struct{}
	ended  chan struct{}
	// refused takes a signal each time that the first list is refused, so that a step can say why.
	refused chan struct{}

	mu       sync.Mutex
	byName   map[string]placedVolume
	byNode   index.Index[string, string]
	wakeable index.Index[string, chan struct{}]
}

type placedVolume struct {
	Volume
	node string
}

// join signals wake on every change to the node's VolumeAttachments, until leave is called.
func (shared *sharedWatch) join(ctx context.Context, client kubernetes.Interface, node string, wake chan struct{}) (_ *attachmentWatch, leave func()) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.current == nil {
		shared.current = startAttachmentWatch(context.WithoutCancel(ctx), client)
	}
	w := shared.current
	w.users++
	w.mu.Lock()
	w.wakeable.Add(node, wake)
	w.mu.Unlock()
	return w, func() {
		w.mu.Lock()
		w.wakeable.Remove(node, wake)
		w.mu.Unlock()
		shared.mu.Lock()
		w.users--
		last := w.users == 0
		if last {
			shared.current = nil
		}
		shared.mu.Unlock()
		if last {
			w.stop()
			<-w.ended
		}
	}
}

func startAttachmentWatch(ctx context.Context, client kubernetes.Interface) *attachmentWatch {
	w := &attachmentWatch{ended: make(chan struct{}), refused: make(chan struct{}, 1), byName: map[string]placedVolume{}}
	touch := func(node string) {
		for wake := range w.wakeable.Values(node) {
			pause.Signal(wake)
		}
	}
	remove := func(key types.NamespacedName, _ *storagev1.VolumeAttachment) {
		node := w.byName[key.Name].node
		delete(w.byName, key.Name)
		w.byNode.Remove(node, key.Name)
		touch(node)
	}
	f := feed.VolumeAttachments(client, "", feed.Sink[*storagev1.VolumeAttachment]{
		Lock: &w.mu, Delete: remove, Trim: feed.WithoutManagedFields[*storagev1.VolumeAttachment],
		Set: func(va *storagev1.VolumeAttachment) {
			remove(feed.Key(va), nil)
			w.byName[va.Name] = placedVolume{volumeOf(va), va.Spec.NodeName}
			w.byNode.Add(va.Spec.NodeName, va.Name)
			touch(va.Spec.NodeName)
		},
	})
	w.synced = f.Synced
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer close(w.ended)
		keepRunning(ctx, f, w.refused)
	}()
	return w
}

// keepRunning outlasts a refusal, which an API server that is starting can give to anyone.
func keepRunning(ctx context.Context, f feed.Feed, refused chan struct{}) {
	for f.Run(ctx) != nil {
		pause.Signal(refused)
		if pause.For(ctx, clock.RealClock{}, errorRetry) != nil {
			return
		}
	}
}

// attachments reads the watch. It may lag, so an expected VolumeAttachment that
// it has never shown is looked up by name.
func (w *attachmentWatch) attachments(s *step) (volumes []Volume, _ error) {
	select {
	case <-w.synced:
	case <-w.refused:
		return s.listAttachments()
	case <-s.ctx.Done():
		return nil, fmt.Errorf("list VolumeAttachments: %w", s.ctx.Err())
	}
	w.mu.Lock()
	for name := range w.byNode.Values(s.node.Name) {
		volumes, s.expected[name] = append(volumes, w.byName[name].Volume), true
	}
	w.mu.Unlock()
	rest, err := s.readExpected()
	return append(volumes, rest...), err
}
