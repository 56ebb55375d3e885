// Package bolt keeps a cluster's state in one bbolt file. Every write is on
// disk when it returns.
//
// Format 1 has four buckets:
//
//	meta       "format" → the format's number, in decimal
//	functions  name → a hotpin.v1.Function
//	uploads    digest → when the bundle was last put, in RFC 3339
//	bundles    digest → a bucket whose key "zip" holds the archive
package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// format is the only one that this release reads and writes.
const format = "1"

// lockWait covers the exit of a storage member that is being replaced.
const lockWait = 2 * time.Second

var (
	metaBucket      = []byte("meta")
	functionsBucket = []byte("functions")
	uploadsBucket   = []byte("uploads")
	bundlesBucket   = []byte("bundles")

	formatKey  = []byte("format")
	archiveKey = []byte("zip")
)

// Store is an open file. It is safe from any goroutine.
type Store struct{ db *bbolt.DB }

// Open opens or makes a store. It leaves a file of another format untouched.
func Open(path string) (*Store, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, fmt.Errorf("the store %s is in use by another storage member; stop that one, or set another HOTPIN_HOME", path)
	} else if err != nil {
		return nil, fmt.Errorf("open the store %s: %w; restore it from a copy, or move it away to start empty", path, err)
	}
	if err := db.Update(prepare); err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w", path, err), db.Close())
	}
	return &Store{db}, nil
}

func prepare(tx *bbolt.Tx) error {
	if meta := tx.Bucket(metaBucket); meta != nil {
		if found := string(meta.Get(formatKey)); found != format {
			return fmt.Errorf("it has format %q, and this hotpin reads format %s; use the newer hotpin that wrote it", found, format)
		}
		return nil
	}
	for _, name := range [][]byte{metaBucket, functionsBucket, uploadsBucket, bundlesBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(formatKey, []byte(format))
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) update(what string, change func(*bbolt.Tx) error) error {
	if err := s.db.Update(change); err != nil {
		return fmt.Errorf("%s in %s: %w", what, s.db.Path(), err)
	}
	return nil
}

// PutFunction stores a function in place of its earlier version. Its bundle must be there.
func (s *Store) PutFunction(f *pb.Function) error {
	return s.update("store the function", func(tx *bbolt.Tx) error {
		if tx.Bucket(uploadsBucket).Get([]byte(f.GetBundle())) == nil {
			return errNoBundle
		}
		encoded, err := proto.Marshal(f)
		if err != nil {
			return err
		}
		return tx.Bucket(functionsBucket).Put([]byte(f.GetName()), encoded)
	})
}

// DeleteFunction removes a function, if it is there.
func (s *Store) DeleteFunction(name string) error {
	return s.update("delete the function", func(tx *bbolt.Tx) error { return tx.Bucket(functionsBucket).Delete([]byte(name)) })
}

// Functions returns every function, by name.
func (s *Store) Functions() (all []*pb.Function, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		all, err = functions(tx)
		return err
	})
	return all, err
}

func functions(tx *bbolt.Tx) (all []*pb.Function, err error) {
	err = tx.Bucket(functionsBucket).ForEach(func(name, encoded []byte) error {
		f := &pb.Function{}
		if err := proto.Unmarshal(encoded, f); err != nil {
			return fmt.Errorf("the stored function %q is damaged: %w", name, err)
		}
		all = append(all, f)
		return nil
	})
	return all, err
}

var errNoBundle = pb.Errorf(pb.ErrNotFound, "storage does not have the bundle; deploy again")

// PutBundle stores an archive, or renews the one that has this digest.
func (s *Store) PutBundle(digest string, archive []byte, now time.Time) error {
	key := []byte(digest)
	return s.update("store the bundle", func(tx *bbolt.Tx) error {
		// A bucket each, because bbolt rewrites a value whenever its neighbour changes.
		own, err := tx.Bucket(bundlesBucket).CreateBucketIfNotExists(key)
		if err == nil && !bytes.Equal(own.Get(archiveKey), archive) {
			err = own.Put(archiveKey, archive)
		}
		return errors.Join(err, tx.Bucket(uploadsBucket).Put(key, now.UTC().AppendFormat(nil, time.RFC3339)))
	})
}

// Bundle returns an archive, or an error that is [pb.ErrNotFound].
func (s *Store) Bundle(digest string) (archive []byte, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		own := tx.Bucket(bundlesBucket).Bucket([]byte(digest))
		if own == nil {
			return errNoBundle
		}
		archive = bytes.Clone(own.Get(archiveKey))
		return nil
	})
	return archive, err
}

// PruneBundles drops the bundles put before a time that no function uses and keep does not name.
func (s *Store) PruneBundles(keep []string, before time.Time) error {
	return s.update("prune bundles", func(tx *bbolt.Tx) error {
		stored, err := functions(tx)
		if err != nil {
			return err
		}
		var unused [][]byte
		uploads := tx.Bucket(uploadsBucket)
		err = uploads.ForEach(func(digest, stamp []byte) error {
			put, err := time.Parse(time.RFC3339, string(stamp))
			used := slices.ContainsFunc(stored, func(f *pb.Function) bool { return f.Bundle == string(digest) })
			if err == nil && put.Before(before) && !used && !slices.Contains(keep, string(digest)) {
				unused = append(unused, bytes.Clone(digest))
			}
			return err
		})
		for _, digest := range unused {
			err = errors.Join(err, uploads.Delete(digest), tx.Bucket(bundlesBucket).DeleteBucket(digest))
		}
		return err
	})
}
