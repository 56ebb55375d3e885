package records

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
)

// maxDamagedKeys bounds the damaged keys that are remembered. The others are found again once those are repaired.
const maxDamagedKeys = 1000

// damage is the keys whose records were found damaged.
type damage struct {
	mu   sync.Mutex // Guards keys.
	keys map[string]struct{}
}

func (d *damage) add(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keys == nil {
		d.keys = map[string]struct{}{}
	}
	if len(d.keys) < maxDamagedKeys {
		d.keys[key] = struct{}{}
	}
}

func (d *damage) forget(keys iter.Seq[string]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range keys {
		delete(d.keys, key)
	}
}

// NoteDamage says that the record under a key is damaged, or is missing though another refers to it.
func (t *Txn) NoteDamage(key string) {
	if t.err == nil {
		t.damaged[key] = true
		t.db.damage.add(key)
	}
}

// Damaged reports whether this transaction found the record under any of some keys damaged.
func (t *Txn) Damaged(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return t.damaged[key] })
}

// Damaged returns the keys whose records are known to be damaged, in order.
func (db *DB) Damaged() []string {
	db.damage.mu.Lock()
	defer db.damage.mu.Unlock()
	return slices.Sorted(maps.Keys(db.damage.keys))
}

// ForgetRepaired forgets the damaged keys that another storage member has since rewritten or removed.
func (db *DB) ForgetRepaired(ctx context.Context) error {
	return db.Transact(ctx, func(t *Txn) error {
		for _, key := range db.Damaged() {
			if t.Peek(key); !t.Damaged(key) && !t.Failed() {
				db.damage.forget(slices.Values([]string{key}))
			}
		}
		return nil
	})
}
