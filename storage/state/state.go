// Package state is a cluster's durable state, on any engine. A [Store] keeps
// nothing in memory, so any number of them may share one database.
//
// Format 1 has these keys. TIME is microseconds since 1970, in 20 digits.
// Every value but the format's ends in a checksum: the CRC-32C of its key and then
// itself, in four bytes, the lowest first.
//
//	format                    the format's number, in decimal
//	clock                     TIME, and the microseconds that the store's clock then led the engine's by
//	lease                     a hotpin.v1.Lease
//	catalog                   text that changes whenever a function does
//	registry                  a hotpin.v1.Registry
//	function/NAME             a hotpin.v1.Function
//	bundle/DIGEST             a ZIP archive
//	upload/DIGEST             TIME, when that bundle was last put
//	call/ID                   a hotpin.v1.DurableCall
//	payload/ID                its arguments or its response, as a hotpin.v1.Message
//	queue/FUNCTION/TIME/ID    the call is waiting, and is due then
//	claim/INCARNATION/ID      that scheduler is running it
//	expiry/TIME/ID            it has ended, and is forgotten then
//	learned/NAME              a hotpin.v1.Experience
//	entry/KEY                 a hotpin.v1.Entry
//	value/KEY                 its value, as a hotpin.v1.Message
//	lapse/TIME/KEY            it expires then
//
// An object named "repeat-" and a request's number in hex has no value. It says that a repeat of that request has taken effect.
package state

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/redis"
)

// format is the only one that this release reads and writes.
const format = "1"

const (
	formatKey   = "format"
	clockKey    = "clock"
	leaseKey    = "lease"
	catalogKey  = "catalog"
	registryKey = "registry"

	functionKeys = "function/"
	learnedKeys  = "learned/"
	bundleKeys   = "bundle/"
	uploadKeys   = "upload/"
	callKeys     = "call/"
	payloadKeys  = "payload/"
	queueKeys    = "queue/"
	claimKeys    = "claim/"
	expiryKeys   = "expiry/"
	entryKeys    = "entry/"
	valueKeys    = "value/"
	lapseKeys    = "lapse/"
)

// Store is an open database. It is safe from any goroutine.
type Store struct {
	engine   engine.Engine
	clock    clock
	claiming sync.Mutex // Claims want the same calls, so at once they would only undo each other.
}

// Open opens a Redis URL, or else opens or makes a file. It leaves a store of another format untouched.
func Open(ctx context.Context, location string) (*Store, error) {
	s := &Store{clock: clock{uptime: uptime}}
	var err error
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		s.engine, err = bolt.Open(location)
	case scheme == "redis" || scheme == "rediss":
		s.engine, err = redis.Open(ctx, location)
	default:
		err = fmt.Errorf("a store is a file's path, or a redis:// or rediss:// URL (for Valkey too), and not %s://", scheme)
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkFormat(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// checkFormat goes straight to the engine, since another format may seal its values another way.
func (s *Store) checkFormat(ctx context.Context) error {
	found, err := s.engine.Get(ctx, formatKey)
	if err == nil && found[0] == nil {
		err = s.engine.Commit(ctx, engine.Change{Expected: engine.Values{formatKey: nil}, Writes: engine.Values{formatKey: []byte(format)}})
	}
	switch {
	case errors.Is(err, engine.ErrChanged):
		return s.checkFormat(ctx)
	case err != nil:
		return s.explain(err)
	case found[0] != nil && string(found[0]) != format:
		return fmt.Errorf("the store %s has format %.16q, and this hotpin reads format %s; use the newer hotpin that wrote it", s, found[0], format)
	}
	return nil
}

// String names the store, without its password.
func (s *Store) String() string { return s.engine.String() }

// Risks says how the database's settings could lose what was acknowledged.
func (s *Store) Risks(ctx context.Context) []string { return s.engine.Risks(ctx) }

// Close releases the database.
func (s *Store) Close() error { return s.engine.Close() }

// stamp spells a time so that keys sort by it.
func stamp(t time.Time) string { return fmt.Sprintf("%020d", t.UnixMicro()) }

// pastAll is the least key that follows every key with a prefix. Keys are UTF-8, which never has that byte.
func pastAll(prefix string) string { return prefix + "\xff" }

// lastPart returns the name, digest or id that ends a key.
func lastPart(key string) string { return key[strings.LastIndexByte(key, '/')+1:] }
