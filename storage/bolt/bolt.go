// Package bolt is the embedded engine: one bbolt file, for one storage member.
//
// Every key is in the bucket "hotpin". A large value is in a bucket of its own
// there, under the key "value", because bbolt rewrites a value whenever its
// neighbour changes.
package bolt

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hotpin/hotpin/storage/engine"
)

const largeValue = 4 << 10

var rootBucket, valueKey = []byte("hotpin"), []byte("value")

// Engine is an open file. Its methods are those of [engine.Engine].
type Engine struct {
	db       *bbolt.DB
	file     *os.File // The one that db has open.
	path     string
	risks    []string
	shortage engine.Shortage

	// writer holds a token while a goroutine writes a batch of commits.
	writer  chan struct{}
	queueMu sync.Mutex // Guards queue.
	queue   []*commit

	// No other process can have the file open, so the lease is kept in memory.
	mu       sync.Mutex // Guards holder and leaseEnd.
	holder   string
	leaseEnd time.Time
}

// Get implements [engine.Engine].
func (e *Engine) Get(_ context.Context, keys ...string) (values [][]byte, err error) {
	err = e.db.View(onRoot(func(root *bbolt.Bucket) error {
		for _, key := range keys {
			values = append(values, bytes.Clone(get(root, []byte(key))))
		}
		return nil
	}))
	return values, err
}

// Keys implements [engine.Engine].
func (e *Engine) Keys(_ context.Context, from, to string, limit int) (keys []string, err error) {
	err = e.db.View(onRoot(func(root *bbolt.Bucket) error {
		cursor := root.Cursor()
		for key, _ := cursor.Seek([]byte(from)); key != nil && string(key) < to && len(keys) < limit; key, _ = cursor.Next() {
			keys = append(keys, string(key))
		}
		return nil
	}))
	return keys, err
}

// onRoot runs use on the root bucket, under [guard]. It guards only the inside of a transaction, since a panic at its start or end leaves bbolt's locks held.
func onRoot(use func(root *bbolt.Bucket) error) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		return guard(func() error { return use(tx.Bucket(rootBucket)) })
	}
}

// guard returns an error if read meets a bad page, at which bbolt panics or faults in the mapped file.
func guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: a page cannot be read (%v)", engine.ErrDamaged, cause)
		}
	}()
	return read()
}

func get(root *bbolt.Bucket, key []byte) []byte {
	if own := root.Bucket(key); own != nil {
		return own.Get(valueKey)
	}
	return root.Get(key)
}

// Lease implements [engine.Engine].
func (e *Engine) Lease(_ context.Context, holder, evicted string, ttl time.Duration) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().After(e.leaseEnd) {
		e.holder = ""
	}
	if ttl > 0 && (e.holder == "" || e.holder == holder || e.holder == evicted) {
		e.holder, e.leaseEnd = holder, time.Now().Add(ttl)
	}
	return e.holder, nil
}

// MaxValue implements [engine.Engine].
func (e *Engine) MaxValue() int { return bbolt.MaxValueSize }

// Now implements [engine.Engine].
func (e *Engine) Now(context.Context) (time.Time, error) { return time.Now(), nil }

// Risks implements [engine.Engine].
func (e *Engine) Risks(context.Context) []string { return e.risks }

func (e *Engine) String() string { return e.path }

// Close releases the file.
func (e *Engine) Close() error { return e.db.Close() }
