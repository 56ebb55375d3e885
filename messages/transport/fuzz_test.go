package transport

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

func nest(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func envelopeOf(messages ...*pb.Message) []byte {
	var p outgoing
	for _, m := range messages {
		p.add(m)
	}
	return p.envelope
}

func lookup(id uint64, name string) *pb.Message {
	return &pb.Message{Id: id, Body: &pb.Message_Lookup{Lookup: &pb.Lookup{Name: name}}}
}

// Whatever is taken can be sent on, and read by a strict decoder as the same message.
func FuzzEnvelope(f *testing.F) {
	f.Add(envelopeOf(hello([]byte("a")), lookup(2, "é"), lookup(3, "\xff"), lookup(0, "\xc3")))
	f.Add(envelopeOf(&pb.Message{Values: []*pb.Value{{Frame: 1}}}))
	f.Add(envelopeOf(&pb.Message{Body: &pb.Message_Deploy{Deploy: &pb.Deploy{Functions: []*pb.Function{
		{Previous: &pb.Function{}, Options: &pb.Options{Env: map[string]string{"a": "\xff"}}},
	}}}}))
	f.Add([]byte("\xff\xff"))
	f.Fuzz(func(t *testing.T, envelope []byte) {
		for m, err := range (incoming{envelope: bytes.Clone(envelope)}).messages(true, false) {
			if err != nil {
				require.Contains(t, []pb.ErrorCode{pb.ErrInvalid, pb.ErrTooLarge}, pb.AsError(err).Code)
				continue
			}
			var strict pb.Envelope
			require.NoError(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(envelopeOf(m), &strict))
			require.Equal(t, m.Id, strict.Messages[0].Id)
			require.Equal(t, pb.PayloadSize(m.Values), pb.PayloadSize(strict.Messages[0].Values))
		}
	})
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"tcp://127.0.0.1:7470", "curve://[::1]:0", "curve://head.example:07470", "tcp://0.0.0.0:1", "curve://[a]:1", "://"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, err := ParseAddress(text)
		if err != nil {
			require.ErrorIs(t, err, pb.ErrInvalid)
			return
		}
		require.True(t, a.Mechanism == Curve || IsLoopback(a.Host), "the token would cross a network in the clear")
		again, err := ParseAddress(a.String())
		require.NoError(t, err)
		require.Equal(t, a, again)
	})
}

func TestABadMessageIsRefusedAloneAndBeforeItIsDecoded(t *testing.T) {
	_, address := serve(t, Handler{Message: echo})
	s := rawDealer(t, address, plain("u", token))
	deep := &pb.Function{}
	for range limit.MessageDepth {
		deep = &pb.Function{Previous: deep}
	}
	const id = "\x08\x07"
	for says, bad := range map[string][]byte{
		"not UTF-8":            envelopeOf(lookup(7, "\xff")),
		"nested more than":     envelopeOf(&pb.Message{Id: 7, Body: &pb.Message_Deploy{Deploy: &pb.Deploy{Functions: []*pb.Function{deep}}}}),
		"over 1,000,000 items": nest(messagesField, append(bytes.Repeat(nest(2, nil), limit.Elements+1), id...)),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := s.SendBytes(slices.Concat(bad, envelopeOf(lookup(8, "good"))), 0)
		require.NoError(t, err)
		var answers pb.Envelope
		for len(answers.Messages) < 2 {
			frame, err := s.RecvBytes(0)
			require.NoError(t, err)
			require.NoError(t, answers.UnmarshalVT(frame))
		}
		runtime.ReadMemStats(&after)
		assert.Equal(t, uint64(7), answers.Messages[0].Id)
		require.ErrorContains(t, answers.Messages[0].Err(), says)
		require.NoError(t, answers.Messages[1].Err())
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20), says)
	}
}

func TestANoticeThatIsNotUTF8IsRepaired(t *testing.T) {
	m, err := decode(pb.Pack(lookup(0, "é\xff\xc3")).Data, true)
	require.NoError(t, err)
	assert.Equal(t, "é??", m.GetLookup().Name)
}
