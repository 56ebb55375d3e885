package blobs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hotpin/hotpin/storage/records"
)

const (
	// leaseTTL is how long a draft, or a blob that is being read, outlasts the member that uses it.
	leaseTTL = 20 * time.Second
	// renewInterval is well under shortGrace, so that a read which began before a release is noticed in time.
	renewInterval = time.Second
)

// leases keeps every member from collecting the objects that this one is reading or writing.
// A quick read costs no write, since its lease ends before the first renewal.
type leases struct {
	db       *records.DB
	ctx      context.Context // It ends at close.
	cancel   func()
	renewing sync.WaitGroup

	mu        sync.Mutex     // Guards the fields below.
	users     map[string]int // By the key of a blob or a draft.
	isRunning bool
}

func newLeases(db *records.DB) *leases {
	l := &leases{db: db, users: map[string]int{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// take keeps the record under a key from being collected until release is called.
func (l *leases) take(key string) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users[key]++; !l.isRunning && l.ctx.Err() == nil {
		l.isRunning = true
		l.renewing.Go(l.run)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users[key]--; l.users[key] == 0 {
			delete(l.users, key)
		}
	}
}

// run renews the leases until there are none.
func (l *leases) run() {
	for {
		select {
		case <-time.After(renewInterval):
		case <-l.ctx.Done():
			return
		}
		if !l.renew() {
			return
		}
	}
}

// renew reports false if there are no leases. If it fails for long, the reads and writes fail, and say why.
func (l *leases) renew() bool {
	l.mu.Lock()
	keys := slices.Collect(maps.Keys(l.users))
	l.isRunning = len(keys) > 0
	l.mu.Unlock()
	for page := range slices.Chunk(keys, pageSize) {
		_ = l.db.Transact(l.ctx, func(t *records.Txn) error {
			t.MarkUrgent()
			t.MarkProvisional()
			t.Fetch(page...)
			for _, key := range page {
				prolong(t, key, leaseTTL)
			}
			return nil
		})
	}
	return len(keys) > 0
}

func (l *leases) close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.renewing.Wait()
}
