// Package workerproto defines the frames that pass between an executor and a worker, and
// encodes them for both ends. docs/workers.md describes the protocol.
package workerproto

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"runtime"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/samehost"
)

// The descriptors that a worker inherits.
const (
	CallsFD       = 3 + iota // Packets, to the worker. The worker reads one only when it can begin that call.
	RepliesFD                // A stream, from the worker.
	ControlFD                // A stream, to the worker, which reads it at all times.
	ResultSlotsFD            // Shared memory. It has the results of calls that have the NoWakeup flag, and then the [Board].
	DescriptorsFD            // Packets, both ways. Each has the file descriptor of one large value.
)

// Sizes, in bytes.
const (
	HeaderSize      = 24
	ValueHeaderSize = 5
	// MaxPacket is the size of the largest call whose arguments travel in its packet.
	MaxPacket = HeaderSize + 16<<10
	// MaxLeasePacket is the size of the largest frame on a lease's socket.
	MaxLeasePacket = 80 << 10
)

const (
	// inFile is added to a value's codec if its data is not in the frame, but in a file whose descriptor is sent on DescriptorsFD.
	inFile = 0x80
	// longSize in place of a value's size says that the size follows, in 64 bits.
	longSize = math.MaxUint32
)

// MaxValues is how many values a frame may have. A call has far fewer, until its references are replaced or a DAG repeats them.
const MaxValues = 1 << 20

// Kind says what a frame is.
type Kind uint8

// The kinds of frame on CallsFD.
const (
	Call  Kind = iota + 1
	Ping       // The worker sends it back on RepliesFD.
	Run        // Several calls, whose arguments are listed in its one value.
	Lease      // The worker serves one caller over a socket of their own, until that socket ends.
)

// The kinds of frame on RepliesFD.
const (
	Ready Kind = iota + 16
	Result
	Raised
	Invalid
	Chunk
	Fetch
	Request
	Health
	Oversize
	Leased // The caller's end of the lease's socket follows on DescriptorsFD.
	Rejected
)

// The kinds of frame on ControlFD.
const (
	Load Kind = iota + 32
	Arguments
	Cancel
	More
	Answer
)

// Flags qualify a frame.
type Flags uint8

// The flags of a call. Its lowest two bits are a [pb.Accept].
const (
	Stream           Flags = 4 << iota // A generator's items go as chunks.
	NoWakeup                           // A small result may be left in shared memory, and not sent.
	ArgumentsOmitted                   // The arguments are not in the packet, and the worker must send Fetch.
	BatchContinues                     // The next call is in the same batch.
)

// AcceptFlags returns the flags that tell a worker what a caller accepts. Only the Python worker knows
// [pb.AcceptLastResort]. A program is asked for JSON instead, which that caller prefers anyway.
func AcceptFlags(accept pb.Accept, program bool) Flags {
	flags := Flags(accept & 3)
	if program && flags == Flags(pb.AcceptLastResort) {
		return Flags(pb.AcceptJSON)
	}
	return flags
}

// The flags of Ready.
const (
	HasHealthHook Flags = 1 << iota
	HasShutdownHook
	TakesSeries    // It takes Run and Lease.
	HasOnlyMethods // The function itself cannot be called.
)

// TakesDescriptors is the flag of Fetch and Request. From then on the worker is sent large values as file descriptors.
// In Leased, it says that the lease's caller may send them.
const TakesDescriptors Flags = 1

// ErrGarbled is the error of a frame that breaks the protocol. Its text completes "its worker …".
var ErrGarbled = errors.New("broke the worker protocol; the function must leave file descriptors 3 to 7 alone")

// Frame is one message.
type Frame struct {
	Kind    Kind
	Flags   Flags
	Attempt uint16
	// Method is what a Call or a Run calls. It is written in bits 24 to 31 of Extra, which no slot's offset reaches, and is not parsed.
	Method pb.MethodNumber
	// ID is the call's id or, in Request and Answer, the request's.
	ID uint64
	// Extra is [CallExtra] in a call, the run time in nanoseconds in a reply, and the id of the requesting call in a Request.
	Extra  uint64
	Values []*pb.Value
	// Refusal is set if the values were read and discarded, for being over the limit or having no room.
	Refusal *pb.Error
	// Socket is the descriptor that came with a Leased frame. Its receiver must close it.
	Socket *os.File
}

// CallExtra packs the offset of a call's result slot with the milliseconds until its deadline. Either may be zero.
func CallExtra(slot, milliseconds uint32) uint64 { return uint64(milliseconds)<<32 | uint64(slot) }

// Milliseconds returns the time until a call's deadline, or zero if it has none.
func (f Frame) Milliseconds() uint32 { return uint32(f.Extra >> 32) }

// IsOutcome reports whether the frame says that the function returned, raised or refused the call.
func (f Frame) IsOutcome() bool { return f.Kind == Result || f.Kind == Raised || f.Kind == Rejected }

// IsPayload reports whether the frame's value at an index is a user's data, and not part of the protocol.
func (f Frame) IsPayload(index int) bool {
	return f.Kind == Result || f.Kind == Chunk || f.Kind == Arguments || (index > 0 && (f.Kind == Request || f.Kind == Answer))
}

// Size is the length of the frame's encoding.
func (f Frame) Size() int {
	return HeaderSize + len(f.Values)*ValueHeaderSize + pb.PayloadSize(f.Values)
}

func (f Frame) appendHeader(b []byte) []byte {
	b = append(b, byte(f.Kind), byte(f.Flags))
	b = binary.LittleEndian.AppendUint16(b, f.Attempt)
	b = binary.LittleEndian.AppendUint32(b, uint32(len(f.Values)))
	b = binary.LittleEndian.AppendUint64(b, f.ID)
	return binary.LittleEndian.AppendUint64(b, f.Extra|uint64(f.Method)<<24)
}

func appendValueHeader(b []byte, codec pb.Codec, size int) []byte {
	b = binary.LittleEndian.AppendUint32(append(b, byte(codec)), uint32(min(size, longSize)))
	if size >= longSize {
		b = binary.LittleEndian.AppendUint64(b, uint64(size))
	}
	return b
}

// Append appends the encoding of a frame whose values hold their data.
func (f Frame) Append(b []byte) []byte {
	b = f.appendHeader(b)
	for _, v := range f.Values {
		v.Use(func(data []byte) { b = append(appendValueHeader(b, v.Codec, len(data)), data...) })
	}
	return b
}

// Write writes the frame without copying its values. If descriptors is not nil, each value that is in a file is sent as that file's descriptor.
func (f Frame) Write(w io.Writer, descriptors *net.UnixConn) error {
	defer runtime.KeepAlive(f.Values) // As in [pb.Value.Use].
	parts := net.Buffers{f.appendHeader(nil)}
	for _, v := range f.Values {
		if v.Handle == nil {
			parts = append(parts, appendValueHeader(nil, v.Codec, v.Len()), v.Data)
			continue
		}
		file, codec := bulk.File(v), v.Codec
		if file != nil && descriptors != nil {
			codec |= inFile
		}
		// The header goes first, since the reader looks for a descriptor only once it has read that.
		parts = append(parts, appendValueHeader(nil, codec, v.Len()))
		_, err := parts.WriteTo(w)
		if err == nil && codec&inFile != 0 {
			err = samehost.Send(descriptors, file)
		} else if err == nil {
			err = bulk.Copy(context.Background(), w, v)
		}
		if err != nil {
			return err
		}
	}
	_, err := parts.WriteTo(w)
	return err
}

// ParseHeader returns a frame without its values, and how many it has. b must hold a header.
func ParseHeader(b []byte) (f Frame, values int) {
	return Frame{
		Kind:    Kind(b[0]),
		Flags:   Flags(b[1]),
		Attempt: binary.LittleEndian.Uint16(b[2:]),
		ID:      binary.LittleEndian.Uint64(b[8:]),
		Extra:   binary.LittleEndian.Uint64(b[16:]),
	}, int(binary.LittleEndian.Uint32(b[4:]))
}
