package state

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

// oldBundleKeys had the bundles of format 1: under bundle/SHA256, the ZIP archive with that hash. Functions and upload/ keys named it by that hash.
const oldBundleKeys = "bundle/"

// unconvertedFile is the one file of a stored bundle that could not be converted. It has the bundle as it was stored.
const unconvertedFile = "bundle.zip"

// PutZIP makes a bundle of a ZIP archive's files, and returns its digest. It writes even the files that are there, and so repairs any damaged one.
func (s *Store) PutZIP(ctx context.Context, archive []byte) (digest string, err error) {
	return s.putArchive(ctx, archive, s.unzip)
}

func (s *Store) putArchive(ctx context.Context, archive []byte, unzip func(context.Context, []byte) (string, []*pb.Blob, error)) (digest string, err error) {
	digest, used, err := unzip(ctx, archive)
	if err != nil {
		return "", err
	}
	return digest, s.transact(ctx, func(t txn) error { return t.putBundle(digest, used) })
}

// unzip puts a ZIP archive's files and their manifest in the blob store. It returns the manifest's digest, and all those blobs.
func (s *Store) unzip(ctx context.Context, archive []byte) (digest string, used []*pb.Blob, err error) {
	manifest, files, err := bundle.ReadZIP(archive)
	if err != nil {
		return "", nil, err
	}
	return s.putFiles(ctx, manifest, func(f *pb.BundleFile) *pb.Value {
		return bulk.Attach(&pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: f.Blob.Size}}, &zippedFile{files: files, file: f})
	})
}

// unzipStored is unzip for an archive that has been acknowledged, and so must be neither refused nor lost.
func (s *Store) unzipStored(ctx context.Context, archive []byte) (digest string, used []*pb.Blob, err error) {
	if digest, used, err = s.unzip(ctx, archive); !errors.Is(err, pb.ErrInvalid) {
		return digest, used, err
	}
	whole := &pb.BundleFile{Path: unconvertedFile, Blob: &pb.Blob{Sha256: bundle.Digest(archive), Size: uint64(len(archive))}}
	return s.putFiles(ctx, &pb.Manifest{Files: []*pb.BundleFile{whole}}, func(*pb.BundleFile) *pb.Value { return &pb.Value{Codec: pb.Bytes, Data: archive} })
}

// putFiles puts a manifest in the blob store, with the value that open returns for each distinct file.
func (s *Store) putFiles(ctx context.Context, manifest *pb.Manifest, open func(*pb.BundleFile) *pb.Value) (digest string, used []*pb.Blob, err error) {
	encoded, err := bundle.Encode(manifest)
	if err != nil {
		return "", nil, err
	}
	digest = bundle.Digest(encoded)
	used, values := []*pb.Blob{{Sha256: digest, Size: uint64(len(encoded))}}, []*pb.Value{{Codec: pb.Bytes, Data: encoded}}
	seen := map[string]bool{}
	for _, f := range manifest.Files {
		if !seen[f.Blob.Sha256] {
			used, values, seen[f.Blob.Sha256] = append(used, f.Blob), append(values, open(f)), true
		}
	}
	defer bulk.Release(values)
	return digest, used, s.Blobs.Put(ctx, used, values)
}

// zippedFile is the [bulk.Source] of a file in a ZIP archive. Each part can be read once, since a compressed file can only be read in order.
type zippedFile struct {
	files fs.FS
	file  *pb.BundleFile

	mu     sync.Mutex // Guards the fields below.
	reader fs.File    // It is open from the first part to the last, since it takes much memory.
	next   int64
	ahead  map[int64][]byte // By offset, the parts that were passed on the way to a later one.
}

func (z *zippedFile) ReadPart(_ context.Context, offset int64, _ int) (_ *pb.Value, err error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.next == 0 {
		if z.reader, err = z.files.Open(z.file.Path); err != nil {
			return nil, err
		}
		z.ahead = map[int64][]byte{}
	}
	for size := int64(z.file.Blob.Size); z.next <= offset; {
		part := make([]byte, min(bulk.PartSize, size-z.next))
		if _, err := io.ReadFull(z.reader, part); err != nil {
			return nil, err
		}
		z.ahead[z.next] = part
		if z.next += bulk.PartSize; z.next >= size {
			err, z.reader = z.reader.Close(), nil
		}
	}
	defer delete(z.ahead, offset)
	return &pb.Value{Codec: pb.Bytes, Data: z.ahead[offset]}, err
}

// Close has nothing to do, since the archive is in memory.
func (z *zippedFile) Close() error { return nil }

// migrateBundles converts the bundles of format 1, and returns how many it converted. Each is replaced
// in one transaction, along with the functions that name it, so any storage member can go on after an interruption.
func (s *Store) migrateBundles(ctx context.Context, progress func(converted int)) (converted int, err error) {
	var keys []string
	var users map[string][]string
	err = s.transact(ctx, func(t txn) error {
		if keys = slices.Collect(t.Under(oldBundleKeys)); keys != nil {
			users = t.usersOfBundles()
		}
		return nil
	})
	for ; converted < len(keys) && err == nil; converted++ {
		progress(converted)
		old := records.LastPart(keys[converted])
		err = s.migrateBundle(ctx, old, users[old])
	}
	return converted, err
}

// migrateBundle converts a bundle that some functions use. It only removes one that is unused or damaged.
func (s *Store) migrateBundle(ctx context.Context, old string, users []string) error {
	archive, err := s.oldBundle(ctx, old)
	if err != nil {
		return err
	}
	var digest string
	var used []*pb.Blob
	if archive != nil && users != nil {
		if digest, used, err = s.unzipStored(ctx, archive); err != nil {
			return err
		}
	}
	return s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		if t.Remove(oldBundleKeys+old, uploadKeys+old); digest == "" {
			return nil
		}
		for _, name := range users {
			f := records.Load[pb.Function](t.Txn, functionKey(name))
			for _, version := range versionsWithCode(f) {
				if version.Bundle == old {
					version.Bundle = digest
					t.putFunction(f)
				}
			}
		}
		return t.putBundle(digest, used)
	})
}

// oldBundle returns an archive of format 1, or nil if it is damaged or another member has converted it.
func (s *Store) oldBundle(ctx context.Context, digest string) (archive []byte, err error) {
	err = s.transact(ctx, func(t txn) error {
		archive = t.Peek(oldBundleKeys + digest)[0]
		return nil
	})
	return archive, err
}

// oldBundleSizes returns the total size of the bundles of format 1, and the size of the largest.
func (s *Store) oldBundleSizes(ctx context.Context) (total, largest int64, err error) {
	var keys []string
	err = s.transact(ctx, func(t txn) error {
		keys = slices.Collect(t.Under(oldBundleKeys))
		return nil
	})
	for i := 0; i < len(keys) && err == nil; i++ {
		var archive []byte
		archive, err = s.oldBundle(ctx, records.LastPart(keys[i]))
		total, largest = total+int64(len(archive)), max(largest, int64(len(archive)))
	}
	return total, largest, err
}
