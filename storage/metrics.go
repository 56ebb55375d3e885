package storage

import (
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/metrics"
	"github.com/hotpin/hotpin/internal/tally"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	requestDuration = metrics.Histogram("hotpin_storage_request_duration_seconds", "Time that the store took for a request.")
	storeFailures   = metrics.Counter("hotpin_storage_failures_total", "Requests that failed because the store did.")
)

// meter times the store.
type meter struct {
	mu       sync.Mutex
	times    pb.Tally
	failures int
}

func (m *meter) note(took time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	tally.Time(&m.times, took)
	if err != nil && pb.AsError(err).Code == pb.ErrUnavailable && pb.FailoverOf(err) == pb.NoFailover { // One with a failover refuses a deposed leader.
		m.failures++
	}
}

func (m *meter) measure() (r metrics.Readings) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r.AddTimes(requestDuration, &m.times)
	r.Add(storeFailures, float64(m.failures))
	return r
}
