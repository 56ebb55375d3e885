// Package bulk holds large values outside their messages. Such a value has a [pb.Handle] in place
// of its data, which is in a file, in shared memory, or with the peer that sent the value.
// A member can pass the value on without reading it, and whoever needs the data reads it in parts.
//
// Each value with a handle is one reference to its data. [Retain] makes another, and [Release] ends
// one. The data's source is closed with the last reference. A reference that is never released ends
// when its handle is garbage collected. Every function here also takes values that hold their own data.
package bulk

import (
	"context"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// MinSize is the size from which a value is sent as a handle.
	MinSize = 1 << 20
	// PartSize is how much of a value one message carries.
	PartSize = 1 << 20
)

var errReleased = pb.Errorf(pb.ErrUnavailable, "a large value was released before it had been read")

// Source is where a value's data is. The data must not change until Close.
type Source interface {
	// ReadPart returns size bytes from an offset, as the data of a value. Several calls may run at once.
	ReadPart(ctx context.Context, offset int64, size int) (*pb.Value, error)
	// Close must not wait for a peer.
	Close() error
}

// Streamer is a [Source] that may be able to give its data in one run, which is quicker than part by part.
type Streamer interface {
	// Stream writes up to size bytes from an offset to w, and returns how many. The caller reads the rest in parts.
	Stream(ctx context.Context, w io.Writer, offset, size int64) (written int64, err error)
}

// content is the data that some references share.
type content struct {
	source     Source
	references atomic.Int32
}

// acquire adds a reference, or reports false if the source has been closed.
func (c *content) acquire() bool {
	for n := c.references.Load(); n > 0; n = c.references.Load() {
		if c.references.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (c *content) release() {
	if c.references.Add(-1) == 0 {
		_ = c.source.Close() // Nothing was written through it, so a failure loses nothing.
	}
}

// contents has the *content of each live reference, by a weak pointer to its handle. A generated message has no place for it.
var contents sync.Map

func bind(h *pb.Handle, c *content) {
	key := weak.Make(h)
	contents.Store(key, c)
	runtime.AddCleanup(h, unbind, key)
}

func unbind(key weak.Pointer[pb.Handle]) {
	if c, ok := contents.LoadAndDelete(key); ok {
		c.(*content).release()
	}
}

// acquire returns a handle's content, which the caller must release.
func acquire(h *pb.Handle) (*content, error) {
	defer runtime.KeepAlive(h)
	if c, ok := contents.Load(weak.Make(h)); ok && c.(*content).acquire() {
		return c.(*content), nil
	}
	return nil, errReleased
}

// Attach makes a value that has a handle the first reference to a source.
func Attach(v *pb.Value, source Source) *pb.Value {
	c := &content{source: source}
	c.references.Store(1)
	bind(v.Handle, c)
	return v
}

// New returns a value whose data is the first size bytes of r. If r is an [io.Closer], it is closed with
// the last reference. If it is an [*os.File], a reader on the same machine is given its descriptor.
// To have readers check the data, set the Sha256 of the value's handle.
func New(codec pb.Codec, r io.ReaderAt, size int64) *pb.Value {
	return Attach(&pb.Value{Codec: codec, Handle: &pb.Handle{Size: uint64(size)}}, readerSource{r})
}

// NeedsHandle reports whether a value travels as a handle. It is false for the codecs that members read as they route a call.
func NeedsHandle(v *pb.Value) bool {
	return v.Handle != nil || (v.Len() >= MinSize && v.Codec != pb.Keyword && v.Codec != pb.Ref)
}

// HasHandle reports whether any of the values has a handle.
func HasHandle(values []*pb.Value) bool {
	return slices.ContainsFunc(values, func(v *pb.Value) bool { return v.Handle != nil })
}

// Retain returns new references to the values' data.
func Retain(values []*pb.Value) []*pb.Value {
	if !HasHandle(values) {
		return values
	}
	retained := slices.Clone(values)
	for i, v := range values {
		if h := v.Handle; h != nil {
			retained[i] = &pb.Value{Codec: v.Codec, Handle: &pb.Handle{Size: h.Size, Sha256: h.Sha256, SameHost: h.SameHost}}
			if c, err := acquire(h); err == nil { // Otherwise a read of the new value fails, as one of the old would.
				bind(retained[i].Handle, c)
			}
		}
	}
	return retained
}

// Release ends the values' references. It does nothing to a value that has been released.
func Release(values []*pb.Value) {
	for _, v := range values {
		if v.Handle != nil {
			unbind(weak.Make(v.Handle))
		}
	}
}

// readerSource is data that this process can read.
type readerSource struct{ io.ReaderAt }

func (s readerSource) ReadPart(_ context.Context, offset int64, size int) (*pb.Value, error) {
	part := make([]byte, size)
	if err := readFull(s, part, offset); err != nil {
		return nil, err
	}
	return &pb.Value{Codec: pb.Bytes, Data: part}, nil
}

func (s readerSource) Close() error {
	if closer, ok := s.ReaderAt.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// SourceOf returns where a value's data is, or nil if the value holds its own data or has been released.
func SourceOf(v *pb.Value) Source {
	if v.Handle == nil {
		return nil
	}
	c, err := acquire(v.Handle)
	if err != nil {
		return nil
	}
	defer c.release()
	return c.source
}

// File returns the file of a value that [New] made from one, or nil. It is open until the value is released.
func File(v *pb.Value) *os.File {
	source, _ := SourceOf(v).(readerSource)
	file, _ := source.ReaderAt.(*os.File)
	return file
}
