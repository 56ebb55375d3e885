package worker

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"

	pb "github.com/hotpin/hotpin/messages"
)

// A worker inherits three sockets. It reads calls from descriptor 3 and writes
// replies to descriptor 4, one SOCK_SEQPACKET packet each: a header and, if it is
// at most maxInline bytes, the body. A larger body goes over descriptor 5, a
// stream: a reply's follows its packet, and a call's is sent when the worker asks
// for it with kindFetch. So a call of any size that the worker has not begun is
// one packet, and can be taken back.
//
// Descriptor 6 is the shelf, 128 KiB of shared memory. If the result of a
// kindQuietCall fits 512 bytes, the worker may write its packet there, at the
// offset that the call gives, and send nothing. A run of quick calls then costs
// one system call and one wake-up, and not one each. The shelf needs no lock: a
// slot is read only once the sockets have shown that the worker has gone past it.
//
// A header is kind (2 bytes), attempt (2), body size (4), call id (8) and
// extra (8): a quiet call's offset, or a reply's run time in nanoseconds. A body is values, each a codec (1), a size (4) and
// its data. Numbers are little-endian.
const (
	headerSize      = 24
	valueHeaderSize = 5
	maxInline       = 16 << 10
)

type kind uint16

const (
	kindCall      kind = iota + 1 // The arguments.
	kindReady                     // The code has loaded. No body.
	kindResult                    // The result.
	kindRaised                    // An exception as JSON: the call's, or with id 0 the load's.
	kindInvalid                   // The same, from decoding the arguments.
	kindFetch                     // Asks for a call's large body. No body.
	kindQuietCall                 // A call with another right behind it.
	kindPing                      // Comes among the calls, and is sent back as a reply. No body.
)

var errProtocol = errors.New("broke the worker protocol; the function must leave file descriptors 3 to 6 alone")

type header struct {
	kind    kind
	attempt uint16
	size    uint32
	call    uint64
	extra   uint64
}

func (h header) appendTo(packet []byte) []byte {
	packet = binary.LittleEndian.AppendUint16(packet, uint16(h.kind))
	packet = binary.LittleEndian.AppendUint16(packet, h.attempt)
	packet = binary.LittleEndian.AppendUint32(packet, h.size)
	packet = binary.LittleEndian.AppendUint64(packet, h.call)
	return binary.LittleEndian.AppendUint64(packet, h.extra)
}

func parseHeader(packet []byte) (header, error) {
	if len(packet) < headerSize {
		return header{}, errProtocol
	}
	return header{
		kind:    kind(binary.LittleEndian.Uint16(packet)),
		attempt: binary.LittleEndian.Uint16(packet[2:]),
		size:    binary.LittleEndian.Uint32(packet[4:]),
		call:    binary.LittleEndian.Uint64(packet[8:]),
		extra:   binary.LittleEndian.Uint64(packet[16:]),
	}, nil
}

func bodySize(values []*pb.Value) int { return len(values)*valueHeaderSize + pb.PayloadSize(values) }

func appendValueHeader(body []byte, v *pb.Value) []byte {
	return binary.LittleEndian.AppendUint32(append(body, byte(v.Codec)), uint32(len(v.Data)))
}

// largeBody returns a body that shares the values' data.
func largeBody(values []*pb.Value) net.Buffers {
	var body net.Buffers
	for _, v := range values {
		body = append(body, appendValueHeader(nil, v), v.Data)
	}
	return body
}

// parseValue reads a body of one value, and keeps its bytes.
func parseValue(body []byte) (*pb.Value, error) {
	if len(body) < valueHeaderSize || int(binary.LittleEndian.Uint32(body[1:])) != len(body)-valueHeaderSize {
		return nil, errProtocol
	}
	return &pb.Value{Codec: pb.Codec(body[0]), Data: body[valueHeaderSize:]}, nil
}

func parseException(v *pb.Value) (*pb.Exception, error) {
	var e struct{ Type, Message, Traceback string }
	if json.Unmarshal(v.Data, &e) != nil {
		return nil, errProtocol
	}
	return &pb.Exception{Type: e.Type, Message: e.Message, Traceback: e.Traceback}, nil
}
