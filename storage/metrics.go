package storage

import (
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	requestDuration = metrics.Histogram("hotpin_storage_request_duration_seconds", "Time that the store took for a request.")
	storeFailures   = metrics.Counter("hotpin_storage_failures_total", "Requests that failed because the store did.")
	usedBytes       = metrics.Gauge("hotpin_storage_used_bytes", "What the stored data takes.")
	blobBytes       = metrics.Gauge("hotpin_storage_blob_bytes", "What the blobs in a folder or a bucket take.")
	freeBytes       = metrics.Gauge("hotpin_storage_free_bytes", "How much more data the store has room for, if its engine says.")
	isFull          = metrics.Gauge("hotpin_storage_full", "1 while the store refuses new data for lack of room.")
	lacksReplica    = metrics.Gauge("hotpin_storage_lacks_replica", "1 while the store refuses changes for lack of a Redis replica.")
	damagedRecords  = metrics.Gauge("hotpin_storage_damaged_records", "Records that are known to be damaged.")
)

func (s *storage) measure() metrics.Readings {
	r := s.meter.measure()
	if health := s.health.Load(); health != nil {
		store := health.Summary
		r.Add(usedBytes, store.UsedBytes)
		r.Add(blobBytes, store.BlobsUsedBytes)
		if store.FreeBytes != nil {
			r.Add(freeBytes, *store.FreeBytes)
		}
		r.AddFlag(isFull, store.Full)
		r.AddFlag(lacksReplica, store.LacksReplica)
		r.Add(damagedRecords, float64(store.Damaged))
	}
	return r
}

// meter times the store's requests, and counts its failures.
type meter struct {
	mu       sync.Mutex // Guards the fields below.
	times    pb.CallStats
	failures int
}

func (m *meter) note(took time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	callstats.Time(&m.times, took)
	if err != nil && pb.AsError(err).Code == pb.ErrUnavailable && pb.FailoverOf(err) == pb.NoFailover { // An error with a failover is the refusal of a deposed leader, and no fault of the store.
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
