package state

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// txn is one try at a change, which is made only if all that it read is still
// so. After a failure it reads nothing, and transact reports that.
type txn struct {
	ctx           context.Context
	engine        engine.Engine
	clock         *clock
	read, changes engine.Values // Sealed.
	reading       *reading
	err           error
}

// transact runs change until no other writer gets in its way. If change fails, nothing is written.
func (s *Store) transact(ctx context.Context, change func(*txn) error) error {
	for {
		t := &txn{ctx: ctx, engine: s.engine, clock: &s.clock, read: engine.Values{}, changes: engine.Values{}, err: ctx.Err()}
		err := change(t)
		if err == nil && t.err == nil && len(t.changes) > 0 {
			t.err = s.engine.Commit(ctx, engine.Change{Expected: t.read, Writes: t.changes})
		}
		if t.err == nil {
			return err
		} else if !errors.Is(t.err, engine.ErrChanged) {
			return s.explain(t.err)
		}
	}
}

// explain adds the remedy to a failure.
func (s *Store) explain(err error) error {
	remedy := "try again once it is back"
	switch {
	case errors.Is(err, pb.ErrTooLarge):
		return err
	case errors.Is(err, engine.ErrDamaged):
		remedy = "restore a backup into a new store"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		remedy = "free some space on its disk, and try again"
	}
	return pb.Errorf(pb.ErrUnavailable, "the store %s failed: %v; %s", s, err, remedy)
}

// peek reads keys at one moment, still sealed, and does not make the change depend on them. It is for large values, or many.
func (t *txn) peek(keys ...string) (sealed [][]byte) {
	if t.err == nil {
		sealed, t.err = t.engine.Get(t.ctx, keys...)
	}
	if t.err != nil {
		return make([][]byte, len(keys))
	}
	return sealed
}

// fetch reads keys together, so that get need not ask for each.
func (t *txn) fetch(keys ...string) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, known := t.read[key]
		return known
	})
	if len(keys) > 0 {
		for i, sealed := range t.peek(keys...) {
			t.read[keys[i]] = sealed
		}
	}
}

// get returns the value under a key, or nil.
func (t *txn) get(key string) []byte {
	sealed, changed := t.changes[key]
	if !changed {
		t.fetch(key)
		sealed = t.read[key]
	}
	if sealed == nil {
		return nil
	}
	return t.unseal(key, sealed)
}

// unseal returns a value that must be there, and whole.
func (t *txn) unseal(key string, sealed []byte) []byte {
	value, whole := unseal(key, sealed)
	if !whole {
		t.err = cmp.Or(t.err, errDamaged(key))
	}
	return value
}

func (t *txn) put(key string, value encoder) {
	if t.err = cmp.Or(t.err, t.checkSize(value)); t.err == nil {
		t.changes[key] = seal(key, value)
	}
}

func (t *txn) checkSize(value encoder) error {
	if size, limit := value.SizeVT()+sumSize, t.engine.MaxValue(); size > limit {
		return pb.Errorf(pb.ErrTooLarge, "the store %s takes at most %s at once, and this is %s; raise Redis's proto-max-bulk-len, "+
			"and its client-query-buffer-limit to twice that, then restart storage", t.engine, humanize.IBytes(uint64(limit)), humanize.IBytes(uint64(size)))
	}
	return nil
}

func (t *txn) remove(key string) { t.changes[key] = nil }

// load returns the message under a key, or nil.
func load[M any, P decoder[M]](t *txn, key string) *M { return decode[M, P](t, key, t.get(key)) }

// loadWithPayload reads a message and its payload at one moment, since they change together.
func loadWithPayload[M any, P decoder[M]](t *txn, key, payloadKey string) (*M, []byte) {
	sealed := t.peek(key, payloadKey)
	if sealed[0] == nil {
		return nil, nil
	}
	return decode[M, P](t, key, t.unseal(key, sealed[0])), t.unseal(payloadKey, sealed[1])
}

type decoder[M any] interface {
	*M
	UnmarshalVT([]byte) error
}

func decode[M any, P decoder[M]](t *txn, key string, value []byte) *M {
	if value == nil {
		return nil
	}
	m := new(M)
	if P(m).UnmarshalVT(value) != nil {
		t.err = errDamaged(key)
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
