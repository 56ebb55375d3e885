package transport

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// ownFrame is the size from which a value travels outside protobuf, which would copy it.
	ownFrame = 64 << 10
	// fullEnvelope is the size at which an envelope takes no more messages.
	fullEnvelope = 64 << 10

	messagesField = 1 // Of pb.Envelope.
)

// parcel is one ZeroMQ message in the making: an encoded [pb.Envelope] and the frames that follow it.
type parcel struct {
	envelope []byte
	payloads []*pb.Value
}

func (p *parcel) full() bool { return len(p.envelope) >= fullEnvelope || len(p.payloads) > 0 }

func (p *parcel) size() int { return len(p.envelope) + pb.PayloadSize(p.payloads) }

// add appends m, which it does not change. A repeated field is encoded as its
// elements one after another, so an envelope can grow a message at a time.
func (p *parcel) add(m *pb.Message) {
	if slices.ContainsFunc(m.Values, isLarge) {
		m = &pb.Message{Id: m.Id, Epoch: m.Epoch, Sending: m.Sending, Body: m.Body, Values: slices.Clone(m.Values)}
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

func isLarge(v *pb.Value) bool { return len(v.GetData()) >= ownFrame }

// delivery is one ZeroMQ message as it was received.
type delivery struct {
	envelope []byte
	payloads []payload
}

// unpack returns the messages, with each value's data in place, and uses up the payloads.
func (d delivery) unpack(borrow bool) ([]*pb.Message, error) {
	defer func() {
		for _, unnamed := range d.payloads {
			if unnamed != (payload{}) {
				unnamed.free()
			}
		}
	}()
	var envelope pb.Envelope
	if err := envelope.UnmarshalVT(d.envelope); err != nil {
		return nil, fmt.Errorf("the first frame is not a hotpin.v1.Envelope: %w", err)
	}
	for _, m := range envelope.Messages {
		for _, v := range m.Values {
			switch i := int(v.Frame) - 1; {
			case i < 0:
			case i >= len(d.payloads):
				return nil, fmt.Errorf("a value names frame %d, but the last frame is %d", v.Frame, len(d.payloads))
			case d.payloads[i] == payload{}:
				return nil, fmt.Errorf("two values name frame %d; give each a frame of its own", v.Frame)
			default:
				d.payloads[i].become(v, borrow)
				d.payloads[i], v.Frame = payload{}, 0
			}
		}
	}
	return envelope.Messages, nil
}
