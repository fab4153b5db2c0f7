package simulation

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/failover"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/reconciler"
	"github.com/k8s-mooring/mooring/test/harness"
)

var errKilled = errors.New("the process is dead")

// process is one replica: a Controller, perhaps failover, and their way to the API and the backend.
type process struct {
	*world
	name       string
	client     *fake.Client
	controller *reconciler.Controller
	cancel     context.CancelFunc
	// atStep, if set, runs before and after each write and each call.
	atStep  func(what string)
	watches map[string]*watchState

	mu   sync.Mutex
	dead bool
	busy map[route]bool
}

func (w *world) spawn(name string, atStep func(*process, string)) *process {
	p := &process{world: w, name: name, busy: map[route]bool{}, watches: map[string]*watchState{}, atStep: func(string) {}}
	for _, resource := range watched {
		p.watches[resource] = &watchState{}
	}
	if atStep != nil {
		p.atStep = func(what string) { atStep(p, what) }
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	run := func(start func(context.Context) error) {
		w.cluster.Run(func(closed context.Context) error {
			defer context.AfterFunc(closed, p.kill)()
			return start(ctx)
		})
	}
	var backend mooring.Backend = p
	if w.setting.bare {
		backend = harness.Bare(p)
	}
	p.client = w.cluster.API().Connect(fake.Link{Intercept: p.interceptController, WatchLag: p.watchLag})
	config := reconciler.Config{Driver: fake.Driver, Mode: w.setting.mode, RetryMax: 20 * time.Second, Logger: harness.Silent(), MaxCalls: w.setting.maxCalls}
	config.EarlyDetection, config.Dial = w.setting.early, p.dial
	w.checker.locked(func() { w.checker.lastStart = time.Now() })
	if w.setting.borrowed {
		config.Informers = p.hostInformers(run)
	}
	var err error
	p.controller, err = reconciler.New(p.client, backend, config)
	w.must(err)
	run(p.controller.Start)
	if w.setting.failover {
		options := failover.Config{Driver: fake.Driver, OnShutdown: true, Logger: harness.Silent(), EarlyDetection: w.setting.early, Dial: p.dial}
		mover, err := failover.Beside(p.controller, options)
		if w.setting.apart {
			mover, err = failover.New(w.cluster.API().Connect(fake.Link{Intercept: p.intercept, WatchLag: p.watchLag}), backend, options)
		}
		w.must(err)
		run(mover.Start)
	}
	return p
}

// kill cuts the process off at once, as if it had crashed.
func (p *process) kill() {
	p.mu.Lock()
	p.dead = true
	p.mu.Unlock()
	p.cancel()
	p.checker.locked(func() { p.checker.stalls.end(p.name) })
}

func (p *process) isDead() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dead
}

// step does one thing to the outside world, unless the process dies first.
func (p *process) step(what string, do func() error) error {
	if p.atStep("before " + what); p.isDead() {
		return errKilled
	}
	err := do()
	if p.atStep("after " + what); p.isDead() {
		return errKilled
	}
	return err
}

func (p *process) intercept(r fake.Request, serve func() error) error {
	return p.weather.intercept(r, func() error {
		if p.isDead() {
			return errKilled
		}
		if !r.IsWrite() {
			return serve()
		}
		p.checker.locked(func() { p.checker.writes++ })
		if r.Resource == "events" {
			return serve()
		}
		return p.step(r.Verb+" "+r.Resource+"/"+r.Subresource, func() error {
			switch r.Resource {
			case "pods": // only failover writes those
				p.checker.locked(func() { p.checker.removing[r.Name] = true })
				defer p.checker.locked(func() { delete(p.checker.removing, r.Name) })
			case "nodes":
				p.nodeWrites.Lock()
				defer p.nodeWrites.Unlock()
			}
			return serve()
		})
	})
}

func (p *process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	began := time.Now()
	conn, err := p.cluster.DialContext(ctx, network, address)
	p.checker.noteLook(p.name, address, err == nil || errors.Is(err, syscall.ECONNREFUSED), began)
	return conn, err
}

func (p *process) call(what string, a mooring.Attachment, begins func(string, mooring.Attachment) func(error), do func() error) error {
	line := route{handle: a.Volume.Handle}
	if isShared(line.handle) {
		line.machine = a.Machine.NodeName
	}
	p.checkSynced(what)
	return p.step(what, func() error {
		p.mu.Lock()
		overlaps := p.busy[line]
		p.busy[line] = true
		p.mu.Unlock()
		if overlaps {
			p.checker.locked(func() { p.checker.breach("S7: %s has two calls in flight for %s", p.name, line.handle) })
		}
		ends := begins(p.name, a)
		err := do()
		ends(err)
		p.mu.Lock()
		delete(p.busy, line)
		p.mu.Unlock()
		return err
	})
}

func (p *process) Attach(ctx context.Context, a mooring.Attachment) (publishContext map[string]string, err error) {
	err = p.call("Attach", a, p.checker.attachBegins, func() (err error) {
		publishContext, err = p.cloud.Attach(ctx, a)
		return err
	})
	return publishContext, err
}

func (p *process) Detach(ctx context.Context, a mooring.Attachment) error {
	return p.call("Detach", a, p.checker.detachBegins, func() error { return p.cloud.Detach(ctx, a) })
}

func (p *process) DetachFences(v mooring.Volume) bool { return p.cloud.DetachFences(v) }

func (p *process) ListAttachments(ctx context.Context) (map[string][]string, error) {
	listed, err := p.cloud.ListAttachments(ctx)
	time.Sleep(p.setting.latency) // so that it is out of date when it arrives
	return listed, err
}

func (p *process) MachineState(ctx context.Context, m mooring.Machine) (mooring.MachineState, error) {
	state, err := p.cloud.MachineState(ctx, m)
	began := time.Now()
	if time.Sleep(p.setting.latency); err == nil {
		p.checker.noteLook(p.name, physical(m.NodeID), !state.Off(), began)
	}
	return state, err
}
