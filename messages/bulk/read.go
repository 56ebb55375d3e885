package bulk

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"os"
	"sync"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// window is how many parts of a value a reader asks for ahead of the one that it is using.
const window = 8

// ErrDamaged is the error of a value whose data does not have the SHA-256 that its handle names.
var ErrDamaged = pb.Errorf(pb.ErrLost, "a large value does not have its recorded SHA-256, so it is damaged or was changed while it was read; store it again")

// ReadPart returns the part of a value that starts at an offset.
func ReadPart(ctx context.Context, v *pb.Value, offset int64) (part *pb.Value, err error) {
	if offset < 0 || offset >= int64(v.Len()) {
		return nil, pb.Errorf(pb.ErrInvalid, "a part cannot start at byte %d of a value that has %d", offset, v.Len())
	}
	size := min(PartSize, v.Len()-int(offset))
	if v.Handle == nil {
		v.Use(func(data []byte) { part = &pb.Value{Codec: pb.Bytes, Data: bytes.Clone(data[offset:][:size])} })
		return part, nil
	}
	c, err := acquire(v.Handle)
	if err != nil {
		return nil, err
	}
	defer c.release()
	if part, err = c.source.ReadPart(ctx, offset, size); err == nil && len(part.GetData()) != size {
		return nil, pb.Errorf(pb.ErrInvalid, "the part at byte %d of a large value has %d bytes, and must have %d", offset, len(part.GetData()), size)
	}
	return part, err
}

// Copy writes a value's data to w, and holds only a few parts of it at a time. If the data
// is damaged, it returns [ErrDamaged] and leaves out the end, so that w never gets a whole wrong value.
func Copy(ctx context.Context, w io.Writer, v *pb.Value) (err error) {
	if v.Handle == nil {
		v.Use(func(data []byte) { _, err = w.Write(data) })
		return err
	}
	file, done := openFile(ctx, v)
	defer done()
	return copyChecked(ctx, w, v, file)
}

// CopyFrom is [Copy] for the data from an offset on, with which a copy that was cut off can be resumed. The caller must check the data.
func CopyFrom(ctx context.Context, w io.Writer, v *pb.Value, offset int64) (err error) {
	if v.Handle == nil {
		v.Use(func(data []byte) { _, err = w.Write(data[offset:]) })
		return err
	}
	file, done := openFile(ctx, v)
	defer done()
	if file != nil {
		return copyFile(ctx, w, file, offset, int64(v.Len()))
	}
	return copySource(ctx, w, v, offset)
}

// openFile returns a file that starts with the data of a value that has a handle, or nil if this machine has none.
func openFile(ctx context.Context, v *pb.Value) (_ *os.File, done func()) {
	own := Retain([]*pb.Value{v})
	if file := File(own[0]); file != nil {
		return file, func() { Release(own) }
	}
	defer Release(own)
	if file := samehost.Fetch(ctx, v.Handle); file != nil {
		return file, func() { _ = file.Close() }
	}
	return nil, func() {}
}

// copyChecked reads a value from a file or, if that is nil, from its source.
func copyChecked(ctx context.Context, w io.Writer, v *pb.Value, file *os.File) error {
	if v.Handle.Sha256 != "" {
		w = &checker{to: w, hash: sha256.New(), left: v.Len(), want: v.Handle.Sha256}
	}
	if file != nil {
		return copyFile(ctx, w, file, 0, int64(v.Len()))
	}
	return copySource(ctx, w, v, 0)
}

// checker passes data on, and refuses the last write unless the whole has the wanted SHA-256.
type checker struct {
	to   io.Writer
	hash hash.Hash
	left int
	want string
}

func (c *checker) Write(data []byte) (int, error) {
	c.hash.Write(data)
	if c.left -= len(data); c.left == 0 && hex.EncodeToString(c.hash.Sum(nil)) != c.want {
		return 0, ErrDamaged
	}
	return c.to.Write(data)
}

func copyFile(ctx context.Context, w io.Writer, file *os.File, from, size int64) error {
	buffer := make([]byte, min(PartSize, size))
	for offset := from; offset < size; offset += PartSize {
		part := buffer[:min(PartSize, size-offset)]
		if err := readFull(file, part, offset); err != nil {
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readFull fills part. Data that ends too soon is damaged, and reading it again would not help.
func readFull(r io.ReaderAt, part []byte, offset int64) error {
	switch n, err := r.ReadAt(part, offset); {
	case n == len(part):
		return nil
	case err == io.EOF:
		return ErrDamaged
	default:
		return err
	}
}

// copySource streams as much of a value as its source can, and reads the rest in parts.
func copySource(ctx context.Context, w io.Writer, v *pb.Value, from int64) error {
	if streamer, ok := SourceOf(v).(Streamer); ok && from < int64(v.Len()) {
		written, err := streamer.Stream(ctx, w, from, int64(v.Len())-from)
		if err != nil {
			return err
		}
		from += written
	}
	return copyParts(ctx, w, v, from)
}

func copyParts(ctx context.Context, w io.Writer, v *pb.Value, from int64) (err error) {
	type outcome struct {
		part *pb.Value
		err  error
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var ahead []chan outcome
	for next, size := from, int64(v.Len()); err == nil && (next < size || len(ahead) > 0); ahead = ahead[1:] {
		for ; next < size && len(ahead) < window; next += PartSize {
			offset, done := next, make(chan outcome, 1)
			ahead = append(ahead, done)
			reading.Go(func() {
				part, err := ReadPart(ctx, v, offset)
				done <- outcome{part, err}
			})
		}
		first := <-ahead[0]
		if err = first.err; err == nil {
			first.part.Use(func(data []byte) { _, err = w.Write(data) })
		}
	}
	return err
}

// Load returns the values with their data in memory, and each packed pickle as its pieces. It releases the values that it is given.
func Load(ctx context.Context, values []*pb.Value) ([]*pb.Value, error) {
	defer Release(values)
	var loaded []*pb.Value
	for _, v := range values {
		if v.Handle != nil {
			data, err := OnHeap(v.Len(), func(w io.Writer) error { return Copy(ctx, w, v) })
			if err != nil {
				return nil, err
			}
			v = &pb.Value{Codec: v.Codec, Data: data}
			if v.Codec == pb.PackedPickle {
				pieces, err := unpack(v.Data)
				if err != nil {
					return nil, err
				}
				loaded = append(loaded, pieces...)
				continue
			}
		}
		loaded = append(loaded, v)
	}
	return loaded, nil
}
