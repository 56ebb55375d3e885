// Package records gives an engine transactions, checksums, counters and a steady
// clock. It does not know what the records mean.
//
// A value ends in the CRC-32C of its key and then itself, in four bytes, the
// lowest first. A record that fails that check reads as if it were absent, so it
// harms nothing else. The [DB] remembers its key until it is rewritten or removed.
package records

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
)

// PageSize is how many records one transaction takes on, where there may be any number.
const PageSize = 256

// Timeout is how long a transaction may take if its context has no deadline, as that of a long transfer has not.
const Timeout = 30 * time.Second

// DB is an open database. It is safe from any goroutine, and any number may share an engine's data.
type DB struct {
	engine engine.Engine
	clock  clock
	damage damage
}

// New returns a DB that finds the jumps of the engine's clock by comparing it with uptime, which is usually [Uptime].
func New(e engine.Engine, uptime func() time.Duration) *DB {
	return &DB{engine: e, clock: clock{uptime: uptime}}
}

// Transact runs change until no other writer gets in its way. If change fails, nothing is written.
func (db *DB) Transact(ctx context.Context, change func(*Txn) error) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, Timeout)
		defer cancel()
	}
	for {
		t := db.begin(ctx)
		err := change(t)
		if err == nil {
			t.commit()
		}
		if t.err == nil {
			return err
		} else if !errors.Is(t.err, engine.ErrChanged) {
			return db.Explain(t.err)
		}
	}
}

// Clean runs one step of a clean-up, as an urgent change. The step takes on at most
// limit records, and returns how many it took. Clean reports whether there may be more.
// An engine needs spare room even to delete, so a step that does not fit is tried again smaller.
func (db *DB) Clean(ctx context.Context, step func(t *Txn, limit int) int) (more bool, err error) {
	for _, limit := range []int{PageSize, 16, 1} {
		err = db.Transact(ctx, func(t *Txn) error {
			t.MarkUrgent()
			more = step(t, limit) == limit && len(t.change.Writes) > 0
			return nil
		})
		if !errors.Is(err, engine.ErrFull) {
			break
		}
	}
	return more && err == nil, err
}

// CouldHold reports whether a value of some size would fit if the database held nothing else.
// It is worth asking of a large value, since Redis refuses other changes while it receives one that is over its limit.
func (db *DB) CouldHold(ctx context.Context, size int) bool {
	const small = 1 << 20
	if size < small {
		return true
	}
	space, err := db.Space(ctx)
	return err != nil || space.Free < 0 || int64(size) <= space.Used+space.Free
}

// Space says how much room the engine has.
func (db *DB) Space(ctx context.Context) (engine.Space, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return db.engine.Space(ctx)
}

// Explain adds the remedy to a failure of the engine.
func (db *DB) Explain(err error) error {
	remedy := "try again once it is back"
	switch {
	case errors.Is(err, pb.ErrTooLarge), pb.IsCutOff(err):
		return err
	case errors.Is(err, engine.ErrDamaged):
		remedy = "restore a backup into a new store"
	case errors.Is(err, engine.ErrFull):
		remedy = "free some space for it, or wait until results expire, and try again"
	case errors.Is(err, engine.ErrNoReplica):
		remedy = "start a Redis replica or let it catch up, and try again"
	}
	return fmt.Errorf("the store %s failed: %w; %s", db.engine, err, remedy)
}

// Stamp spells a time so that keys sort by it: microseconds since 1970, in 20 digits.
func Stamp(t time.Time) string { return fmt.Sprintf("%020d", t.UnixMicro()) }

// ParseStamp is the reverse of [Stamp].
func ParseStamp(stamp string) time.Time {
	micros, _ := strconv.ParseInt(stamp, 10, 64) // Anything else reads as 1970.
	return time.UnixMicro(micros)
}

// PastAll is the least key that follows every key with a prefix. Keys are UTF-8, which never has that byte.
func PastAll(prefix string) string { return prefix + "\xff" }

// LastPart returns the name, digest or id that ends a key.
func LastPart(key string) string { return key[strings.LastIndexByte(key, '/')+1:] }
