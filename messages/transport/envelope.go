package transport

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// largeValueBytes is the size from which a value travels in a frame of its own, since protobuf would copy it.
	largeValueBytes = 64 << 10
	// fullEnvelopeBytes is the size at which an envelope takes no more messages.
	fullEnvelopeBytes = 64 << 10
	// maxHandleBytes keeps the total size of a message's values from overflowing.
	maxHandleBytes = 1 << 46

	messagesField          = 1    // A field of pb.Envelope.
	idField, responseField = 1, 3 // Fields of pb.Message.
)

// outgoing is one ZeroMQ message that is being put together: an encoded [pb.Envelope] and the frames that follow it.
type outgoing struct {
	envelope []byte
	payloads []*pb.Value
}

func (p *outgoing) full() bool { return len(p.envelope) >= fullEnvelopeBytes || len(p.payloads) > 0 }

func (p *outgoing) size() int { return len(p.envelope) + pb.PayloadSize(p.payloads) }

// add appends m, which it does not change. A repeated field is encoded as its
// elements one after another, so an envelope can grow a message at a time.
func (p *outgoing) add(m *pb.Message) {
	if slices.ContainsFunc(m.Values, isLarge) {
		m = withValues(m, slices.Clone(m.Values))
		for i, v := range m.Values {
			if isLarge(v) {
				p.payloads = append(p.payloads, v)
				m.Values[i] = &pb.Value{Codec: v.Codec, Frame: uint32(len(p.payloads))}
			}
		}
	}
	size := m.SizeVT()
	p.envelope = protowire.AppendVarint(protowire.AppendTag(p.envelope, messagesField, protowire.BytesType), uint64(size))
	p.envelope = append(p.envelope, make([]byte, size)...)
	_, _ = m.MarshalToSizedBufferVT(p.envelope) // It fills from the end, and fails only for want of room.
}

func isLarge(v *pb.Value) bool { return len(v.GetData()) >= largeValueBytes }

// incoming is one ZeroMQ message as it was received.
type incoming struct {
	envelope []byte
	payloads []payload
}

// messages yields each message with its values' data in place, and uses up the payloads.
// A message that is invalid comes with the reason, and holds little but its id. Messages
// are decoded one at a time, so an envelope may have any number.
func (d incoming) messages(validate, zeroCopy bool) iter.Seq2[*pb.Message, error] {
	return func(yield func(*pb.Message, error) bool) {
		defer d.freeUnnamed()
		for rest := d.envelope; len(rest) > 0; {
			number, encoded, after, err := nextField(rest)
			if err != nil {
				yield(&pb.Message{}, err)
				return
			}
			if rest = after; number != messagesField {
				continue
			}
			m, err := decode(encoded, validate)
			if err == nil {
				err = d.attach(m.Values, zeroCopy)
			}
			if !yield(m, err) {
				return
			}
		}
	}
}

func decode(encoded []byte, validate bool) (*pb.Message, error) {
	var v validator
	if validate {
		if err := v.walk(encoded, messageFields, 1); err != nil {
			return decodeHeader(encoded), err
		}
	}
	m := &pb.Message{}
	if err := m.UnmarshalVT(encoded); err != nil {
		return decodeHeader(encoded), notAnEnvelope(err)
	}
	if v.replaced && m.Id != 0 && m.GetResponse() == nil { // Only a request is refused. A notice or a response with a wrong byte is better than none.
		return m, errNotText
	}
	return m, nil
}

func (d incoming) attach(values []*pb.Value, zeroCopy bool) error {
	for _, v := range values {
		switch i := int(v.Frame) - 1; {
		case v.Handle != nil && (i >= 0 || len(v.Data) > 0 || v.Handle.Size > maxHandleBytes || v.Codec == pb.Keyword || v.Codec == pb.Ref):
			return pb.Errorf(pb.ErrInvalid, "a value that has a handle must have no data, no frame and at most 64 TiB, and be no keyword or reference")
		case i < 0:
		case i >= len(d.payloads):
			return pb.Errorf(pb.ErrInvalid, "a value names frame %d, but the last frame is %d", v.Frame, len(d.payloads))
		case d.payloads[i] == payload{}:
			return pb.Errorf(pb.ErrInvalid, "two values name frame %d; give each a frame of its own", v.Frame)
		default:
			d.payloads[i].moveTo(v, zeroCopy)
			d.payloads[i], v.Frame = payload{}, 0
		}
	}
	return nil
}

func (d incoming) freeUnnamed() {
	for _, unnamed := range d.payloads {
		if unnamed != (payload{}) {
			unnamed.free()
		}
	}
}
