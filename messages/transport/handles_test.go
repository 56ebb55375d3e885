package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// watchedData is a value's data that says how much of it has been read, and when it is closed.
type watchedData struct {
	data   []byte
	read   atomic.Int64
	closed chan struct{}
}

func watch(data []byte) *watchedData { return &watchedData{data: data, closed: make(chan struct{})} }

func (d *watchedData) ReadAt(p []byte, offset int64) (int, error) {
	d.read.Add(int64(len(p)))
	return bytes.NewReader(d.data).ReadAt(p, offset)
}

func (d *watchedData) Close() error {
	close(d.closed)
	return nil
}

func (d *watchedData) value() *pb.Value { return bulk.New(pb.Bytes, d, int64(len(d.data))) }

// relayTo starts a member that passes every request on to an address, as a scheduler does.
func relayTo(t *testing.T, address string) string {
	var next atomic.Pointer[Peer]
	n, own := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		id := m.Id
		next.Load().Start(m, func(reply *pb.Message) {
			reply.Id = id
			from.Send(reply)
		})
	}})
	n.PassHandles()
	p, err := n.Dial(t.Context(), address, Handler{})
	require.NoError(t, err)
	next.Store(p)
	return own
}

func dialForHandles(t *testing.T, address string) *Peer {
	n := newNetwork(t, token)
	n.PassHandles()
	p, err := n.Dial(t.Context(), address, Handler{})
	require.NoError(t, err)
	return p
}

func answerWith(values ...*pb.Value) Handler {
	return Handler{Message: func(from *Peer, m *pb.Message) { from.Send(pb.Succeed(m.Id, values...)) }}
}

func TestLargeValuesCrossARelayWhole(t *testing.T) {
	for _, sameHost := range []string{"0", "1"} {
		t.Run("HOTPIN_SAME_HOST="+sameHost, func(t *testing.T) {
			t.Setenv("HOTPIN_SAME_HOST", sameHost)
			_, address := serve(t, Handler{Message: echo})
			p := dial(t, relayTo(t, address))
			data := randomBytes(11*bulk.PartSize + 1)
			for _, size := range []int{bulk.MinSize - 1, bulk.MinSize, bulk.MinSize + 1, len(data)} {
				request := hello(data[:size], []byte("small"), data[len(data)-size:])
				response, err := p.Request(t.Context(), request)
				require.NoError(t, err)
				assert.True(t, proto.Equal(pb.Succeed(response.Id, request.Values...), response), "%d bytes", size)
			}
			assert.Zero(t, p.values.exports.count.Load(), "a request's handles end with its response")
		})
	}
}

func TestAReaderOnTheSameMachineGetsTheSendersFile(t *testing.T) {
	sent, err := bulk.Share(t.Context(), hello(randomBytes(bulk.MinSize)).Values)
	require.NoError(t, err)
	want, err := bulk.File(sent[0]).Stat()
	require.NoError(t, err)
	_, address := serve(t, answerWith(sent...))

	response, err := dialForHandles(t, relayTo(t, address)).Request(t.Context(), hello())
	require.NoError(t, err)
	received, err := bulk.Share(t.Context(), response.Values)
	require.NoError(t, err)
	defer bulk.Release(received)
	got, err := bulk.File(received[0]).Stat()
	require.NoError(t, err)
	assert.True(t, os.SameFile(want, got))
}

func TestOnlyWhatIsAskedForIsReadAndAReleaseReachesTheOrigin(t *testing.T) {
	data := watch(randomBytes(3 * bulk.PartSize))
	origin, address := serve(t, answerWith(data.value()))
	response, err := dialForHandles(t, relayTo(t, address)).Request(t.Context(), hello())
	require.NoError(t, err)

	part, err := bulk.ReadPart(t.Context(), response.Values[0], bulk.PartSize)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data.data[bulk.PartSize:2*bulk.PartSize], part.Data))
	assert.EqualValues(t, bulk.PartSize, data.read.Load())

	bulk.Release(response.Values)
	origin.AwaitReads(t.Context())
	select {
	case <-data.closed:
	default:
		t.Error("the origin would have left before its value was released")
	}
}

func TestAValueThatIsDroppedUnreadIsReleased(t *testing.T) {
	data := watch(randomBytes(bulk.MinSize))
	_, address := serve(t, answerWith(data.value()))
	_, err := dialForHandles(t, address).Request(t.Context(), hello())
	require.NoError(t, err)
	<-data.closed
}

func TestALostReaderReleasesItsValues(t *testing.T) {
	data := watch(randomBytes(bulk.MinSize))
	_, address := serve(t, answerWith(data.value()))
	p := dialForHandles(t, relayTo(t, address))
	response, err := p.Request(t.Context(), hello())
	require.NoError(t, err)
	p.Close()
	<-data.closed
	assert.ErrorIs(t, bulk.Copy(t.Context(), io.Discard, response.Values[0]), pb.ErrUnavailable)
}

type unreadable struct{}

func (unreadable) ReadAt([]byte, int64) (int, error) { return 0, io.ErrUnexpectedEOF }

func TestAValueThatCannotBeReadEndsItsRequestAsCutOff(t *testing.T) {
	broken := func() *pb.Value { return bulk.New(pb.Bytes, unreadable{}, bulk.MinSize) }
	_, address := serve(t, answerWith(broken()))
	p := dial(t, relayTo(t, address))

	_, err := p.Request(t.Context(), hello())
	assert.True(t, pb.IsCutOff(err), err)
	assert.Equal(t, pb.FailoverMayRepeat, pb.FailoverOf(err))

	request := hello()
	request.Values = []*pb.Value{broken()}
	_, err = p.Request(t.Context(), request)
	assert.True(t, pb.IsCutOff(err), err)
	assert.Equal(t, pb.FailoverSafe, pb.FailoverOf(err))
}

func TestTheErrorOfALostResultNamesItsAttempt(t *testing.T) {
	_, address := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		response := pb.Succeed(m.Id, bulk.New(pb.Bytes, unreadable{}, bulk.MinSize))
		response.GetResponse().Attempt = 2
		from.Send(response)
	}})
	_, err := dial(t, address).Request(t.Context(), hello())
	assert.EqualValues(t, 2, pb.AsError(err).Attempt)
}

func TestAStreamKeepsItsOrderAndStopsAtALostItem(t *testing.T) {
	cancelled := make(chan struct{})
	_, address := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		if m.GetCancel() != nil {
			close(cancelled)
			return
		}
		items := hello(randomBytes(2*bulk.MinSize), []byte("a"), nil, []byte("bc")).Values
		items[2] = bulk.New(pb.Bytes, unreadable{}, bulk.MinSize)
		for _, item := range items {
			from.Send(&pb.Message{Id: m.Id, Values: []*pb.Value{item}, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
		}
		from.Send(pb.Succeed(m.Id))
	}})
	var sizes []int
	_, err := dial(t, address).Call(t.Context(), hello(), func(m *pb.Message) { sizes = append(sizes, len(m.Values[0].Data)) })
	assert.True(t, pb.IsCutOff(err), err)
	assert.Equal(t, []int{2 * bulk.MinSize, 1}, sizes)
	<-cancelled
}

// heldData is data that cannot be read until the channel is closed.
type heldData chan struct{}

func (d heldData) ReadAt(p []byte, _ int64) (int, error) {
	<-d
	return len(p), nil
}

func TestAHugeResultHoldsUpNoOtherRequest(t *testing.T) {
	held := make(heldData)
	_, address := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		if len(m.Values) == 0 {
			m.Values = []*pb.Value{bulk.New(pb.Bytes, held, hugeBytes)}
		}
		echo(from, m)
	}})
	p, huge := dial(t, address), make(chan *pb.Message, 1)
	p.Start(hello(), func(response *pb.Message) { huge <- response })
	for _, size := range []int{1, bulk.MinSize} {
		response, err := p.Request(t.Context(), hello(randomBytes(size)))
		require.NoError(t, err)
		assert.Len(t, response.Values[0].Data, size)
	}
	close(held)
	assert.Equal(t, hugeBytes, pb.PayloadSize((<-huge).Values))
}

func TestAClientThatAcceptsNoHandlesGetsFrames(t *testing.T) {
	buffer := randomBytes(bulk.MinSize + 1)
	var packed []byte
	for _, number := range []int{2, len(buffer), len("pickle")} {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(number))
	}
	packed = bytes.Join([][]byte{packed, make([]byte, 40), buffer, make([]byte, 63), []byte("pickle")}, nil)
	_, address := serve(t, answerWith(&pb.Value{Codec: pb.PackedPickle, Data: packed}))

	s := rawDealer(t, relayTo(t, address), plain("user", token))
	request := hello()
	request.Id = 1
	_, err := s.SendBytes(pb.Pack(&pb.Envelope{Messages: []*pb.Message{request}}).Data, 0)
	require.NoError(t, err)
	frames, err := s.RecvMessageBytes(0)
	require.NoError(t, err)
	var envelope pb.Envelope
	require.NoError(t, proto.Unmarshal(frames[0], &envelope))
	want := pb.Succeed(1, &pb.Value{Codec: pb.Buffer, Frame: 1}, &pb.Value{Codec: pb.Pickle, Data: []byte("pickle")})
	assert.True(t, proto.Equal(want, envelope.Messages[0]), envelope.Messages[0])
	assert.True(t, bytes.Equal(buffer, frames[1]))
}

func TestAStreamIsCancelledWhenAnItemCannotBeSentAsAFrame(t *testing.T) {
	cancelled := make(chan uint64, 1)
	_, address := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		if m.GetCancel() != nil {
			cancelled <- m.GetCancel().Call
			return
		}
		item := bulk.New(pb.Bytes, unreadable{}, MaxPayload+1)
		from.Send(&pb.Message{Id: m.Id, Values: []*pb.Value{item}, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
	}})
	request := hello()
	request.Id = 7
	_, err := rawDealer(t, address, plain("user", token)).SendBytes(pb.Pack(&pb.Envelope{Messages: []*pb.Message{request}}).Data, 0)
	require.NoError(t, err)
	assert.Equal(t, request.Id, <-cancelled)
}

func TestAReadFromASuspendedClientFails(t *testing.T) {
	failed := make(chan error, 1)
	n := newNetwork(t, token)
	n.silenceTimeout = 50 * time.Millisecond
	n.PassHandles()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	address := BoundAddress(Plain, l).String()
	require.NoError(t, n.Serve(l, Plain, Handler{Message: func(_ *Peer, m *pb.Message) {
		go func() { failed <- bulk.Copy(context.Background(), io.Discard, m.Values[0]) }()
	}}))
	request := hello()
	request.Id, request.Values = 1, []*pb.Value{{Codec: pb.Bytes, Handle: &pb.Handle{Id: 1, Size: bulk.MinSize}}}
	_, err = rawDealer(t, address, plain("user", token)).SendBytes(pb.Pack(&pb.Envelope{Messages: []*pb.Message{request}}).Data, 0)
	require.NoError(t, err)
	assert.ErrorIs(t, <-failed, errStalled)
}
