package transport

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	zmq "github.com/pebbe/zmq4"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

const token = "secret"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newNetwork(t *testing.T, token string) *Network {
	log := logrus.New()
	log.SetOutput(io.Discard)
	n, err := New(token, log)
	require.NoError(t, err)
	t.Cleanup(n.Close)
	return n
}

func serve(t *testing.T, handler Handler) (*Network, string) { return serveWith(t, Plain, handler) }

func serveWith(t *testing.T, mechanism Mechanism, handler Handler) (*Network, string) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	n, address := newNetwork(t, token), BoundAddress(mechanism, l).String()
	require.NoError(t, n.Serve(l, mechanism, handler))
	return n, address
}

func dial(t *testing.T, address string) *Peer {
	p, err := newNetwork(t, token).Dial(t.Context(), address, Handler{})
	require.NoError(t, err)
	return p
}

func rawDealer(t *testing.T, address string, setUp func(*zmq.Socket) error) *zmq.Socket {
	context, err := zmq.NewContext()
	require.NoError(t, err)
	s, err := context.NewSocket(zmq.DEALER)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(s.Close(), context.Term())) })
	require.NoError(t, errors.Join(s.SetLinger(0), s.SetRcvtimeo(time.Minute), setUp(s), s.Connect(address)))
	return s
}

func firstMessage(t *testing.T, s *zmq.Socket) *pb.Message {
	frames, err := s.RecvMessageBytes(0)
	require.NoError(t, err)
	var envelope pb.Envelope
	require.NoError(t, proto.Unmarshal(frames[0], &envelope))
	return envelope.Messages[0]
}

func plain(user, password string) func(*zmq.Socket) error {
	return func(s *zmq.Socket) error { return errors.Join(s.SetPlainUsername(user), s.SetPlainPassword(password)) }
}

func echo(from *Peer, m *pb.Message) { from.Send(pb.Succeed(m.Id, m.Values...)) }

func hello(data ...[]byte) *pb.Message {
	m := &pb.Message{Body: &pb.Message_Hello{Hello: &pb.Hello{}}}
	for _, d := range data {
		m.Values = append(m.Values, &pb.Value{Codec: pb.Bytes, Data: d})
	}
	return m
}

// Bursts from many goroutines are what loses the edge of ZMQ_FD, if anything does.
func TestBurstsOfMixedSizesAllComeBack(t *testing.T) {
	_, address := serve(t, Handler{Message: echo})
	p := dial(t, address)
	for burst := range 128 {
		var requests errgroup.Group
		for i := range 1 + burst%16 {
			requests.Go(func() error {
				small, other := []byte{byte(i)}, bytes.Repeat([]byte{byte(burst)}, []int{0, 100, largeValueBytes - 1, largeValueBytes}[i%4])
				response, err := p.Request(t.Context(), hello(other, small, other))
				if err == nil && !proto.Equal(pb.Succeed(response.Id, hello(other, small, other).Values...), response) {
					return errors.New("the values changed")
				}
				return err
			})
		}
		require.NoError(t, requests.Wait())
	}
}

func TestLargeValuesTravelOutsideProtobuf(t *testing.T) {
	var p outgoing
	m := hello([]byte("small"), make([]byte, largeValueBytes))
	p.add(m)
	assert.Less(t, len(p.envelope), 100)
	assert.Same(t, &m.Values[1].Data[0], &p.payloads[0].Data[0])
}

func TestADisconnectFollowsThePeersLastMessage(t *testing.T) {
	story := make(chan string, 3)
	_, address := serve(t, Handler{
		Message:    func(*Peer, *pb.Message) { story <- "message" },
		Disconnect: func(*Peer) { story <- "disconnect" },
	})
	for range 50 { // Each connection reuses the descriptor of the last.
		p := dial(t, address)
		p.Send(hello())
		p.Close()
		require.Equal(t, []string{"message", "disconnect"}, []string{<-story, <-story})
	}
}

func TestALostConnectionFailsItsRequestsAndStaysLost(t *testing.T) {
	heard := make(chan struct{})
	server, address := serve(t, Handler{Message: func(*Peer, *pb.Message) { close(heard) }})
	p := dial(t, address)
	go func() {
		<-heard
		server.Close()
	}()
	_, err := p.Request(t.Context(), hello())
	require.ErrorContains(t, err, "may or may not")
	_, err = p.Request(t.Context(), hello())
	require.ErrorContains(t, err, "a retry is safe")
}

func TestAPeerThatStopsReadingLosesNothing(t *testing.T) {
	const count = 1500 // ZeroMQ queues 1,000, and the kernel up to about 200.
	peers := make(chan *Peer, 1)
	_, address := serve(t, Handler{Message: func(from *Peer, _ *pb.Message) { peers <- from }})
	s := rawDealer(t, address, func(s *zmq.Socket) error { return errors.Join(plain("u", token)(s), s.SetRcvhwm(1)) })
	frame, _ := proto.Marshal(&pb.Envelope{Messages: []*pb.Message{hello()}})
	_, err := s.SendBytes(frame, 0)
	require.NoError(t, err)

	p, value := <-peers, &pb.Value{Data: make([]byte, largeValueBytes)}
	for id := range uint64(count) {
		p.Send(pb.Succeed(id, value))
	}
	require.Eventually(t, func() bool { return p.Backlog() > 0 }, time.Minute, time.Millisecond)
	for id := range uint64(count) {
		require.Equal(t, id, firstMessage(t, s).Id)
	}
}

func TestAMalformedMessageIsAnswered(t *testing.T) {
	_, address := serve(t, Handler{Message: echo})
	s := rawDealer(t, address, plain("u", token))
	naming := func(values ...*pb.Value) string {
		envelope, _ := proto.Marshal(&pb.Envelope{Messages: []*pb.Message{{Values: values}}})
		return string(envelope)
	}
	for says, frames := range map[string][]string{
		"not a hotpin.v1.Envelope": {"\xff\xff", "data"},
		"names frame 1":            {naming(&pb.Value{Frame: 1})},
		"two values name frame 1":  {naming(&pb.Value{Frame: 1}, &pb.Value{Frame: 1}), "data"},
	} {
		_, err := s.SendMessage(frames)
		require.NoError(t, err)
		require.ErrorContains(t, firstMessage(t, s).Err(), says)
	}
}
