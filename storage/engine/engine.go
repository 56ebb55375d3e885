// Package engine says what hotpin needs of a database: ordered keys, an atomic
// compare-and-set, a lease and a clock. All that gives those a meaning is in
// package state, once for every engine.
package engine

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrChanged is the outcome of a Commit whose expectations no longer hold.
	ErrChanged = errors.New("another writer came first")
	// ErrDamaged is in an error that trying again will not mend.
	ErrDamaged = errors.New("it is damaged")
)

// Values maps keys to values. An empty value stands for a key that is absent.
type Values map[string][]byte

// Engine is a database. It is safe from any goroutine.
type Engine interface {
	// Get returns the keys' values at one moment, in the order asked. They must not be changed.
	Get(ctx context.Context, keys ...string) ([][]byte, error)
	// Keys returns the first keys, in byte order, that are at least from and below to.
	Keys(ctx context.Context, from, to string, limit int) ([]string, error)
	// Commit makes every change if each expected key has that value, and otherwise
	// none. The changes are on disk when it returns.
	Commit(ctx context.Context, expected, changes Values) error
	// Lease gives the one lease to holder for ttl if it is free, or is holder's or
	// ousted's, and returns who has it then. A ttl of zero changes nothing. A
	// restart of the engine, or a jump of its clock, may free it early.
	Lease(ctx context.Context, holder, ousted string, ttl time.Duration) (string, error)
	// MaxValue is the size of the largest value that it takes.
	MaxValue() int
	// Now is the wall clock that every storage member shares. It may jump.
	Now(ctx context.Context) (time.Time, error)
	// Risks says how it could lose a commit, or may have.
	Risks(ctx context.Context) []string
	// String names the database, without its password.
	String() string
	Close() error
}
