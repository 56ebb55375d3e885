// Package blobs keeps data under its SHA-256: the files of bundles, and the large values of keys and jobs.
//
// The engine has a record of every blob, and all the data of a small one. The data of any other is an object
// in a [Backend]. Each upload makes an object with a new name, so the removal of one can never harm a later upload.
//
// A blob that has just been put or found is kept for a while. To keep it longer, call [Hold] in the
// transaction that stores the record which uses it, and [Release] in the one that removes that record.
// The holder is usually that record's key. A blob that nothing holds or reads is then collected.
// For a backup to have a record's blobs, list them in its [pb.BackupEntry].
//
// The package has these keys. TIME is a [records.Stamp].
//
//	blob/SHA256          a hotpin.v1.StoredBlob
//	small/SHA256         the data of a small blob
//	holder/HOLDER        a hotpin.v1.HeldBlobs
//	hold/SHA256/HOLDER   that holder uses the blob
//	unused/TIME/SHA256   it is collected then, unless it is in use
//	draft/OBJECT         a hotpin.v1.StoredBlob: the object is being written
//	discard/OBJECT       a hotpin.v1.StoredBlob: the object is to be removed
//	part/OBJECT/NUMBER   a part of an object that is in the engine
//	external/backend     the name of the marker in the external backend, a space, and where that backend was
//	external/kibibytes   a counter of the size of the objects there
package blobs

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

const (
	blobKeys    = "blob/"
	smallKeys   = "small/"
	holderKeys  = "holder/"
	holdKeys    = "hold/"
	unusedKeys  = "unused/"
	draftKeys   = "draft/"
	discardKeys = "discard/"
	partKeys    = "part/"
	backendKey  = "external/backend"
	sizeKey     = "external/kibibytes"
)

const (
	// maxSmallSize is the size up to which a blob is a record in the engine, so that many share one flush to disk.
	maxSmallSize = 64 << 10
	// pageSize is how many blobs one transaction takes on.
	pageSize = 1024
	// concurrency is how many objects one request works on at once.
	concurrency = 8

	// uploadGrace is how long a blob is kept after a client has put it or found it, for the rest of a deploy or a restore to arrive.
	uploadGrace = time.Hour
	// shortGrace is how long a blob is kept for a request that is under way, and is about to hold it or to read it.
	shortGrace = 5 * time.Second
)

// Backend keeps objects, which never change. It is safe from any goroutine.
// Its errors include [fs.ErrNotExist] for an object that it lacks, and [engine.ErrFull] for one that does not fit.
type Backend interface {
	// Write stores the size bytes that fill writes, and returns once they are on disk. After a failure, some of the object may remain.
	Write(ctx context.Context, name string, size int64, fill func(io.Writer) error) error
	// ReadAt fills a buffer from an offset in an object.
	ReadAt(ctx context.Context, name string, buffer []byte, offset int64) error
	// Remove removes whatever there is of an object.
	Remove(ctx context.Context, name string) error
	// String says where the objects are, without any secret.
	String() string
}

// Store is the blobs in a database. It is safe from any goroutine, and any number may share a database.
type Store struct {
	db       *records.DB
	parts    parts
	external *external
	leases   *leases
}

// New returns the blobs in a database. It writes new objects to a backend or, if that is nil, to the engine.
func New(db *records.DB, backend Backend) *Store {
	return &Store{db: db, parts: parts{db}, external: &external{db: db, backend: backend}, leases: newLeases(db)}
}

// Backend returns the backend that [New] was given.
func (s *Store) Backend() Backend { return s.external.backend }

// Close ends the store's work in the background.
func (s *Store) Close() { s.leases.close() }

// backendOf returns the backend that has an object.
func (s *Store) backendOf(ctx context.Context, record *pb.StoredBlob) (Backend, error) {
	if record.External {
		return s.external.open(ctx)
	}
	return s.parts, nil
}

func validate(blobs []*pb.Blob) error {
	if len(blobs) > limit.Values {
		return pb.Errorf(pb.ErrTooLarge, "the request names %d blobs, over the limit of %d; send fewer at a time", len(blobs), limit.Values)
	}
	for _, blob := range blobs {
		if sum := blob.GetSha256(); len(sum) != 64 || strings.Trim(sum, "0123456789abcdef") != "" {
			return pb.Errorf(pb.ErrInvalid, "a blob is named by its SHA-256 in 64 lower-case hexadecimal digits, and %.80q is not that", sum)
		}
	}
	return nil
}

func sumsOf(blobs []*pb.Blob) []string {
	sums := make([]string, len(blobs))
	for i, blob := range blobs {
		sums[i] = blob.Sha256
	}
	return sums
}

func prefixed(prefix string, names []string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = prefix + name
	}
	return keys
}

func load(t *records.Txn, key string) *pb.StoredBlob { return records.Load[pb.StoredBlob](t, key) }

// keep stores a record that is kept for at least some time. The record always changes, so a collection that has read it starts again.
func keep(t *records.Txn, key string, record *pb.StoredBlob, period time.Duration) {
	record.KeptUntil = max(record.KeptUntil+1, t.Now().Add(period).UnixMicro())
	t.Put(key, record)
}

// prolong makes sure that a record is kept for some time. It adds half as much again, so that it seldom has to write.
func prolong(t *records.Txn, key string, period time.Duration) {
	if record := load(t, key); record != nil && record.KeptUntil < t.Now().Add(period).UnixMicro() {
		keep(t, key, record, period+period/2)
	}
}
