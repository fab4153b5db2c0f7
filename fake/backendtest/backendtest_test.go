package backendtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/backendtest"
)

func fixture(cloud *fake.Cloud) backendtest.Fixture {
	cloud.StartMachine("i-0")
	cloud.StartMachine("i-1")
	return backendtest.Fixture{
		Backend:  cloud,
		Volume:   mooring.Volume{Handle: "vol", Attributes: map[string]string{"zone": "a"}},
		Secrets:  mooring.Secrets{"key": "hunter2"},
		Machines: [2]mooring.Machine{{NodeID: "i-0"}, {NodeID: "i-1"}},
		Gone:     mooring.Machine{NodeID: "i-9"},
	}
}

func ExampleCheck() {
	f := fixture(fake.NewCloud(fake.CloudConfig{}))
	f.Settle = time.Millisecond
	fmt.Println(backendtest.Check(context.Background(), f)) // in a test: backendtest.Run(t, f)
	// Output: <nil>
}

func TestTheCloudKeepsTheContract(t *testing.T) {
	for _, config := range []fake.CloudConfig{{}, {NonFencing: true, Latency: 3 * time.Second}} {
		synctest.Test(t, func(t *testing.T) { backendtest.Run(t, fixture(fake.NewCloud(config))) })
	}
}

// flawed is a Cloud with only the required methods, one of them replaced.
type flawed struct {
	mooring.Backend
	attach func(context.Context, mooring.Attachment) (map[string]string, error)
	detach func(context.Context, mooring.Attachment) error
}

func (f flawed) Attach(ctx context.Context, a mooring.Attachment) (map[string]string, error) {
	return f.attach(ctx, a)
}
func (f flawed) Detach(ctx context.Context, a mooring.Attachment) error { return f.detach(ctx, a) }

func TestEachBreachIsFound(t *testing.T) {
	type attachment = mooring.Attachment
	refuseDetach := func(when func(*fake.Cloud, attachment) bool) func(*flawed, *fake.Cloud) {
		return func(f *flawed, cloud *fake.Cloud) {
			f.detach = func(ctx context.Context, a attachment) error {
				if when(cloud, a) {
					return errors.New("refused")
				}
				return cloud.Detach(ctx, a)
			}
		}
	}
	afterAttach := func(change func(map[string]string, attachment)) func(*flawed, *fake.Cloud) {
		return func(f *flawed, cloud *fake.Cloud) {
			f.attach = func(ctx context.Context, a attachment) (map[string]string, error) {
				_, err := cloud.Attach(ctx, a)
				publishContext := map[string]string{}
				change(publishContext, a)
				return publishContext, err
			}
		}
	}
	for want, breakIt := range map[string]func(*flawed, *fake.Cloud){
		"not attached returns nil":       refuseDetach(func(c *fake.Cloud, _ attachment) bool { return c.AttachedTo("vol") == nil }),
		"only the driver and the handle": refuseDetach(func(_ *fake.Cloud, a attachment) bool { return a.Volume.Attributes["zone"] == "" }),
		"a machine that does not exist":  refuseDetach(func(_ *fake.Cloud, a attachment) bool { return a.Machine.NodeID == "i-9" }),
		"the named machine only":         refuseDetach(func(c *fake.Cloud, _ attachment) bool { c.Unplug("vol", "i-0"); return false }),
		"publish context changed":        afterAttach(func(p map[string]string, _ attachment) { p["at"] = time.Now().String() }),
		"publish context has a secret":   afterAttach(func(p map[string]string, a attachment) { p["key"] = a.Secrets["key"] }),
		"after its context ended":        afterAttach(func(map[string]string, attachment) { time.Sleep(2 * time.Second) }),
		"does not land after a later one": func(f *flawed, cloud *fake.Cloud) {
			f.attach = func(ctx context.Context, a attachment) (map[string]string, error) {
				if deadline, _ := ctx.Deadline(); time.Until(deadline) < time.Second {
					cloud.Inject(fake.Fault{Kind: fake.StrayEffect, Delay: 100 * time.Millisecond, Times: 1})
				}
				return cloud.Attach(ctx, a)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			cloud := fake.NewCloud(fake.CloudConfig{Latency: 10 * time.Millisecond})
			backend, f := flawed{cloud, cloud.Attach, cloud.Detach}, fixture(cloud)
			breakIt(&backend, cloud)
			f.Backend, f.AttachedTo = backend, func() []string { return cloud.AttachedTo("vol") }
			if err := backendtest.Check(t.Context(), f); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			time.Sleep(time.Minute)
		})
	}
}
