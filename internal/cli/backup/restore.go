package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Restore adds what a backup has to a store. It adds no function, job or value if the file is
// damaged or conflicts with the store, and is safe to repeat if it is interrupted.
func Restore(ctx context.Context, to Store, path string) (contents Contents, err error) {
	file, err := os.Open(path)
	if err != nil {
		return contents, err
	}
	defer file.Close()
	a := &archive{path: path, file: file, pieces: map[string][]int64{}}
	if err := a.index(); err != nil {
		return contents, err
	}
	if err := a.each(func(part *pb.BackupPart) error { return to.Import(ctx, part, true) }); err != nil {
		return contents, fmt.Errorf("nothing was restored: %w", err)
	}
	err = a.each(func(part *pb.BackupPart) error {
		contents.add(part)
		for _, batch := range batches(part) {
			if err := a.restoreBlobs(ctx, to, batch); err != nil {
				return err
			}
		}
		return to.Import(ctx, part, false)
	})
	if err != nil {
		return contents, fmt.Errorf("only some was restored, and restoring again adds the rest: %w", err)
	}
	return contents, nil
}

// archive is an open backup.
type archive struct {
	path string
	file *os.File
	// records has the offsets of the gzip members whose parts are not pieces of blobs.
	records []int64
	// pieces has, for each whole blob by its SHA-256, the offset of the gzip member that has each of its pieces.
	pieces map[string][]int64
}

// index reads the whole file, and so finds any damage.
func (a *archive) index() error {
	var offsets []int64 // Those of the latest blob.
	for r, more := newPartReader(a.path, a.file, 0), true; ; {
		part, err := r.next()
		switch {
		case errors.Is(err, io.EOF) && more:
			return r.damaged(io.ErrUnexpectedEOF)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if more = part.More; part.Pieces == nil && (a.records == nil || a.records[len(a.records)-1] != r.offset) {
			a.records = append(a.records, r.offset)
		}
		for _, piece := range part.Pieces {
			if piece.Offset == 0 {
				offsets = nil
			}
			if offsets = append(offsets, r.offset); piece.Offset+uint64(len(piece.Data)) == piece.Blob.GetSize() && piece.Offset == uint64(len(offsets)-1)*bulk.PartSize {
				a.pieces[piece.Blob.GetSha256()] = offsets
			}
		}
		for _, entry := range part.Entries {
			for _, blob := range entry.Blobs {
				if a.pieces[blob.Sha256] == nil {
					return r.damaged(errors.New("it lacks a blob"))
				}
			}
		}
	}
}

// each passes take every part but the pieces of blobs, in order.
func (a *archive) each(take func(*pb.BackupPart) error) error {
	for _, offset := range a.records {
		err := a.eachAt(offset, func(part *pb.BackupPart) error {
			if part.Pieces != nil {
				return nil
			}
			return take(part)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachAt passes take the parts of the gzip member at an offset.
func (a *archive) eachAt(offset int64, take func(*pb.BackupPart) error) error {
	for r := newPartReader(a.path, a.file, offset); ; {
		part, err := r.next()
		if err == nil {
			err = take(part)
		}
		if err != nil || r.atEndOfMember() {
			return err
		}
	}
}

// restoreBlobs puts those of some blobs that the store lacks.
func (a *archive) restoreBlobs(ctx context.Context, to Store, blobs []*pb.Blob) error {
	missing, err := to.FindBlobs(ctx, &pb.FindBlobs{Blobs: blobs})
	if err != nil || len(missing) == 0 {
		return err
	}
	values := make([]*pb.Value, 0, len(missing))
	defer func() { bulk.Release(values) }()
	small := map[string][]byte{} // The blobs of one piece in the member that was read last. Neighbours share a member.
	for _, blob := range missing {
		if len(a.pieces[blob.Sha256]) > 1 {
			values = append(values, bulk.Attach(&pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: blob.Size}}, archivedBlob{a, blob.Sha256}))
			continue
		}
		if _, known := small[blob.Sha256]; !known {
			if small, err = a.piecesBeside(blob.Sha256, 0); err != nil {
				return err
			}
		}
		values = append(values, &pb.Value{Codec: pb.Bytes, Data: small[blob.Sha256]})
	}
	return to.PutBlobs(ctx, missing, values)
}

// piecesBeside reads the gzip member that has a blob's piece at an offset. It returns all the whole pieces there with that offset, by SHA-256.
func (a *archive) piecesBeside(sum string, offset uint64) (map[string][]byte, error) {
	found := map[string][]byte{}
	return found, a.eachAt(a.pieces[sum][offset/bulk.PartSize], func(part *pb.BackupPart) error {
		for _, piece := range part.Pieces {
			if piece.Offset == offset && uint64(len(piece.Data)) == min(bulk.PartSize, piece.Blob.GetSize()-offset) {
				found[piece.Blob.GetSha256()] = piece.Data
			}
		}
		return nil
	})
}

// archivedBlob is the [bulk.Source] of a blob in a backup.
type archivedBlob struct {
	archive *archive
	sum     string
}

func (b archivedBlob) ReadPart(_ context.Context, offset int64, size int) (*pb.Value, error) {
	skip := uint64(offset) % bulk.PartSize
	pieces, err := b.archive.piecesBeside(b.sum, uint64(offset)-skip)
	data := pieces[b.sum][min(skip, uint64(len(pieces[b.sum]))):]
	return &pb.Value{Codec: pb.Bytes, Data: data[:min(size, len(data))]}, err
}

func (archivedBlob) Close() error { return nil }
