package workerproto

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/samehost"
)

// maxValueBytes keeps the total size of a frame's values from overflowing.
const maxValueBytes = 1 << 42

// Reader reads frames.
type Reader struct {
	From io.Reader
	// Descriptors, if set, is where the files of large values arrive. A large value that comes in its frame is then put
	// in a file too, in shared memory. The caller must release a frame's values, with [bulk.Release].
	Descriptors *net.UnixConn
	// InWorker is true at the worker's end. Every value is then copied to the heap, and none has to be released.
	InWorker bool
	// Limit is the most bytes that a frame's values may hold, or zero for no limit.
	Limit int
	// BufferLimit is the same for the values that are not put in files.
	BufferLimit int
	scratch     [HeaderSize]byte
}

// Read returns the next frame.
func (r *Reader) Read() (Frame, error) {
	if _, err := io.ReadFull(r.From, r.scratch[:]); err != nil {
		return Frame{}, err
	}
	f, count := ParseHeader(r.scratch[:])
	if f.Kind == 0 || f.Kind > Answer || count > MaxValues {
		return f, ErrGarbled
	}
	total, buffered := 0, 0
	for i := range count {
		codec, size, err := r.readValueHeader()
		if total += size; r.Limit > 0 && total > r.Limit {
			f.Refusal = pb.TooLarge(f.payloadName(), total, r.Limit)
		}
		// Only a user's data may be left in a file. The executor reads the rest of a frame itself.
		mayShare := r.Descriptors != nil && f.IsPayload(i) && codec&^inFile != pb.Keyword && codec&^inFile != pb.Ref
		if !mayShare || size < bulk.MinSize {
			if buffered += size; f.Refusal == nil && r.BufferLimit > 0 && buffered > r.BufferLimit {
				f.Refusal = pb.TooMuchBuffered(f.payloadName(), buffered, r.BufferLimit)
			}
		}
		var v *pb.Value
		switch {
		case err != nil:
		case codec&inFile != 0 && !mayShare:
			err = ErrGarbled
		case codec&inFile != 0:
			if v, err = r.readDescriptor(codec&^inFile, size); err == nil && r.InWorker {
				v, f.Refusal = moveToHeap(v, f.Refusal)
			}
		case f.Refusal != nil:
			_, err = io.CopyN(io.Discard, r.From, int64(size))
		case size >= bulk.MinSize:
			v, f.Refusal, err = r.readLarge(codec, size, mayShare && !r.InWorker)
		default:
			v = &pb.Value{Codec: codec, Data: make([]byte, size)}
			_, err = io.ReadFull(r.From, v.Data)
		}
		if v != nil {
			f.Values = append(f.Values, v)
		}
		if err != nil || f.Refusal != nil {
			bulk.Release(f.Values)
			f.Values = nil
		}
		if err != nil {
			return f, err
		}
	}
	return f, nil
}

// payloadName names the frame's values in an error.
func (f Frame) payloadName() string {
	switch f.Kind {
	case Chunk:
		return "an item of the stream"
	case Request:
		return "the request"
	default:
		return "the result"
	}
}

func (r *Reader) readValueHeader() (pb.Codec, int, error) {
	if _, err := io.ReadFull(r.From, r.scratch[:ValueHeaderSize]); err != nil {
		return 0, 0, err
	}
	codec, size := pb.Codec(r.scratch[0]), uint64(binary.LittleEndian.Uint32(r.scratch[1:]))
	if size == longSize {
		if _, err := io.ReadFull(r.From, r.scratch[:8]); err != nil {
			return 0, 0, err
		}
		if size = binary.LittleEndian.Uint64(r.scratch[:]); size < longSize {
			return 0, 0, ErrGarbled
		}
	}
	if !(codec &^ inFile).IsKnown() || size > maxValueBytes {
		return 0, 0, ErrGarbled
	}
	return codec, int(size), nil
}

func (r *Reader) readDescriptor(codec pb.Codec, size int) (*pb.Value, error) {
	file, err := samehost.Receive(r.Descriptors, r.scratch[:1])
	if err != nil {
		return nil, err
	} else if file == nil {
		return nil, ErrGarbled
	}
	if info, err := file.Stat(); err != nil || info.Size() < int64(size) || (size < bulk.MinSize && !r.InWorker) {
		return nil, errors.Join(ErrGarbled, file.Close())
	}
	return bulk.New(codec, file, int64(size)), nil
}

// moveToHeap releases a value that is in a file. It returns a copy, unless the frame has been refused or has to be.
func moveToHeap(v *pb.Value, refusal *pb.Error) (*pb.Value, *pb.Error) {
	defer bulk.Release([]*pb.Value{v})
	if refusal != nil {
		return nil, refusal
	}
	data, err := bulk.OnHeap(v.Len(), func(w io.Writer) error { return bulk.Copy(context.Background(), w, v) })
	if err != nil {
		return nil, pb.AsError(err)
	}
	return &pb.Value{Codec: v.Codec, Data: data}, nil
}

// readLarge reads all of a value's data, even if it has to refuse the value for lack of room.
func (r *Reader) readLarge(codec pb.Codec, size int, shared bool) (v *pb.Value, refusal *pb.Error, err error) {
	data := &io.LimitedReader{R: r.From, N: int64(size)}
	fill := func(w io.Writer) error {
		_, err := io.CopyN(w, data, int64(size))
		return err
	}
	if shared {
		v, err = bulk.InMemory(codec, size, fill)
	} else {
		v = &pb.Value{Codec: codec}
		v.Data, err = bulk.OnHeap(size, fill)
	}
	if err == nil {
		return v, nil, nil
	}
	_, unread := io.CopyN(io.Discard, data, data.N)
	return nil, pb.Errorf(pb.ErrTooLarge, "%v", err), unread
}
