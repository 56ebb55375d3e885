package pipeline

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	fake "github.com/hotpin/hotpin/executor/pipeline/pipelinetest"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
)

func results(count int) (l runs.List) {
	for range count {
		l.Add([]*pb.Value{{Codec: pb.Bytes, Data: []byte("x")}})
	}
	return l
}

// stopped returns what a worker sends when it has stopped a run after some results, with no other outcome.
func stopped(id uint64, count int, took time.Duration) []workerproto.Frame {
	return []workerproto.Frame{{Kind: workerproto.Chunk, ID: id, Extra: uint64(took), Values: results(count).Values()}, {Kind: workerproto.Result, ID: id}}
}

func (f *fixture) finished() (counts []uint32) {
	for _, m := range f.sender.Chunks {
		counts = append(counts, m.GetChunk().Finished)
	}
	return counts
}

func TestARunThatStallsGivesUpTheCallsOnEitherSide(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.send(1, &pb.Call{Run: 10})
		f.worker.Begin(1)
		f.worker.Results = results(3)
		f.sleep(2 * stallTimeout)
		assert.Empty(t, f.finished(), "the worker began late, so it may still go on")
		f.worker.IsPastDeadline = true
		f.sleep(runBudget)
		assert.Equal(t, []uint32{3}, f.finished())

		f.reply(stopped(1, 4, time.Second)...)
		assert.Equal(t, []uint32{3, 1}, f.finished())
		assert.Equal(t, results(1).Values(), f.sender.Chunks[1].Values)
		assert.True(t, pb.EndsNoCall(f.sender.Responses[0]))
		assert.Equal(t, Work{4, time.Second, time.Second}, f.Report(&pb.ReplicaStatus{}))
	})
}

func TestACrashIsBlamedOnACallOfARunOnlyIfOneWasLeft(t *testing.T) {
	for finished, want := range map[int]pb.ErrorCode{0: pb.ErrCrashed, 9: pb.ErrCrashed, 10: fake.OK} {
		run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
			f.send(1, &pb.Call{Run: 10})
			f.worker.Begin(1)
			f.worker.Results = results(finished)
			f.WorkerExited("died")
			assert.Equal(t, []uint32{uint32(finished)}, f.finished())
			f.expect(fake.Outcomes{1: want})
		})
	}
}

func TestTheLengthOfRunsFollowsTheTimeOfCalls(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		lengthAfter := func(calls int, took time.Duration) uint32 {
			for range calls {
				f.send(1, &pb.Call{MapId: 1})
				f.reply(fake.Result(f.worker.Begin(1)[0], took))
			}
			return f.sender.Responses[len(f.sender.Responses)-1].GetResponse().RunLength
		}
		assert.EqualValues(t, maxRunLength, lengthAfter(20, time.Nanosecond))
		assert.EqualValues(t, maxRunLength/2, lengthAfter(1, time.Second))
		assert.EqualValues(t, 10, lengthAfter(20, runWork/10))
		assert.EqualValues(t, 1, lengthAfter(3, time.Second))
		assert.EqualValues(t, 2, lengthAfter(1, time.Nanosecond))
	})
}

func TestSomeOptionsWithholdSeries(t *testing.T) {
	for _, options := range []*pb.Options{{Concurrency: 2}, {BatchSize: 2}, {MaxCalls: 9}, {Memory: 1 << 30}, {Timeout: durationpb.New(time.Millisecond)}} {
		run(t, options, func(t *testing.T, f *fixture) {
			f.send(1, &pb.Call{Run: 10, MapId: 1})
			assert.Empty(t, f.worker.Socket)
			assert.True(t, pb.EndsNoCall(f.sender.Responses[0]))
			assert.Zero(t, f.sender.Responses[0].GetResponse().RunLength)
		})
	}
}

type fakeSocket struct{ closed bool }

func (s *fakeSocket) Offer() *pb.SameHost { return &pb.SameHost{Socket: "name"} }
func (s *fakeSocket) Close()              { s.closed = true }

// lend gives the sender a lease, which has the id 1.
func (f *fixture) lend() *fakeSocket {
	socket := &fakeSocket{}
	f.config.Lend, f.config.OnLeased = func(workerproto.Frame) LeaseSocket { return socket }, func() {}
	f.send(1, &pb.Call{Lease: "here"})
	f.worker.Begin(1)
	f.reply(workerproto.Frame{Kind: workerproto.Leased, ID: 1, Socket: os.Stdin})
	require.Len(f.t, f.sender.Chunks, 1)
	return socket
}

func TestALeaseIsRecalled(t *testing.T) {
	for cause, act := range map[string]func(*fixture){
		"by another sender": func(f *fixture) { f.RequestCredit(&fake.Sender{}, true) },
		"by its own":        func(f *fixture) { f.Cancel(f.sender, &pb.Cancel{Call: 1, Recall: true}) },
		"by a cancel":       func(f *fixture) { f.Cancel(f.sender, &pb.Cancel{Call: 1}) },
		"by an unpin":       func(f *fixture) { f.Close() },
		"with its sender":   func(f *fixture) { f.SenderLost(f.sender) },
		"when it is idle":   func(f *fixture) { f.sleep(leaseIdleTimeout) },
		"by a long call": func(f *fixture) {
			f.worker.Leased = workerproto.LeaseProgress{InCall: true, CallAge: leaseReviewInterval}
			f.sleep(leaseReviewInterval)
		},
	} {
		run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
			socket := f.lend()
			assert.False(t, socket.closed, cause)
			act(f)
			assert.True(t, socket.closed, cause)
			assert.True(t, f.sender.Chunks[1].GetChunk().LeaseUsage.Recalled, cause)
			f.reply(workerproto.Frame{Kind: workerproto.Result, ID: 1})
			assert.True(t, pb.EndsNoCall(f.sender.Responses[0]), cause)
		})
	}
}

func TestALeaseCountsOnlyTheTimeOfItsCalls(t *testing.T) {
	run(t, &pb.Options{Timeout: durationpb.New(time.Second)}, func(t *testing.T, f *fixture) {
		socket := f.lend()
		for range 10 {
			f.worker.Leased.Recent = append(f.worker.Leased.Recent, workerproto.LeasedCall{Ran: time.Millisecond})
			f.sleep(leaseIdleTimeout / 2)
		}
		status := &pb.ReplicaStatus{}
		assert.Equal(t, Work{10, 10 * time.Millisecond, 10 * time.Millisecond}, f.Report(status))
		assert.Nil(t, status.CallAge)
		assert.False(t, socket.closed || f.hung)

		f.worker.Leased.InCall, f.worker.Leased.CallAge = true, leaseReviewInterval
		f.sleep(time.Second)
		assert.True(t, f.hung)
		f.expect(fake.Outcomes{1: pb.ErrTimedOut})
	})
}

func TestACrashIsBlamedOnALeasesCallOnlyIfOneHadBegun(t *testing.T) {
	for inCall, want := range map[bool]pb.ErrorCode{true: pb.ErrCrashed, false: fake.OK} {
		run(t, &pb.Options{}, func(_ *testing.T, f *fixture) {
			f.lend()
			f.worker.Leased.InCall = inCall
			f.WorkerExited("died")
			f.expect(fake.Outcomes{1: want})
		})
	}
}
