package upload

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// hashStep is how much of a file is hashed between checks for cancellation.
const hashStep = 4 << 20

// file is a file of a bundle on its way to the store. A small one may grow meanwhile, as a log does, and
// is sent as it was. A large one must not change at all, since it may be a model that is still being written.
type file struct {
	bundle.File
	stamp stamp    // It is set before the file is read, unless the file is generated.
	blob  *pb.Blob // It is set once the file has been hashed.
}

// changedError has the path of a file that changed while it was read.
type changedError struct{ path string }

func (e changedError) Error() string {
	return fmt.Sprintf("%s changed while it was being deployed; deploy again once nothing writes to it, or name it in %s", e.path, bundle.IgnoreFile)
}

func (changedError) Unwrap() error { return pb.ErrConflict }

func blobOf(data []byte) *pb.Blob {
	return &pb.Blob{Sha256: bundle.Digest(data), Size: uint64(len(data))}
}

func (f *file) isLarge() bool { return f.Size >= bulk.MinSize }

func (f *file) stat() (err error) {
	f.stamp, err = stampOf(f.Origin)
	f.Size = f.stamp.size
	return f.explain(err)
}

func (f *file) hasChanged() bool {
	now, err := stampOf(f.Origin)
	return err != nil || now != f.stamp
}

// explain adds the remedy to a failure to read the file.
func (f *file) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, os.ErrNotExist):
		return changedError{f.Origin}
	}
	return bundle.Unreadable(err)
}

func (f *file) hash(ctx context.Context, progress *Progress) error {
	source, err := os.Open(f.Origin)
	if err != nil {
		return f.explain(err)
	}
	defer source.Close()
	flushMappings(source)
	hash := sha256.New()
	for f.Size = 0; err == nil; {
		var n int64
		n, err = io.CopyN(hash, source, hashStep)
		f.Size += n
		if progress.add(n); ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if !errors.Is(err, io.EOF) {
		return f.explain(err)
	}
	if max(f.Size, f.stamp.size) >= bulk.MinSize && f.hasChanged() {
		return changedError{f.Origin}
	}
	f.blob = &pb.Blob{Sha256: hex.EncodeToString(hash.Sum(nil)), Size: uint64(f.Size)}
	return nil
}

// value returns the file's data, which the caller must release. That of a large file stays on disk until the store reads it.
func (f *file) value(progress *Progress) (*pb.Value, error) {
	if f.Origin == "" {
		progress.add(f.Size)
		return &pb.Value{Codec: pb.Bytes, Data: f.Content}, nil
	}
	source, err := os.Open(f.Origin)
	if err != nil {
		return nil, f.explain(err)
	}
	if f.isLarge() {
		return bulk.New(pb.Bytes, progress.follow(source), f.Size), nil
	}
	defer source.Close()
	data := make([]byte, f.Size)
	if _, err := source.ReadAt(data, 0); err != nil {
		return nil, f.explain(err)
	} else if bundle.Digest(data) != f.blob.Sha256 {
		return nil, changedError{f.Origin}
	}
	progress.add(f.Size)
	return &pb.Value{Codec: pb.Bytes, Data: data}, nil
}
