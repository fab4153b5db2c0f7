package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/k8s-mooring/mooring/internal/pause"
	"github.com/k8s-mooring/mooring/test/harness"
)

// release is a Kubernetes release whose attach/detach controller runs beside Mooring.
type release string

const (
	before138 release = "1.34"
	// from138 forgets what a deleted Node had in use, and does not presume a new attachment to be.
	from138 release = "1.38"
)

// That controller's timings.
const (
	stockLoop      = 100 * time.Millisecond
	stockFirstPoll = 500 * time.Millisecond
	stockWait      = 2 * time.Minute
	stockVerify    = time.Minute
	stockForce     = 6 * time.Minute
)

type placement struct{ handle, node string }

// stockEntry is one entry of its actual state.
type stockEntry struct {
	attached, reported, mounted bool
	unwantedSince               time.Time
}

// stockOperation is an attach or a detach that waits on a VolumeAttachment, or the backoff after one.
type stockOperation struct {
	placement
	attach, running bool
	began, retryAt  time.Time
	failures        int
}

// stock is a model of the attach/detach controller. Its caches are the checker's, so they do not lag.
type stock struct {
	*world
	entries    map[placement]*stockEntry
	operations map[placement]*stockOperation // by volume alone for a single-node one
	// seen has the Node objects as of the last pass, and dirty the nodes whose list it means to write.
	seen     map[string]*v1.Node
	dirty    map[string]bool
	verifyAt time.Time
	next     time.Time
	// These are copies for one pass.
	records map[string]*storagev1.VolumeAttachment
	nodes   map[string]*v1.Node
	wanted  map[placement]bool
}

// runStock starts it as after a restart: it takes in every volumesAttached entry and every VolumeAttachment.
func (w *world) runStock(ctx context.Context) error {
	s := &stock{world: w, entries: map[placement]*stockEntry{}, operations: map[placement]*stockOperation{}, seen: map[string]*v1.Node{}, dirty: map[string]bool{}}
	s.look()
	for _, va := range s.records {
		s.entries[placement{*va.Spec.Source.PersistentVolumeName, va.Spec.NodeName}] = &stockEntry{mounted: w.setting.stock == before138}
	}
	for name, node := range s.nodes {
		for _, handle := range volumes {
			if advertises(node, handle) {
				s.entries[placement{handle, name}] = &stockEntry{attached: true, reported: true}
			}
		}
	}
	for pause.For(ctx, clock.RealClock{}, stockLoop) == nil {
		s.pass()
		if pause.Till(ctx, clock.RealClock{}, s.next, w.checker.changed) != nil {
			break
		}
	}
	return nil
}

func (s *stock) look() {
	s.nodes, s.wanted = map[string]*v1.Node{}, map[placement]bool{}
	s.checker.locked(func() {
		s.records = maps.Clone(s.checker.records)
		for name, n := range s.checker.nodes {
			if n.node != nil {
				s.nodes[name] = n.node
			}
		}
		for _, pod := range s.checker.pods {
			for _, claim := range claimsOf(pod) {
				// Deleting a Node does not end the wish, and neither does a deadline.
				terminated := pod.Status.Phase == v1.PodFailed || pod.DeletionTimestamp != nil && len(pod.Status.ContainerStatuses) == 0
				if pod.Spec.NodeName != "" && claim != foreignClaim && !terminated && s.checker.bound[claim] == 2 {
					s.wanted[placement{claim, pod.Spec.NodeName}] = true
				}
			}
		}
	})
}

func (s *stock) wakeAt(t time.Time) {
	if t.After(time.Now()) && t.Before(s.next) {
		s.next = t
	}
}

func (s *stock) pass() {
	s.look()
	s.followNodes()
	if now := time.Now(); !now.Before(s.verifyAt) {
		s.verifyAt = now.Add(stockVerify)
		for p, e := range s.entries {
			if va := s.records[recordName(p.handle, p.node)]; e.attached && (va == nil || !va.Status.Attached) {
				s.forget(p)
			}
			// A real kubelet writes its status every five minutes at the least.
			if node := s.nodes[p.node]; node != nil {
				e.mounted = reportsInUse(node, p.handle)
			}
		}
	}
	s.next = s.verifyAt
	for _, op := range s.operations {
		s.poll(op)
	}
	for p, e := range s.entries {
		if !s.wanted[p] {
			s.detach(p, e)
		}
	}
	for p := range s.wanted {
		s.attach(p)
	}
	for node := range s.dirty {
		s.writeNode(node)
	}
}

func (s *stock) followNodes() {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(s.seen)), maps.Keys(s.nodes)) {
		was, is := s.seen[name], s.nodes[name]
		if was == is {
			continue
		}
		for p, e := range s.entries {
			if p.node == name && (is != nil || s.setting.stock == from138) {
				e.mounted = is != nil && reportsInUse(is, p.handle)
				if is != nil && (was == nil || was.UID != is.UID) {
					s.dirty[name] = true
				}
			}
		}
	}
	s.seen = s.nodes
}

func (s *stock) forget(p placement) {
	if s.entries[p] != nil && s.entries[p].reported {
		s.dirty[p.node] = true
	}
	delete(s.entries, p)
}

// begin returns nil while the volume has an operation, or is backing off from one of this kind.
func (s *stock) begin(p placement, attach bool) *stockOperation {
	key := p
	if !isShared(p.handle) {
		key.node = ""
	}
	op := s.operations[key]
	if op != nil && (op.running || op.attach == attach && time.Now().Before(op.retryAt)) {
		s.wakeAt(op.retryAt)
		return nil
	}
	if op == nil || op.attach != attach {
		op = &stockOperation{attach: attach}
		s.operations[key] = op
	}
	op.placement, op.running, op.began = p, true, time.Now()
	s.wakeAt(op.began.Add(stockFirstPoll))
	return op
}

func (s *stock) attach(p placement) {
	for other, e := range s.entries {
		// Only a confirmed attachment blocks another node.
		if other.handle == p.handle && e.attached && (other == p || !isShared(p.handle)) {
			if other == p {
				e.unwantedSince = time.Time{}
			}
			return
		}
	}
	if s.begin(p, true) != nil && s.records[recordName(p.handle, p.node)] == nil {
		s.say("the stock controller asks for %s on %s", p.handle, p.node)
		s.disturb(p.node)
		s.noteWrite()
		_, _ = s.cluster.StorageV1().VolumeAttachments().Create(background, harness.Request(p.handle, p.node), metav1.CreateOptions{})
	}
}

func (s *stock) detach(p placement, e *stockEntry) {
	if e.unwantedSince.IsZero() {
		e.unwantedSince = time.Now()
	}
	node := s.nodes[p.node]
	forced := time.Since(e.unwantedSince) >= stockForce && (node == nil || readiness(node) != v1.ConditionTrue) || node != nil && isOutOfService(node)
	if s.wakeAt(e.unwantedSince.Add(stockForce)); e.mounted && !forced || s.begin(p, false) == nil {
		return
	}
	s.say("the stock controller withdraws %s from %s, forced=%t", p.handle, p.node, forced)
	if s.noteWrite(); e.reported {
		e.reported = false
		s.writeNode(p.node)
	}
	_ = s.cluster.StorageV1().VolumeAttachments().Delete(background, recordName(p.handle, p.node), metav1.DeleteOptions{})
}

func (s *stock) poll(op *stockOperation) {
	if !op.running || time.Since(op.began) < stockFirstPoll {
		s.wakeAt(op.began.Add(stockFirstPoll))
		return
	}
	va := s.records[recordName(op.handle, op.node)]
	var failed bool
	switch {
	case !op.attach && va == nil:
		s.forget(op.placement)
	case op.attach && va != nil && va.DeletionTimestamp == nil && va.Status.Attached:
		e := s.entry(op.placement)
		e.attached, e.reported, s.dirty[op.node] = true, true, true
	case time.Since(op.began) >= stockWait, !op.attach && va.Status.DetachError != nil,
		op.attach && va != nil && (va.DeletionTimestamp != nil || va.Status.AttachError != nil):
		s.entry(op.placement).attached, failed = false, true
	default:
		s.wakeAt(op.began.Add(stockWait))
		return
	}
	if op.running, op.retryAt = false, (time.Time{}); failed {
		op.failures++
		op.retryAt = time.Now().Add(min(stockFirstPoll<<min(op.failures-1, 10), stockWait))
	} else {
		op.failures = 0
	}
}

func (s *stock) entry(p placement) *stockEntry {
	if s.entries[p] == nil {
		node := s.nodes[p.node]
		s.entries[p] = &stockEntry{mounted: s.setting.stock == before138 || node != nil && reportsInUse(node, p.handle)}
	}
	return s.entries[p]
}

// writeNode replaces the whole list with its own, as the real one does.
func (s *stock) writeNode(name string) {
	var handles []string
	for p, e := range s.entries {
		if p.node == name && e.reported {
			handles = append(handles, p.handle)
		}
	}
	if s.nodes[name] != nil {
		s.noteWrite()
		s.overwrite(name, handles)
	}
	delete(s.dirty, name)
}

func (s *stock) noteWrite() { s.checker.locked(func() { s.stockWrote = time.Now() }) }
