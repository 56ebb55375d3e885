// Package engine says what hotpin needs of a database: ordered keys, an atomic
// compare-and-set, a lease and a clock. Packages records, state and jobs
// give those a meaning, in the same way for every engine.
package engine

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrChanged is the outcome of a Commit whose expectations no longer hold.
	ErrChanged = errors.New("another writer came first")
	// ErrDamaged is in an error that trying again will not fix.
	ErrDamaged = errors.New("it is damaged")
	// ErrFull is in the error of a Commit that there is no room for. Nothing was changed.
	ErrFull = errors.New("it is full")
	// ErrNoReplica is in the error of a Commit that a replica must have, when none can take it. Nothing was changed.
	ErrNoReplica = errors.New("it has no replica that is connected and up to date")
)

// Values maps keys to values. An empty value stands for a key that is absent.
type Values map[string][]byte

// Change is what one Commit does, all or none.
type Change struct {
	// Expected are the values that keys must still have.
	Expected Values
	// Writes are the keys' new values.
	Writes Values
	// Adds are added to counters, so that writers who count the same thing do not
	// conflict. A counter is a key whose value is a decimal number, and that is absent
	// at zero. A value that is not a number counts as 1. No key is in both Writes and Adds.
	Adds map[string]int64
	// Urgent is true of a change that frees room, or that is small and keeps the
	// cluster working. It is made even when the store is too full for new data.
	Urgent bool
	// Provisional is true of a change that a failover may lose without harm. It is
	// made even when the database has no replica to keep a copy.
	Provisional bool
}

// Space is how much room a database has.
type Space struct {
	// Used is what the stored data takes, in bytes.
	Used int64
	// Free is how much more there is room for, or negative if that is not known.
	Free int64
	// Full is true while it refuses changes that are not urgent.
	Full bool
}

// Engine is a database. It is safe from any goroutine.
type Engine interface {
	// Get returns the keys' values at one moment, in the order asked. They must not be changed.
	Get(ctx context.Context, keys ...string) ([][]byte, error)
	// Keys returns the first keys, in byte order, that are at least from and below to.
	Keys(ctx context.Context, from, to string, limit int) ([]string, error)
	// Commit makes a change if each expected key has that value. When it returns, the change
	// is on disk. If the database has replicas, one of them has it, and all that was read before it.
	Commit(ctx context.Context, change Change) error
	// Space says how much room it has.
	Space(ctx context.Context) (Space, error)
	// Lease gives the one lease to holder for ttl if it is free, or is held by holder or
	// by evicted, and returns who has it then. A ttl of zero changes nothing. A
	// restart of the engine, or a jump of its clock, may free it early.
	Lease(ctx context.Context, holder, evicted string, ttl time.Duration) (string, error)
	// MaxValue is the size of the largest value that it takes.
	MaxValue() int
	// Now is the wall clock that every storage member shares. It may jump.
	Now(ctx context.Context) (time.Time, error)
	// Risks describes each way in which the database could lose a commit, or may have lost one.
	Risks(ctx context.Context) []string
	// String names the database, without its password.
	String() string
	Close() error
}
