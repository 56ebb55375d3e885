package client_test

import (
	"context"
	"iter"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// connectTo returns a client of a stand-in scheduler, which responds to each call with what answer returns.
func connectTo(t *testing.T, answer func(call *pb.Message) *pb.Message) *client.Client {
	log, _ := test.NewNullLogger()
	network, err := transport.New("token", log)
	require.NoError(t, err)
	t.Cleanup(network.Close)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	require.NoError(t, network.Serve(listener, transport.Plain, transport.Handler{Message: func(from *transport.Peer, m *pb.Message) {
		if m.GetHello() != nil {
			from.Send(pb.Answer(m.Id, &pb.GenericResponse_Welcome{Welcome: &pb.Welcome{MaxPayload: 1 << 20}}))
		} else if m.GetCall() != nil {
			from.Send(answer(m))
		}
	}}))
	c, err := client.Connect(t.Context(), client.Config{Addresses: []string{transport.BoundAddress(transport.Plain, listener).String()}, Token: "token"})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func echo(call *pb.Message) *pb.Message { return pb.Succeed(call.Id, call.Values...) }

// oneAndThenWait yields an input, and then blocks until ctx ends.
func oneAndThenWait(ctx context.Context) iter.Seq[any] {
	return func(yield func(any) bool) {
		yield(1)
		<-ctx.Done()
	}
}

func TestAMapEndsThoughItsInputIsBlocked(t *testing.T) {
	c := connectTo(t, echo)
	t.Run("after a cancel", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var outcomes []error
		for _, err := range c.Map(ctx, "f", oneAndThenWait(t.Context())) {
			outcomes = append(outcomes, err)
			cancel()
		}
		assert.Equal(t, []error{nil, context.Canceled}, outcomes)
	})
	t.Run("after its loop is left", func(t *testing.T) {
		for _, err := range c.Map(t.Context(), "f", oneAndThenWait(t.Context())) {
			require.NoError(t, err)
			break
		}
	})
}

func TestAMapWhoseInputEndsBecauseOfACancelDoesNotLookComplete(t *testing.T) {
	c := connectTo(t, echo)
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		var last error
		for _, last = range c.Map(ctx, "f", func(yield func(any) bool) {
			defer close(ended)
			oneAndThenWait(ctx)(yield)
		}) {
			cancel()
			<-ended
		}
		cancel()
		require.ErrorIs(t, last, context.Canceled)
	}
}

func TestAMapThatIsCancelledBeforeItsFirstInputSaysSo(t *testing.T) {
	c := connectTo(t, echo)
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		var last error
		for _, last = range c.Map(ctx, "f", func(yield func(any) bool) {
			for cancel(); yield(nil); {
				continue
			}
		}) {
			continue
		}
		cancel()
		require.ErrorIs(t, last, context.Canceled)
	}
}

func TestACallThatAMapHoldsBackIsToldTheTimeThatIsLeft(t *testing.T) {
	told := make(chan time.Duration, 2)
	c := connectTo(t, func(call *pb.Message) *pb.Message {
		if told <- call.GetCall().Timeout.AsDuration(); len(told) == 1 {
			return pb.Respond(call.Id, pb.Errorf(pb.ErrQueueFull, "full"))
		}
		return echo(call)
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for _, err := range c.Map(ctx, "f", slices.Values([]any{1})) {
		require.NoError(t, err)
	}
	first, second := <-told, <-told
	assert.Less(t, second, first)
}

func TestAStreamSendsItsArgumentsAsTheyWereWhenItWasMade(t *testing.T) {
	c := connectTo(t, echo)
	buffer := []byte("a")
	stream := c.Stream(t.Context(), client.Request{Function: "f"}, buffer)
	buffer[0] = 'b'
	var got []string
	for range 2 {
		for item, err := range stream {
			require.NoError(t, err)
			got = append(got, string(item.Data))
		}
	}
	assert.Equal(t, []string{"a", "a"}, got)
}

func TestAMapSendsPausedCallsAgainOnlyAsItsResultsAreRead(t *testing.T) {
	const inputs = 40
	var paused sync.Map
	var ran atomic.Int32
	c := connectTo(t, func(call *pb.Message) *pb.Message {
		if call.GetCall().MapId == 0 {
			return echo(call)
		}
		if _, again := paused.LoadOrStore(string(call.Values[0].Data), true); !again {
			return pb.Respond(call.Id, &pb.Error{Code: pb.ErrQueueFull, MapPaused: true})
		}
		ran.Add(1)
		return echo(call)
	})
	read := 0
	for result, err := range c.Map(t.Context(), "f", slices.Values(numbers(inputs))) {
		require.NoError(t, err)
		assert.Equal(t, strconv.Itoa(read), string(result.Data))
		_, _ = c.Call(t.Context(), "f", 0) // Whatever the Map has sent is answered before this is.
		assert.LessOrEqual(t, int(ran.Load()), 3*read+1)
		read++
	}
	assert.Equal(t, inputs, read)
}

func numbers(count int) (all []any) {
	for i := range count {
		all = append(all, i)
	}
	return all
}
