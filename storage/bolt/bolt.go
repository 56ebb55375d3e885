// Package bolt is the embedded engine: one bbolt file, for one storage member.
//
// Every key is in the bucket "hotpin". A large value is in a bucket of its own
// there, under the key "value", because bbolt rewrites a value whenever its
// neighbour changes.
package bolt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// lockWait covers the exit of a storage member that is being replaced.
	lockWait = 2 * time.Second
	// batchWait is how long a commit waits for others to share its flush to disk.
	batchWait  = time.Millisecond
	largeValue = 4 << 10
)

var rootBucket, valueKey = []byte("hotpin"), []byte("value")

// Engine is an open file. Its methods are those of [engine.Engine].
type Engine struct {
	db   *bbolt.DB
	path string

	// No other process can have the file, so the lease need not be in it.
	mu       sync.Mutex
	holder   string
	leaseEnd time.Time
}

// Open opens the file, or makes it.
func Open(path string) (*Engine, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, fmt.Errorf("the store %s is in use by a storage member; stop that one, or give several storage members a redis:// --store", path)
	} else if err != nil {
		return nil, fmt.Errorf("open the store %s: %w; name another with --store or, if it is damaged, move it away and restore a backup", path, err)
	}
	db.MaxBatchDelay = batchWait
	err = db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(rootBucket)
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w", path, err), db.Close())
	}
	return &Engine{db: db, path: path}, nil
}

// Get implements [engine.Engine].
func (e *Engine) Get(_ context.Context, keys ...string) (values [][]byte, err error) {
	err = e.db.View(func(tx *bbolt.Tx) error {
		for _, key := range keys {
			values = append(values, bytes.Clone(get(tx.Bucket(rootBucket), []byte(key))))
		}
		return nil
	})
	return values, err
}

// Keys implements [engine.Engine].
func (e *Engine) Keys(_ context.Context, from, to string, limit int) (keys []string, err error) {
	err = e.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(rootBucket).Cursor()
		for key, _ := cursor.Seek([]byte(from)); key != nil && string(key) < to && len(keys) < limit; key, _ = cursor.Next() {
			keys = append(keys, string(key))
		}
		return nil
	})
	return keys, err
}

// Commit implements [engine.Engine].
func (e *Engine) Commit(_ context.Context, expected, changes engine.Values) error {
	var outcome error // Not returned to Batch, which would then undo the commits that share its transaction.
	err := e.db.Batch(func(tx *bbolt.Tx) error {
		root := tx.Bucket(rootBucket)
		outcome = nil
		for key, value := range expected {
			if !bytes.Equal(get(root, []byte(key)), value) {
				outcome = engine.ErrChanged
				return nil
			}
		}
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			if err := put(root, []byte(key), changes[key]); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, outcome)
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

// Now implements [engine.Engine].
func (e *Engine) Now(context.Context) (time.Time, error) { return time.Now(), nil }

// Risks implements [engine.Engine].
func (e *Engine) Risks(context.Context) []string { return nil }

func (e *Engine) String() string { return e.path }

// Close releases the file.
func (e *Engine) Close() error { return e.db.Close() }
