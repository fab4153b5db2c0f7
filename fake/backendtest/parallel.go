package backendtest

import (
	"errors"
	"sync"

	"github.com/k8s-mooring/mooring"
)

// parallel attaches every volume to one machine at once. A refusal is a habit if the same call works alone.
func (c checker) parallel() error {
	if len(c.MoreVolumes) == 0 {
		return nil
	}
	m, volumes := c.Machines[0], []checker{c}
	for _, v := range c.MoreVolumes {
		volumes = append(volumes, c.on(v))
	}
	refusals := make([]error, len(volumes))
	var calls sync.WaitGroup
	for i, v := range volumes {
		calls.Go(func() { refusals[i] = v.attach(m) })
	}
	calls.Wait()

	var problems []error
	for i, v := range volumes {
		if refusals[i] == nil {
			continue
		}
		err, busy := v.retry(func() error { return v.attach(m) }), errors.Is(refusals[i], mooring.ErrMachineBusy)
		c.note(RefusesAsBusy, err == nil && busy)
		c.note(FailsInParallel, err == nil && !busy)
		problems = append(problems, err)
	}
	for _, v := range volumes {
		problems = append(problems, v.detach(m, false))
	}
	return errors.Join(problems...)
}
