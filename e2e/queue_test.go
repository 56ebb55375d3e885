package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	zmq "github.com/pebbe/zmq4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func TestQueues(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.subtest("short calls never wait behind a long one", shortCallsPassALongOne)
	c.subtest("a full queue refuses calls, and cancelled calls leave it", aQueueFillsAndEmpties)
	c.subtest("a slow reader loses nothing and harms nobody", aSlowReaderLosesNothing)
}

func shortCallsPassALongOne(t *testing.T, c *cluster) {
	c.deploy("work", "--name=mixed", "--min-replicas=2", "--max-replicas=2")
	c.awaitReplicas("mixed", 2)
	one, both := []*client.Client{c.Client}, []*client.Client{c.Client, c.connect(c.file.Schedulers[1].Address)}
	for _, row := range []struct {
		warmUp  int // Many quick calls make a replica's pipeline deep.
		clients []*client.Client
	}{{0, one}, {0, both}, {10_000, one}, {10_000, both}} {
		shortCalls := func(calls int) {
			var senders sync.WaitGroup
			for _, through := range row.clients {
				senders.Go(func() { c.mapNumbers(through, "mixed", calls/len(row.clients)) })
			}
			senders.Wait()
		}
		shortCalls(row.warmUp)
		g := c.gate()
		wait := c.background(c.Client, "mixed", g)
		shortCalls(200) // These race the long call into the pipelines. One that stayed behind it would never end.
		c.awaitStarted(g, 1)
		shortCalls(200)
		c.open(g)
		_, err := wait()
		require.NoError(t, err)
		assert.Len(t, g.started(), 1)
	}
}

func aQueueFillsAndEmpties(t *testing.T, c *cluster) {
	c.deploy("work", "--max-replicas=1", "--max-queue=2")
	g := c.gate()
	running := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	go func() { _, _ = c.Call(ctx, "work", g) }()
	leaving := c.connect(c.file.Address)
	c.background(leaving, "work", g)
	c.await("a full queue", func() bool { return c.function("work").GetQueued() == 2 })

	_, err := c.Call(c.ctx, "work", g) // No call can end, so the refusal cannot have waited for a place.
	require.ErrorIs(t, err, pb.ErrQueueFull)
	response := c.post("work", "application/json", "1")
	assert.Equal(t, http.StatusTooManyRequests, response.status)
	assert.Equal(t, "1", response.header.Get("Retry-After"))

	cancel()
	leaving.Close()
	c.await("an empty queue", func() bool { return c.function("work").GetQueued() == 0 })
	c.open(g)
	_, err = running()
	require.NoError(t, err)
	c.mapNumbers(c.Client, "work", 30) // Map holds back the calls that are refused.
	assert.Len(t, g.started(), 1, "no refused or cancelled call ran")
}

// The slow reader has only a ZeroMQ socket and the generated messages.
func aSlowReaderLosesNothing(t *testing.T, c *cluster) {
	const calls = 50_000
	c.deploy("echo")
	context, err := zmq.NewContext()
	require.NoError(t, err)
	defer context.Term() //nolint:errcheck // The test's outcome is settled by then.
	socket, err := context.NewSocket(zmq.DEALER)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, errors.Join(
		socket.SetLinger(0), socket.SetRcvhwm(10), socket.SetRcvbuf(4096), socket.SetRcvtimeo(waitTimeout), socket.SetSndtimeo(waitTimeout),
		socket.SetPlainUsername("hotpin"), socket.SetPlainPassword(c.file.Token), socket.Connect(c.file.Address),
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
