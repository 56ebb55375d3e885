// Package engine says what hotpin needs of a database: ordered keys, an atomic
// compare-and-set, a lease and a clock. All that gives those a meaning is in
// package state, once for every engine.
package engine

import (
	"context"
	"errors"
	"time"
)

// ErrChanged is the outcome of a Commit whose expectations no longer hold.
var ErrChanged = errors.New("another writer came first")

// Values maps keys to values. An empty value stands for a key that is absent.
type Values map[string][]byte

// Engine is a database. It is safe from any goroutine.
type Engine interface {
	// Get returns the keys' values at one moment, in the order asked.
	Get(ctx context.Context, keys ...string) ([][]byte, error)
	// Keys returns the first keys, in byte order, that are at least from and below to.
	Keys(ctx context.Context, from, to string, limit int) ([]string, error)
	// Commit makes every change if each expected key has that value, and otherwise
	// none. The changes are on disk when it returns.
	Commit(ctx context.Context, expected, changes Values) error
	// Lease gives the one lease to holder for ttl if it is free, or is holder's or
	// ousted's, and returns who has it then. A ttl of zero changes nothing. A
	// restart of the engine may free it early.
	Lease(ctx context.Context, holder, ousted string, ttl time.Duration) (string, error)
	// Now is the clock that every storage member shares.
	Now(ctx context.Context) (time.Time, error)
	// Risks says how its settings could lose a commit.
	Risks(ctx context.Context) []string
	// String names the database, without its password.
	String() string
	Close() error
}
