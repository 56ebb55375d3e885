package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/client/caller"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// compareCosts holds the cost of a call of "same" in a crowded cluster to within 20% of that in an empty one. Each
// side passes its cluster to cost. The mean under load shows the pauses that a median round trip would hide.
func compareCosts(b *testing.B, crowded, empty func(cost func(*cluster) time.Duration) time.Duration) {
	run := func(name string, cost func(*cluster) time.Duration) {
		b.Run(name, func(b *testing.B) {
			compare(b, 1.2, func() time.Duration { return crowded(cost) }, func() time.Duration { return empty(cost) })
		})
	}
	run("one at a time", func(c *cluster) time.Duration { return c.roundTrip("same", 0) })
	run("in a map", func(c *cluster) time.Duration {
		const calls = 100_000 // Enough for the scheduler to collect a large heap.
		began := time.Now()
		c.mapNumbers(c.Client, "same", calls)
		return time.Since(began) / calls
	})
}

// BenchmarkRatioFunctions compares a cluster of 1,000 functions, of which all but one are at zero replicas, with a cluster of that one.
func BenchmarkRatioFunctions(b *testing.B) {
	const functions = 1000
	crowded, empty := upViaScheduler(b), upViaScheduler(b)
	others, file := make([]client.Deployment, functions-1), crowded.source(identity)
	for i := range others {
		others[i] = client.Deployment{Name: fmt.Sprint("f", i), File: file, Symbol: "same",
			Options: &pb.Options{Python: systemPython, IdleTimeout: durationpb.New(time.Millisecond)}}
	}
	for some := range slices.Chunk(others, 100) {
		_, err := crowded.Deploy(crowded.ctx, some...)
		require.NoError(b, err)
	}
	crowded.await("the others to have no replica", func() bool {
		status, _ := crowded.Status(crowded.ctx)
		return len(status.GetFunctions()) == len(others) && !slices.ContainsFunc(status.Functions, func(f *pb.FunctionSummary) bool { return f.Replicas != nil })
	})
	in := func(c *cluster) func(func(*cluster) time.Duration) time.Duration {
		c.deployFixed("same", identity, "same", 1)
		return func(cost func(*cluster) time.Duration) time.Duration { return cost(c) }
	}
	compareCosts(b, in(crowded), in(empty))
}

// BenchmarkRatioQueued compares 100,000 calls queued for another function, which is blocked, with one.
func BenchmarkRatioQueued(b *testing.B) {
	const most = 100_000
	c := upViaScheduler(b)
	c.deployFixed("same", identity, "same", 1)
	c.deploy("work", "--min-replicas=1", "--max-replicas=1", fmt.Sprint("--max-queue=", most))
	// A bare connection needs no goroutine for each call, which would burden the client that is being timed.
	network, err := transport.New(c.file.Token, logrus.New())
	require.NoError(b, err)
	defer network.Close()
	scheduler, err := network.Schedulers(nil, c.file.Address).Peer(c.ctx)
	require.NoError(b, err)

	behind := func(queued int) func(func(*cluster) time.Duration) time.Duration {
		return func(cost func(*cluster) time.Duration) time.Duration {
			defer c.queueAtGate(scheduler, queued)()
			return cost(c)
		}
	}
	compareCosts(b, behind(most), behind(1))
}

// queueAtGate blocks the one replica of "work", and queues calls behind it. Releasing them checks each result.
func (c *cluster) queueAtGate(scheduler *transport.Peer, calls int) (release func()) {
	g := c.gate()
	blocker := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	var ended, right atomic.Int64
	for n := range calls {
		request, err := c.NewCall(c.ctx, client.Request{Function: "work"}, n)
		require.NoError(c.t, err)
		scheduler.Start(request, func(response *pb.Message) {
			if result, err := caller.ResultOf(response, response.Err()); err == nil && string(result.Data) == strconv.Itoa(n) {
				right.Add(1)
			}
			ended.Add(1)
		})
	}
	c.await(fmt.Sprintf("%d queued calls", calls), func() bool { return int(c.function("work").GetQueued()) == calls })
	return func() {
		require.Zero(c.t, ended.Load(), "calls that left the queue early")
		c.open(g)
		_, err := blocker()
		require.NoError(c.t, err)
		c.await("the queued calls to end", func() bool { return int(ended.Load()) == calls })
		require.EqualValues(c.t, calls, right.Load())
		c.await("the monitor to hear of it", func() bool { return c.function("work").GetQueued() == 0 })
	}
}
