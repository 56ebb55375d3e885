package state

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// unconvertedFile is the one file of a stored bundle that could not be converted. It has the bundle as it was stored.
const unconvertedFile = "bundle.zip"

// PutZIP makes a bundle of a ZIP archive's files, and returns its digest. It writes even the files that are there, and so repairs any damaged one.
func (b *Bundles) PutZIP(ctx context.Context, archive []byte) (digest string, err error) {
	digest, used, err := b.unzip(ctx, archive)
	if err != nil {
		return "", err
	}
	return digest, b.hold(ctx, digest, used)
}

// restoreZIP is PutZIP for an archive in a backup.
func (b *Bundles) restoreZIP(ctx context.Context, archive []byte) (digest string, err error) {
	digest, used, err := b.unzipStored(ctx, archive)
	if err != nil {
		return "", err
	}
	return digest, b.hold(ctx, digest, used)
}

// unzip puts a ZIP archive's files and their manifest in the blob store. It returns the manifest's digest, and all those blobs.
func (b *Bundles) unzip(ctx context.Context, archive []byte) (digest string, used []*pb.Blob, err error) {
	manifest, files, err := bundle.ReadZIP(archive)
	if err != nil {
		return "", nil, err
	}
	return b.putFiles(ctx, manifest, func(f *pb.BundleFile) *pb.Value {
		return bulk.Attach(&pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: f.Blob.Size}}, &zippedFile{files: files, file: f})
	})
}

// unzipStored is unzip for an archive that has been acknowledged, and so must be neither refused nor lost.
func (b *Bundles) unzipStored(ctx context.Context, archive []byte) (digest string, used []*pb.Blob, err error) {
	if digest, used, err = b.unzip(ctx, archive); !errors.Is(err, pb.ErrInvalid) {
		return digest, used, err
	}
	whole := &pb.BundleFile{Path: unconvertedFile, Blob: &pb.Blob{Sha256: bundle.Digest(archive), Size: uint64(len(archive))}}
	return b.putFiles(ctx, &pb.Manifest{Files: []*pb.BundleFile{whole}}, func(*pb.BundleFile) *pb.Value { return &pb.Value{Codec: pb.Bytes, Data: archive} })
}

// putFiles puts a manifest in the blob store, with the value that open returns for each distinct file.
func (b *Bundles) putFiles(ctx context.Context, manifest *pb.Manifest, open func(*pb.BundleFile) *pb.Value) (digest string, used []*pb.Blob, err error) {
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
	return digest, used, b.blobs.Put(ctx, used, values)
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
