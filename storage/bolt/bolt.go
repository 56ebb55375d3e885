// Package bolt is the embedded engine: one bbolt file, for one storage member.
//
// Every key is in the bucket "hotpin". A large value is in a bucket of its own
// there, under the key "value", because bbolt rewrites a value whenever its
// neighbour changes.
package bolt

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hotpin/hotpin/storage/engine"
)

const largeValue = 4 << 10

var rootBucket, valueKey = []byte("hotpin"), []byte("value")

// Engine is an open file. Its methods are those of [engine.Engine].
type Engine struct {
	db    *bbolt.DB
	path  string
	risks []string

	// No other process can have the file, so the lease need not be in it.
	mu       sync.Mutex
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

// Commit implements [engine.Engine].
func (e *Engine) Commit(_ context.Context, change engine.Change) error {
	var outcome error // Not returned to Batch, which would then undo the commits that share its transaction.
	err := e.db.Batch(onRoot(func(root *bbolt.Bucket) error {
		outcome = nil // Batch may run this again.
		for key, value := range change.Expected {
			if !bytes.Equal(get(root, []byte(key)), value) {
				outcome = engine.ErrChanged
				return nil
			}
		}
		for _, key := range slices.Sorted(maps.Keys(change.Writes)) {
			if err := put(root, []byte(key), change.Writes[key]); err != nil {
				return err
			}
		}
		for key, delta := range change.Adds {
			if err := add(root, []byte(key), delta); err != nil {
				return err
			}
		}
		return nil
	}))
	return cmp.Or(err, outcome)
}

// onRoot guards only the inside of a transaction, since a panic at its start or end leaves bbolt's locks held.
func onRoot(use func(root *bbolt.Bucket) error) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		return guard(func() error { return use(tx.Bucket(rootBucket)) })
	}
}

// guard makes an error of bbolt's answers to a bad page: a panic, or a fault in the mapped file.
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

func put(root *bbolt.Bucket, key, value []byte) error {
	remove := root.Delete
	if root.Bucket(key) != nil {
		remove = root.DeleteBucket
	}
	if err := remove(key); err != nil || len(value) == 0 {
		return err
	}
	if len(value) < largeValue {
		return root.Put(key, value)
	}
	own, err := root.CreateBucket(key)
	if err != nil {
		return err
	}
	return own.Put(valueKey, value)
}

func add(root *bbolt.Bucket, key []byte, delta int64) error {
	if stored := get(root, key); stored != nil {
		count, err := strconv.ParseInt(string(stored), 10, 64)
		if err != nil {
			count = 1
		}
		delta += count
	}
	if delta == 0 {
		return put(root, key, nil)
	}
	return put(root, key, strconv.AppendInt(nil, delta, 10))
}

// Space implements [engine.Engine].
func (e *Engine) Space(context.Context) (space engine.Space, err error) {
	err = e.db.View(func(tx *bbolt.Tx) error {
		space = engine.Space{Used: tx.Size() - int64(e.db.Stats().FreeAlloc), Free: -1}
		return nil
	})
	return space, err
}

// Lease implements [engine.Engine].
func (e *Engine) Lease(_ context.Context, holder, ousted string, ttl time.Duration) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().After(e.leaseEnd) {
		e.holder = ""
	}
	if ttl > 0 && (e.holder == "" || e.holder == holder || e.holder == ousted) {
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
