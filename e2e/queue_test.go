package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"syscall"
	"testing"

	zmq "github.com/pebbe/zmq4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func TestShortCallsNeverWaitBehindALongOne(t *testing.T) {
	c := start(t, "--schedulers=2")
	second := c.connect(c.doors.Schedulers[1].Address)
	for i, row := range []struct {
		warmUp int
		others []*client.Client
	}{
		{0, []*client.Client{c.Client}},
		{10_000, []*client.Client{c.Client}},
		{0, []*client.Client{c.Client, second}},
		{10_000, []*client.Client{c.Client, second}},
	} {
		name := fmt.Sprint("work", i)
		c.deploy("work", "--name", name, "--min-replicas=2", "--max-replicas=2")
		c.awaitReplicas(name, 2)
		each := func(calls int) {
			var senders sync.WaitGroup
			for _, through := range row.others {
				senders.Go(func() { c.mapNumbers(through, name, calls/len(row.others)) })
			}
			senders.Wait()
		}
		each(row.warmUp)
		g := c.gate()
		wait := c.background(c.Client, name, g)
		each(200) // These race the long call into the pipelines. One behind it would never end.
		c.awaitStarted(g, 1)
		each(200)
		c.open(g)
		_, err := wait()
		require.NoError(t, err)
		assert.Len(t, g.started(), 1)
	}
}

func TestTwoSchedulersTakeTurnsOnOneSlot(t *testing.T) {
	const calls = 30
	c := start(t, "--schedulers=2")
	c.deploy("nap", "--name=f", "--max-replicas=1")
	flood, stop := context.WithCancel(c.ctx)
	defer stop()
	flooding := make(chan struct{})
	var senders sync.WaitGroup
	senders.Go(func() {
		once := sync.OnceFunc(func() { close(flooding) })
		for _, err := range c.Map(flood, "f", endless(0.01)) {
			assert.True(t, err == nil || flood.Err() != nil, err)
			once()
		}
	})
	<-flooding
	second := c.connect(c.doors.Schedulers[1].Address)
	for range calls { // Each would starve if the first scheduler kept the credit while it had backlog.
		_, err := second.Call(c.ctx, "f", 0)
		require.NoError(t, err)
	}
	c.await("the flood's backlog to show", func() bool { return c.function("f").GetQueued() > 0 })
	stop()
	senders.Wait()
	c.await("the abandoned calls to go", func() bool { return c.function("f").GetQueued() == 0 })
}

func TestOverloadIsRefusedAtOnceAndSafely(t *testing.T) {
	const room = 5
	c := start(t)
	c.deploy("work", "--max-replicas=1", fmt.Sprint("--max-queue=", room))
	g := c.gate()
	accepted := []func() (string, error){c.background(c.Client, "work", g)}
	c.awaitStarted(g, 1)
	for range room {
		accepted = append(accepted, c.background(c.Client, "work", g))
	}
	c.await("a full queue", func() bool { return c.function("work").GetQueued() == room })

	for range 200 { // Nothing can end, so none of these answers waited for room.
		_, err := c.Call(c.ctx, "work", g)
		require.ErrorIs(t, err, pb.ErrQueueFull)
		require.ErrorContains(t, err, "a retry is safe")
		response := c.post("work", "application/json", "1")
		require.Equal(t, http.StatusTooManyRequests, response.status)
		require.Equal(t, "1", response.header.Get("Retry-After"))
	}
	assert.EqualValues(t, room, c.function("work").Queued, "what waits is bounded, and so are its wait and its memory")

	c.open(g)
	for _, wait := range accepted {
		_, err := wait()
		require.NoError(t, err)
	}
	assert.Len(t, g.started(), 1+room, "no refused call ran")
	assert.Equal(t, 1, call[int](c, "work", 1))
	c.mapNumbers(c.Client, "work", 300) // Map holds the excess back.
}

func TestACancelledCallLeavesTheQueue(t *testing.T) {
	c := start(t)
	c.deploy("work", "--max-replicas=1")
	g := c.gate()
	c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	ctx, cancel := context.WithCancel(c.ctx)
	go func() { _, _ = c.Call(ctx, "work", g) }()
	gone := c.connect(c.doors.Address)
	c.background(gone, "work", g)
	c.await("two queued calls", func() bool { return c.function("work").GetQueued() == 2 })
	cancel()
	gone.Close()
	c.await("an empty queue", func() bool { return c.function("work").GetQueued() == 0 })
}

// This client has only a ZeroMQ socket and the generated messages.
func TestASlowReaderLosesNothingAndHarmsNobody(t *testing.T) {
	const calls = 50_000
	c := start(t)
	c.deploy("echo")
	context, err := zmq.NewContext()
	require.NoError(t, err)
	defer context.Term() //nolint:errcheck // The test's outcome is settled by then.
	socket, err := context.NewSocket(zmq.DEALER)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, errors.Join(
		socket.SetLinger(0), socket.SetRcvhwm(10), socket.SetRcvbuf(4096), socket.SetRcvtimeo(patience), socket.SetSndtimeo(patience),
		socket.SetPlainUsername("hotpin"), socket.SetPlainPassword(c.doors.Token), socket.Connect(c.doors.Address),
	))
	argument := func(id uint64) []byte { return fmt.Appendf(nil, "%0400d", id) }
	for id := uint64(1); id <= calls; id++ {
		frame, err := proto.Marshal(&pb.Envelope{Messages: []*pb.Message{{
			Id:     id,
			Values: []*pb.Value{{Codec: pb.Bytes, Data: argument(id)}},
			Body:   &pb.Message_Call{Call: &pb.Call{Function: "echo"}},
		}}})
		require.NoError(t, err)
		_, err = socket.SendBytes(frame, 0)
		require.NoError(t, err)
	}
	c.mapNumbers(c.Client, "echo", 100) // Another client is served while nothing has been read.

	answered, results := map[uint64]bool{}, 0
	for len(answered) < calls {
		frame, err := socket.RecvBytes(0)
		require.NoError(t, err, "after %d answers", len(answered))
		var envelope pb.Envelope
		require.NoError(t, proto.Unmarshal(frame, &envelope))
		for _, m := range envelope.Messages {
			require.False(t, answered[m.Id], "call %d was answered twice", m.Id)
			answered[m.Id] = true
			if m.GetResponse().Success {
				require.Equal(t, argument(m.Id), m.Values[0].Data)
				results++
			} else {
				require.ErrorIs(t, m.Err(), pb.ErrQueueFull)
			}
		}
	}
	assert.GreaterOrEqual(t, results, pb.DefaultMaxQueue)
	assert.Empty(t, c.events("departure"))
}

func TestAFrozenSchedulerDoesNotKeepItsTurn(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("work", "--max-replicas=1")
	g := c.gate()
	wait := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	c.background(c.connect(c.doors.Schedulers[1].Address), "work", 1)
	c.await("it to be in line", func() bool { return c.function("work").GetQueued() == 1 })
	frozen := c.member("scheduler-2").Pid
	c.signal(frozen, syscall.SIGSTOP)
	defer c.signal(frozen, syscall.SIGCONT)
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	assert.Equal(t, 2, call[int](c, "work", 2))
}

func TestAMapThatIsCutShortSaysSo(t *testing.T) {
	c := start(t)
	for range 100 {
		ctx, cancel := context.WithCancel(c.ctx)
		var last error
		for _, last = range c.Map(ctx, "any", func(yield func(any) bool) {
			cancel()
			endless(nil)(yield)
		}) {
			continue
		}
		cancel()
		require.ErrorIs(t, last, context.Canceled)
	}
}
