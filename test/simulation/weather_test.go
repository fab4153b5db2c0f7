package simulation

import (
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/k8s-mooring/mooring/fake"
)

// maxLatency is the slowest that an API request gets.
const maxLatency = 1500 * time.Millisecond

// weather is the state of the links between all processes and the API.
type weather struct {
	mu         sync.Mutex
	random     *rand.Rand
	errorUntil time.Time
	errorOdds  float64
	slowUntil  time.Time
}

func (w *weather) intercept(r fake.Request, serve func() error) error {
	w.mu.Lock()
	latency := time.Millisecond + time.Duration(w.random.Int64N(int64(3*time.Millisecond)))
	if time.Now().Before(w.slowUntil) {
		latency = time.Duration(w.random.Int64N(int64(maxLatency))) + time.Millisecond
	}
	fails, how := time.Now().Before(w.errorUntil) && w.random.Float64() < w.errorOdds, w.random.IntN(3)
	w.mu.Unlock()
	time.Sleep(latency)
	switch {
	case !fails:
		return serve()
	case how == 0:
		_ = serve()
		return apierrors.NewTimeoutError("the reply was lost", 0)
	case how == 1 && r.IsWrite():
		return apierrors.NewConflict(schema.GroupResource{Resource: r.Resource}, r.Name, errors.New("injected"))
	default:
		return apierrors.NewServiceUnavailable("injected")
	}
}
