package records

import (
	"cmp"
	"context"
	"hash/crc32"
	"iter"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// Txn is one try at a change, which is made only if the records that it fetched are
// still the same. After a failure it reads nothing, and [DB.Transact] reports that failure.
type Txn struct {
	ctx     context.Context
	db      *DB
	change  engine.Change
	damaged map[string]bool // The keys that this try found damaged.
	confirm bool            // It is true if the try is committed even when it writes nothing.
	reading *reading        // The clock, once it has been read.
	err     error
}

func (db *DB) begin(ctx context.Context) *Txn {
	change := engine.Change{Expected: engine.Values{}, Writes: engine.Values{}, Adds: map[string]int64{}}
	return &Txn{ctx: ctx, db: db, change: change, damaged: map[string]bool{}, err: ctx.Err()}
}

func (t *Txn) commit() {
	maps.DeleteFunc(t.change.Adds, func(_ string, delta int64) bool { return delta == 0 })
	if t.err != nil || len(t.change.Writes)+len(t.change.Adds) == 0 && !t.confirm {
		return
	}
	if t.err = t.db.engine.Commit(t.ctx, t.change); t.err == nil {
		t.db.damage.forget(maps.Keys(t.change.Writes))
	}
}

// MarkUrgent lets the change be made in a full store. It must free room, or be small.
func (t *Txn) MarkUrgent() { t.change.Urgent = true }

// MarkProvisional lets the change be made with no replica to keep it. A failover may then lose it, which must do no harm.
func (t *Txn) MarkProvisional() { t.change.Provisional = true }

// Confirm makes sure that what the try has read would outlast a failover, even if it writes nothing.
// It is for a request that may find its work done by an earlier attempt, which no replica confirmed.
func (t *Txn) Confirm() { t.confirm = true }

// Discard drops what has been written so far.
func (t *Txn) Discard() {
	clear(t.change.Writes)
	clear(t.change.Adds)
}

// Fail ends the try with an error, unless that is nil. With [engine.ErrChanged], there is another try.
func (t *Txn) Fail(err error) { t.err = cmp.Or(t.err, err) }

// Failed reports whether the try has failed, so that what it reads means nothing.
func (t *Txn) Failed() bool { return t.err != nil }

func (t *Txn) read(keys []string) (stored [][]byte) {
	if t.err == nil && len(keys) > 0 {
		stored, t.err = t.db.engine.Get(t.ctx, keys...)
	}
	if t.err != nil {
		return make([][]byte, len(keys))
	}
	return stored
}

// Peek reads keys at one moment, and does not make the change depend on them. It is for large values, or many.
func (t *Txn) Peek(keys ...string) [][]byte {
	values := t.read(keys)
	for i, stored := range values {
		values[i] = t.verify(keys[i], stored)
	}
	return values
}

// Fetch reads keys together, so that Get need not ask for each, and makes the change depend on them.
func (t *Txn) Fetch(keys ...string) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, known := t.change.Expected[key]
		return known
	})
	for i, stored := range t.read(keys) {
		t.change.Expected[keys[i]] = stored
	}
}

// Get returns the value under a key, or nil if there is none or it is damaged.
func (t *Txn) Get(key string) []byte { return t.verify(key, t.stored(key)) }

// Has reports whether there is a record under a key, even a damaged one.
func (t *Txn) Has(key string) bool { return t.stored(key) != nil }

func (t *Txn) stored(key string) []byte {
	if written, ok := t.change.Writes[key]; ok {
		return written
	}
	t.Fetch(key)
	return t.change.Expected[key]
}

func (t *Txn) verify(key string, stored []byte) []byte {
	value, whole := verify(key, stored)
	if stored != nil && !whole {
		t.NoteDamage(key)
	}
	return value
}

// Put stores a value under a key.
func (t *Txn) Put(key string, value Encoder) {
	if t.Fail(t.CheckSize(value)); t.err == nil {
		t.change.Writes[key] = withChecksum(key, value)
	}
}

// CheckSize refuses a value that is too large for the engine.
func (t *Txn) CheckSize(value Encoder) error {
	if size, limit := value.SizeVT()+crc32.Size, t.db.engine.MaxValue(); size > limit {
		return pb.Errorf(pb.ErrTooLarge, "the store %s takes at most %s at once, and this is %s; raise Redis's proto-max-bulk-len, "+
			"and its client-query-buffer-limit to twice that, then restart storage", t.db.engine, humanize.IBytes(uint64(limit)), humanize.IBytes(uint64(size)))
	}
	return nil
}

// Remove deletes the records under some keys, if there are any.
func (t *Txn) Remove(keys ...string) {
	for _, key := range keys {
		t.change.Writes[key] = nil
	}
}

// Between lists the first stored keys from one up to another. The change does not depend on the list.
func (t *Txn) Between(from, to string, limit int) (keys []string) {
	if t.err == nil {
		keys, t.err = t.db.engine.Keys(t.ctx, from, to, limit)
	}
	return keys
}

// First lists the first stored keys with a prefix.
func (t *Txn) First(prefix string, limit int) []string {
	return t.Between(prefix, PastAll(prefix), limit)
}

// Under yields every stored key with a prefix, in order. It reads them a few thousand at a time.
func (t *Txn) Under(prefix string) iter.Seq[string] {
	const atOnce = 4096
	return func(yield func(string) bool) {
		for from := prefix; ; {
			keys := t.Between(from, PastAll(prefix), atOnce)
			for _, key := range keys {
				if !yield(key) {
					return
				}
			}
			if len(keys) < atOnce {
				return
			}
			from = keys[atOnce-1] + "\x00"
		}
	}
}

// Decoder is a pointer to a message of type M.
type Decoder[M any] interface {
	*M
	UnmarshalVT([]byte) error
}

// Load returns the message under a key, or nil if there is none or it is damaged.
func Load[M any, P Decoder[M]](t *Txn, key string) *M { return Decode[M, P](t, key, t.Get(key)) }

// Decode returns the message in a value that was read under a key, or nil if there is none or it is damaged.
func Decode[M any, P Decoder[M]](t *Txn, key string, value []byte) *M {
	if value == nil {
		return nil
	}
	m := new(M)
	if P(m).UnmarshalVT(value) != nil {
		t.NoteDamage(key)
		return nil
	}
	return m
}
