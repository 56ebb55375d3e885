// Package state is a cluster's durable state, on any engine. A [Store] keeps
// none of it in memory, so any number of them may share one database.
//
// Format 2 has the keys of packages jobs and blobs, and these. TIME is a [records.Stamp], and
// every value but the format's has the checksum that package records describes.
//
//	format                    the format's number, in decimal
//	clock                     TIME, and the microseconds that the store's clock then led the engine's by
//	lease                     a hotpin.v1.Lease
//	catalog                   text that changes whenever a function or a secret does
//	registry                  a hotpin.v1.Registry
//	access                    text that changes whenever an access key is created or revoked
//	accesskey/NAME            a hotpin.v1.AccessKey
//	revoked/SHA256            nothing; the access key with that hash was revoked
//	function/NAME             a hotpin.v1.Function
//	upload/DIGEST             TIME, when that bundle was last put. It holds the blobs of the bundle's manifest and files
//	learned/NAME              a hotpin.v1.LearnedProfile
//	secret/NAME               a hotpin.v1.Secret
//	entry/KEY                 a hotpin.v1.Entry
//	value/KEY                 its value, as a hotpin.v1.Message, which may name and hold blobs
//	lapse/TIME/KEY            it is removed then, if it has expired and no job needs it
//	claimed/KEY               text that changes whenever a job begins to need that object
//
// An object named "repeat-" and a request's number in hex has no value. It says that a repeat of that request has taken effect.
//
// Format 1 differs in its jobs, has no blobs, and keeps each bundle as a ZIP archive under bundle/DIGEST.
package state

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/blobs/s3"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/jobs"
	"github.com/hotpin/hotpin/storage/records"
	"github.com/hotpin/hotpin/storage/redis"
)

const (
	formatKey   = "format"
	leaseKey    = "lease"
	catalogKey  = "catalog"
	registryKey = "registry"

	accessRevisionKey = "access"
	accessKeys        = "accesskey/"
	revokedKeys       = "revoked/"

	functionKeys = "function/"
	learnedKeys  = "learned/"
	uploadKeys   = "upload/"
	entryKeys    = "entry/"
	valueKeys    = "value/"
	expiryKeys   = "lapse/"
	claimedKeys  = "claimed/"
)

// Store is an open database. It is safe from any goroutine.
type Store struct {
	// Jobs is the part of the store that keeps jobs.
	Jobs *jobs.Store
	// Blobs is the part of the store that keeps bundles' files and large values.
	Blobs *blobs.Store
	// Bundles is the part of the store that says which blobs are a function's files.
	Bundles *Bundles
	// Secrets is the part of the store that keeps secrets.
	Secrets Secrets

	engine engine.Engine
	db     *records.DB
}

// Location says where a store is.
type Location struct {
	// Store is a file's path or a Redis URL.
	Store string
	// Blobs is a folder's path or an S3 URL. If it is empty, a file's blobs are in a folder beside it, and Redis keeps its own.
	Blobs string
}

// BlobsOrDefault returns where the blobs are, or "" if they are in the engine.
func (l Location) BlobsOrDefault() string {
	if l.Blobs == "" && !strings.Contains(l.Store, "://") {
		return l.Store + ".blobs"
	}
	return l.Blobs
}

// Open opens a store, or makes its file. It migrates a store of an older format, and
// logs its progress. It leaves untouched a store of a newer format, or one whose blobs are elsewhere.
func Open(ctx context.Context, location Location, log logrus.FieldLogger) (*Store, error) {
	backend, err := openBackend(location.BlobsOrDefault())
	if err != nil {
		return nil, err
	}
	e, err := openEngine(ctx, location.Store)
	if err != nil {
		return nil, err
	}
	s := newStore(e, backend, records.Uptime)
	if err = s.Blobs.CheckBackend(ctx); err == nil {
		err = s.migrate(ctx, log, migrationPage)
	}
	if err == nil && location.Blobs != "" { // A wrong setting should show now, and not at the first large value.
		err = s.Blobs.TryBackend(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func openBackend(location string) (blobs.Backend, error) {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case location == "":
		return nil, nil
	case !isURL:
		return blobs.Folder(location), nil
	case scheme == "s3":
		return s3.Open(location)
	default:
		return nil, fmt.Errorf("a blob store is a folder's path or an s3:// URL, and not %s://", scheme)
	}
}

func openEngine(ctx context.Context, location string) (engine.Engine, error) {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		return bolt.Open(location)
	case scheme == "redis" || scheme == "rediss":
		return redis.Open(ctx, location)
	default:
		return nil, fmt.Errorf("a store is a file's path, or a redis:// or rediss:// URL (for Valkey too), and not %s://", scheme)
	}
}

func newStore(e engine.Engine, external blobs.Backend, uptime func() time.Duration) *Store {
	db := records.New(e, uptime)
	s := &Store{Blobs: blobs.New(db, external), engine: e, db: db}
	s.Bundles = &Bundles{db: db, blobs: s.Blobs}
	s.Secrets = Secrets{s}
	s.Jobs = jobs.New(db, s.Blobs, jobs.Host{
		FunctionKey: functionKey, Function: deployed, AlreadyApplied: alreadyApplied, ClaimObjects: claimObjects, ReleaseObject: releaseObject,
	})
	return s
}

// String names the store, without its password.
func (s *Store) String() string { return s.engine.String() }

// Risks says how the database's settings could lose what was acknowledged.
func (s *Store) Risks(ctx context.Context) []string { return s.engine.Risks(ctx) }

// Close releases the database.
func (s *Store) Close() error {
	s.Blobs.Close()
	return s.engine.Close()
}

// txn is a transaction that reads and writes all but jobs.
type txn struct{ *records.Txn }

func (s *Store) transact(ctx context.Context, change func(txn) error) error {
	return s.db.Transact(ctx, func(t *records.Txn) error { return change(txn{t}) })
}
