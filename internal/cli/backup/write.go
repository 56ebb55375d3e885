package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// maxAttempts is how often a part is exported again without any more of its blobs being written.
const maxAttempts = 5

// Write makes a backup that only its owner can read. It replaces an earlier file only once the new one is complete.
func Write(ctx context.Context, from Store, path string) (Contents, error) {
	return write(ctx, from, path, "")
}

// WriteWithSecrets is [Write] for a backup that has the secrets too.
func WriteWithSecrets(ctx context.Context, from Store, path string) (Contents, error) {
	return write(ctx, from, path, pb.SecretsCursor)
}

func write(ctx context.Context, from Store, path, cursor string) (contents Contents, err error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || (info.Size() > 0 && !isBackup(path))) {
		return contents, fmt.Errorf("%s is there already, and is not a backup; name another file", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return contents, fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer file.Cleanup() //nolint:errcheck // It only removes the temporary file.
	w := writer{store: from, parts: newPartWriter(path, file), written: map[string]bool{}}
	for first := true; first || cursor != ""; first = false {
		var part *pb.BackupPart
		if part, cursor, err = w.export(ctx, cursor); err != nil {
			return contents, err
		}
		part.More = cursor != ""
		if err := w.parts.write(part); err != nil {
			return contents, err
		}
		contents.add(part)
	}
	return contents, file.CloseAtomicallyReplace()
}

func isBackup(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = newPartReader(path, file, 0).next()
	return err == nil
}

// writer copies a store's blobs into a backup, each once.
type writer struct {
	store   Store
	parts   *partWriter
	written map[string]bool // By SHA-256.
}

// export returns the part that follows a cursor, once its blobs are in the file. If a blob
// has been collected meanwhile or is damaged, the store exports the part again without it.
func (w writer) export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error) {
	for attempts := 1; ; attempts++ {
		if part, next, err = w.store.Export(ctx, cursor); err != nil {
			return nil, "", err
		}
		before := len(w.written)
		if err = w.writeBlobsOf(ctx, part); len(w.written) > before {
			attempts = 0
		}
		mayPass := errors.Is(err, pb.ErrNotFound) || errors.Is(err, pb.ErrLost) || pb.IsCutOff(err)
		if !mayPass || attempts == maxAttempts {
			return part, next, err
		}
	}
}

func (w writer) writeBlobsOf(ctx context.Context, part *pb.BackupPart) error {
	for _, batch := range batches(part) {
		if batch = slices.DeleteFunc(batch, func(blob *pb.Blob) bool { return w.written[blob.Sha256] }); len(batch) > 0 {
			if err := w.writeBlobs(ctx, part.Format, batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w writer) writeBlobs(ctx context.Context, format uint32, blobs []*pb.Blob) error {
	values, err := w.store.GetBlobs(ctx, blobs)
	if err != nil {
		return err
	}
	defer bulk.Release(values)
	pieces := &pieceWriter{parts: w.parts, part: &pb.BackupPart{Format: format, More: true}}
	for i, blob := range blobs {
		pieces.start(blob)
		switch failure := bulk.Copy(ctx, pieces, values[i]); {
		case pieces.err != nil:
			return pieces.err
		case errors.Is(failure, pb.ErrLost): // The store does not read what it passes on, so it has yet to learn of the damage.
			if _, err := w.store.FindBlobs(ctx, &pb.FindBlobs{Blobs: blobs[i : i+1], Verify: true}); err != nil {
				return err
			}
			err = failure
		case failure != nil:
			err = pb.CutOff(failure, pb.FailoverSafe)
		default:
			w.written[blob.Sha256] = true
		}
	}
	if pieces.flush(); pieces.err != nil {
		return pieces.err
	}
	return err
}

// pieceWriter cuts blobs into pieces of [bulk.PartSize], and writes parts of about that size.
type pieceWriter struct {
	parts *partWriter
	part  *pb.BackupPart // The pieces that have yet to be written.
	size  int            // The bytes in those pieces.
	err   error
}

// start begins a blob. An earlier one may be unfinished, and a reader then ignores it.
func (w *pieceWriter) start(blob *pb.Blob) { w.startPiece(blob, 0) }

func (w *pieceWriter) startPiece(blob *pb.Blob, offset uint64) {
	if w.size >= bulk.PartSize {
		w.flush()
	}
	w.part.Pieces = append(w.part.Pieces, &pb.BlobPiece{Blob: blob, Offset: offset})
}

func (w *pieceWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0 && w.err == nil; {
		piece := w.part.Pieces[len(w.part.Pieces)-1]
		if n := min(len(rest), bulk.PartSize-len(piece.Data)); n > 0 {
			piece.Data, rest, w.size = append(piece.Data, rest[:n]...), rest[n:], w.size+n
		} else {
			w.startPiece(piece.Blob, piece.Offset+bulk.PartSize)
		}
	}
	return len(data), w.err
}

func (w *pieceWriter) flush() {
	if w.err == nil {
		w.err = w.parts.write(w.part)
	}
	w.part.Pieces, w.size = nil, 0
}
