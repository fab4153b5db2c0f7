package simulation

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

const slowListTime = 10 * time.Second

var watched = []string{"pods", "nodes", "volumeattachments", "persistentvolumeclaims", "persistentvolumes", "csinodes", "csidrivers", "storageclasses", "leases"}

// watchState is how well a Controller sees one resource. The checker's lock guards it.
type watchState struct {
	listed bool
	// blind is open while it has a list and no watch.
	blind    *stall
	lag      time.Duration
	lagUntil time.Time
}

func (p *process) watchLag(resource string) (lag time.Duration) {
	p.checker.locked(func() {
		if w := p.watches[resource]; time.Now().Before(w.lagUntil) {
			lag = w.lag
		}
	})
	return lag
}

func (p *process) lag(resource string, by, lasts time.Duration) {
	p.checker.locked(func() {
		w := p.watches[resource]
		if resource == "pods" {
			p.checker.lastStart = time.Now()
		}
		w.lag, w.lagUntil = by, time.Now().Add(lasts)
		p.checker.stalls.add(stall{who: p.name, resource: resource, by: by, until: w.lagUntil.Add(by)})
	})
}

func (p *process) relist(resource string) {
	p.checker.locked(func() {
		if w := p.watches[resource]; w.listed && w.blind == nil {
			w.blind = p.checker.stalls.add(stall{who: p.name, resource: resource, since: p.checker.horizon(p.name, resource)})
		}
	})
	p.client.Relist(resource)
}

// interceptController follows the lists and watches, to know what the Controller can have seen.
func (p *process) interceptController(r fake.Request, serve func() error) error {
	if r.IsWrite() {
		p.checkSynced(r.Verb + " " + r.Resource)
	}
	w, first := p.watches[r.Resource], false
	p.checker.locked(func() { first = w != nil && !w.listed && r.Verb == "list" })
	if first && r.Resource == p.setting.slowList {
		time.Sleep(slowListTime)
	}
	if err := p.intercept(r, serve); err != nil {
		return err
	}
	lag := time.Duration(0)
	if r.Verb == "watch" {
		lag = p.watchLag(r.Resource)
	}
	p.checker.locked(func() {
		switch {
		case first:
			w.listed, w.blind = true, p.checker.stalls.add(stall{who: p.name, resource: r.Resource, since: time.Now().Add(-inFlight)})
		case r.Verb == "watch" && w.blind != nil:
			w.blind.until, w.blind = time.Now().Add(lag), nil
		}
	})
	return nil
}

func (p *process) checkSynced(what string) {
	p.checker.locked(func() {
		if i := slices.IndexFunc(watched, func(resource string) bool { return !p.watches[resource].listed }); i >= 0 {
			p.checker.breach("S6: %s sends %s before it has listed %s", p.name, what, watched[i])
		}
	})
}

// hostInformers are client-go's own, which deliver a relist piecemeal and a missed deletion as a tombstone.
func (p *process) hostInformers(run func(func(context.Context) error)) reconciler.Informers {
	factory := informers.NewSharedInformerFactory(p.client, 0)
	start := func(informer cache.SharedIndexInformer) reconciler.Informer {
		// The default handler paces itself by a global, which would mix the clocks of parallel histories.
		p.must(informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
		run(func(ctx context.Context) error {
			informer.RunWithContext(klog.NewContext(ctx, harness.Silent()))
			return nil
		})
		return informer
	}
	core, storage := factory.Core().V1(), factory.Storage().V1()
	return reconciler.Informers{
		Pods: start(core.Pods().Informer()), Nodes: start(core.Nodes().Informer()),
		Claims: start(core.PersistentVolumeClaims().Informer()), PersistentVolumes: start(core.PersistentVolumes().Informer()),
		CSINodes: start(storage.CSINodes().Informer()), CSIDrivers: start(storage.CSIDrivers().Informer()),
	}
}
