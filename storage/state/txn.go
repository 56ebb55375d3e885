package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// txn is one try at a change, which is made only if all that it read is still
// so. After a failure of the engine it reads nothing, and transact reports that.
type txn struct {
	ctx           context.Context
	engine        engine.Engine
	read, changes engine.Values
	time          time.Time
	err           error
}

// transact runs change until no other writer gets in its way. If change fails, nothing is written.
func (s *Store) transact(ctx context.Context, change func(*txn) error) error {
	for {
		t := &txn{ctx: ctx, engine: s.engine, read: engine.Values{}, changes: engine.Values{}, err: ctx.Err()}
		err := change(t)
		if err == nil && t.err == nil && len(t.changes) > 0 {
			t.err = s.engine.Commit(ctx, t.read, t.changes)
		}
		if t.err == nil {
			return err
		} else if !errors.Is(t.err, engine.ErrChanged) {
			return pb.Errorf(pb.ErrUnavailable, "the store %s failed: %v; try again once it is back", s, t.err)
		}
	}
}

// peek reads keys at one moment, and does not make the change depend on them. It is for large values.
func (t *txn) peek(keys ...string) (values [][]byte) {
	if t.err == nil {
		values, t.err = t.engine.Get(t.ctx, keys...)
	}
	if t.err != nil {
		return make([][]byte, len(keys))
	}
	return values
}

// fetch reads keys together, so that get need not ask for each.
func (t *txn) fetch(keys ...string) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, known := t.read[key]
		return known
	})
	if len(keys) > 0 {
		for i, value := range t.peek(keys...) {
			t.read[keys[i]] = value
		}
	}
}

func (t *txn) get(key string) []byte {
	if value, changed := t.changes[key]; changed {
		return value
	}
	t.fetch(key)
	return t.read[key]
}

func (t *txn) put(key string, value []byte) { t.changes[key] = value }

func (t *txn) remove(key string) { t.put(key, nil) }

// load returns the message under a key, or nil.
func load[M any, P decoder[M]](t *txn, key string) *M { return decode[M, P](t, key, t.get(key)) }

type decoder[M any] interface {
	*M
	UnmarshalVT([]byte) error
}

func decode[M any, P decoder[M]](t *txn, key string, value []byte) *M {
	if len(value) == 0 {
		return nil
	}
	m := new(M)
	if err := P(m).UnmarshalVT(value); err != nil {
		t.err = fmt.Errorf("its %q is damaged (%w), so restore a backup", key, err)
		return nil
	}
	return m
}

// between lists the first stored keys from one up to another. The change does not depend on the list.
func (t *txn) between(from, to string, limit int) (keys []string) {
	if t.err == nil {
		keys, t.err = t.engine.Keys(t.ctx, from, to, limit)
	}
	return keys
}

// under lists every stored key with a prefix.
func (t *txn) under(prefix string) []string {
	const all = 1<<31 - 1
	return t.between(prefix, pastAll(prefix), all)
}

func (t *txn) now() time.Time {
	if t.time.IsZero() && t.err == nil {
		t.time, t.err = t.engine.Now(t.ctx)
	}
	return t.time
}
