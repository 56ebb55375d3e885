package transport

import (
	"encoding/hex"
	"errors"
	"net"
	"strings"
	"testing"

	zmq "github.com/pebbe/zmq4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

func TestOnlyTheTokenGetsIn(t *testing.T) {
	frame, err := proto.Marshal(&pb.Envelope{Messages: []*pb.Message{hello()}})
	require.NoError(t, err)
	ours, theirs := newCredentials(token), newCredentials("another")
	for mechanism, other := range map[Mechanism]Mechanism{Plain: Curve, Curve: Plain} {
		_, address := serveWith(t, mechanism, Handler{Message: func(*Peer, *pb.Message) { t.Error("a stranger was heard") }})
		_, err := newNetwork(t, token+"x").Dial(t.Context(), address, Handler{})
		require.ErrorIs(t, err, pb.ErrUnauthorized, mechanism)

		_, hostPort, _ := strings.Cut(address, "://")
		_, err = newNetwork(t, token).Dial(t.Context(), string(other)+"://"+hostPort, Handler{})
		require.ErrorContains(t, err, "write its address as "+address)

		for name, setUp := range map[string]func(*zmq.Socket) error{
			"no mechanism":          func(*zmq.Socket) error { return nil },
			"no password":           func(s *zmq.Socket) error { return s.SetPlainUsername("anyone") },
			"the token as the user": plain(token, "x"),
			"the other mechanism":   func(s *zmq.Socket) error { return ours.setUpClient(s, other) },
			"the server's public key, and a key of its own": func(s *zmq.Socket) error {
				return credentials{server: ours.server, client: theirs.client}.setUpClient(s, Curve)
			},
		} {
			var events *zmq.Socket
			s := rawDealer(t, "tcp://"+hostPort, func(s *zmq.Socket) error {
				context, _ := s.Context()
				events, _ = context.NewSocket(zmq.PAIR)
				return errors.Join(setUp(s), s.Monitor("inproc://events", dialEvents), events.Connect("inproc://events"))
			})
			_, _ = s.SendBytes(frame, zmq.DONTWAIT)
			event, _, _, err := events.RecvEvent(0)
			require.NoError(t, errors.Join(err, s.Monitor("", 0), events.Close()))
			assert.NotEqual(t, zmq.EVENT_HANDSHAKE_SUCCEEDED, event, "%s: %s", mechanism, name)
		}
	}
}

func TestCurveCarriesRequestsToAHostName(t *testing.T) {
	_, address := serveWith(t, Curve, Handler{Message: echo})
	response, err := dial(t, strings.Replace(address, "127.0.0.1", "localhost", 1)).Request(t.Context(), hello(make([]byte, 1<<20)))
	require.NoError(t, err)
	assert.Len(t, response.Values[0].Data, 1<<20)
}

// The vector in docs/protocol.md, which was made with OpenSSL.
func TestTheKeysOfAToken(t *testing.T) {
	keys := newCredentials("example-token")
	assert.Equal(t, "9f8330ee8836e83293bdc1965fb5b9e8e09f9d0778b044b29ccfa99d6944731b", hex.EncodeToString(keys.server.PublicKey().Bytes()))
	assert.Equal(t, "22d2a867aa6a5a039016742e1f424ea1f1ab054c3ffef2b0f56e1042b1fc9bfe", hex.EncodeToString(keys.client.Bytes()))
	assert.Equal(t, "3bbbc9d6db7da2ca818c2588024da74231c7037514089edd47c893bb753a4069", hex.EncodeToString(keys.client.PublicKey().Bytes()))
}

func TestAListenerThatHangsUpHasNotRefusedTheToken(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	_, err = newNetwork(t, token).Dial(t.Context(), BoundAddress(Curve, l).String(), Handler{})
	require.ErrorIs(t, err, pb.ErrUnavailable)
}

func TestOnlyCurveLeavesLoopback(t *testing.T) {
	for address, allowed := range map[string]bool{
		"tcp://127.0.0.2:1": true, "tcp://localhost:1": true, "tcp://[::1]:1": true,
		"curve://0.0.0.0:1": true, "curve://example.invalid:1": true, "curve://[2001:db8::1]:1": true,
		"tcp://0.0.0.0:1": false, "tcp://192.0.2.1:1": false, "tcp://example.invalid:1": false,
		"127.0.0.1:1": false, "tcp://127.0.0.1": false, "curve://:1": false, "curve://host:65536": false, "http://127.0.0.1:1": false,
	} {
		_, err := ParseAddress(address)
		assert.Equal(t, allowed, err == nil, address)
	}
}
