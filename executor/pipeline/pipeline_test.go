package pipeline

import (
	"iter"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	fake "github.com/hotpin/hotpin/executor/pipeline/pipelinetest"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// fixture is an open pipeline whose sender has credit.
type fixture struct {
	*Pipeline
	t      *testing.T
	sender *fake.Sender
	worker *fake.Worker
	hung   bool
	mu     sync.Mutex // The test holds it, except while it sleeps.
	broker *fakeBroker
}

type fakeBroker struct {
	parent    *pb.Call // The depth and the traceparent of the last request.
	resolved  func([]*pb.Value, error)
	cancelled []uint64
	waits     map[uint64]string
}

func (b *fakeBroker) Serve(_ workerproto.Frame, depth uint32, traceparent string) {
	b.parent = &pb.Call{Depth: depth, Traceparent: traceparent}
}
func (b *fakeBroker) Resolve(_ uint64, _ []*pb.Value, done func([]*pb.Value, error)) {
	b.resolved = done
}
func (b *fakeBroker) Cancel(call uint64)               { b.cancelled = append(b.cancelled, call) }
func (b *fakeBroker) Waits() iter.Seq2[uint64, string] { return maps.All(b.waits) }

// run runs a test in virtual time.
func run(t *testing.T, options *pb.Options, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, sender: &fake.Sender{}, worker: &fake.Worker{}, broker: &fakeBroker{}}
		f.Pipeline = New(Config{
			Function: &pb.Function{Name: "f", Options: options}, Secrets: strings.NewReplacer("hunter2", "[$KEY]"),
			Locked: func(change func()) { f.mu.Lock(); defer f.mu.Unlock(); change() },
			Keep:   func(Sender, []*pb.Value, bool) *pb.Value { return &pb.Value{Codec: pb.Ref} },
			OnRun:  func(time.Duration) {}, OnRaised: func(workerproto.Frame) {}, OnHung: func() { f.hung = true },
		})
		f.mu.Lock()
		defer f.mu.Unlock()
		f.Attach(f.worker, f.broker)
		require.False(t, f.RequestCredit(f.sender, true), "it is not open yet")
		f.Open(workerproto.TakesSeries)
		require.True(t, f.RequestCredit(f.sender, true))
		test(t, f)
	})
}

// send admits n calls. The sender's id for each is the same as the worker's.
func (f *fixture) send(n int, call *pb.Call, args ...*pb.Value) {
	f.t.Helper()
	for range n {
		require.True(f.t, f.Admit(f.sender, fake.Call(f.queue.lastID+1, call, args...)))
	}
	f.Flush()
}

func (f *fixture) reply(frames ...workerproto.Frame) { f.Receive(frames) }

// warmUp runs quick calls until a serial pipeline offers all its slots, and then starts the ids again.
func (f *fixture) warmUp() {
	for f.sender.Window < maxSlots {
		f.send(1, &pb.Call{})
		f.reply(fake.Result(f.worker.Begin(1)[0], time.Microsecond))
	}
	f.sender.Responses, f.queue.lastID = nil, 0
}

func (f *fixture) expect(want fake.Outcomes) {
	f.t.Helper()
	assert.Equal(f.t, want, f.sender.Outcomes())
}

func (f *fixture) sleep(d time.Duration) {
	f.mu.Unlock()
	defer f.mu.Lock()
	time.Sleep(d)
	synctest.Wait()
}

func cancelOf(id uint64) workerproto.Frame {
	return workerproto.Frame{Kind: workerproto.Cancel, ID: id}
}

func TestACallNeedsCredit(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		assert.False(t, f.Admit(&fake.Sender{}, fake.Call(1, &pb.Call{})), "a sender that never asked")
		f.send(1, &pb.Call{Timeout: durationpb.New(time.Second)})
		assert.False(t, f.Admit(f.sender, fake.Call(2, &pb.Call{})), "its one slot is taken")
		assert.EqualValues(t, 1000, f.worker.Socket[0].Milliseconds())
		f.Close()
		f.reply(fake.Result(1, time.Second))
		f.expect(fake.Outcomes{1: fake.OK})
		assert.True(t, f.sender.Closed)
		assert.False(t, f.Admit(f.sender, fake.Call(2, &pb.Call{})))
	})
}

func TestASenderThatDoesNotUseItsTurnLosesIt(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		other := &fake.Sender{}
		f.RequestCredit(other, true)
		assert.Zero(t, other.Window)
		f.sleep(grantTimeout)
		assert.Equal(t, []int{0, 1}, []int{f.sender.Window, other.Window})
	})
}

func TestCallsBehindASlowOneAreTakenBack(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.warmUp()
		f.worker.Capacity = 2 // So one call waits in the socket, and one in the queue.
		f.send(3, &pb.Call{})
		f.worker.Begin(1)
		f.sleep(stallTimeout - 1)
		f.expect(fake.Outcomes{})
		f.sleep(1)
		f.expect(fake.Outcomes{2: pb.ErrNotStarted, 3: pb.ErrNotStarted})
		assert.Equal(t, 1, f.sender.Window)
		f.reply(fake.Result(1, time.Hour))
		assert.Equal(t, 2, f.sender.Window, "one slow call does not make it a slow function")
	})
}

func TestASerialCallTimesOutFromWhenItBegins(t *testing.T) {
	run(t, &pb.Options{Timeout: durationpb.New(stallTimeout)}, func(t *testing.T, f *fixture) {
		f.warmUp()
		f.send(3, &pb.Call{})
		f.worker.Begin(2)
		f.sleep(stallTimeout - 1)
		f.reply(fake.Result(1, stallTimeout-1))
		f.sleep(stallTimeout - 1)
		require.False(t, f.hung, "time in the queue does not count")
		f.sleep(1)
		f.reply(fake.Result(2, stallTimeout)) // It comes too late.
		f.expect(fake.Outcomes{1: fake.OK, 2: pb.ErrTimedOut, 3: pb.ErrNotStarted})
		assert.Contains(t, f.sender.Failure(2).Message, "timeout of 10ms")
		assert.True(t, f.hung && f.sender.Closed)
	})
}

func TestACallThatAFrozenWorkerNeverBeganDoesNotTimeOut(t *testing.T) {
	run(t, &pb.Options{Timeout: durationpb.New(time.Second)}, func(t *testing.T, f *fixture) {
		f.send(1, &pb.Call{})
		f.sleep(time.Second)
		f.expect(fake.Outcomes{1: pb.ErrNotStarted})
		assert.True(t, f.hung)
	})
}

func TestACrashFailsOnlyTheCallsThatHadBegun(t *testing.T) {
	for _, row := range []struct {
		begun               int
		interrupted, shared bool
	}{{begun: 1}, {begun: 2, shared: true}, {begun: 2, interrupted: true}} {
		run(t, &pb.Options{Concurrency: 3}, func(t *testing.T, f *fixture) {
			f.send(3, &pb.Call{})
			if f.worker.Begin(row.begun); row.interrupted {
				f.MarkInterrupted()
			}
			f.WorkerExited("exited with code 3")
			want := fake.Outcomes{1: pb.ErrCrashed, 2: pb.ErrNotStarted, 3: pb.ErrNotStarted}
			want[uint64(row.begun)] = pb.ErrCrashed
			f.expect(want)
			failure := f.sender.Failure(1)
			assert.Equal(t, []any{"its worker exited with code 3", row.shared, row.interrupted}, []any{failure.Message, failure.Shared, failure.Interrupted})
		})
	}
}

func TestABatchStartsWhenItIsFullHasWaitedOrCannotGrow(t *testing.T) {
	run(t, &pb.Options{Concurrency: 3, BatchSize: 2, BatchWait: durationpb.New(time.Second)}, func(t *testing.T, f *fixture) {
		f.worker.Capacity = 1
		f.send(3, &pb.Call{})
		assert.NotZero(t, f.worker.Socket[0].Flags&workerproto.BatchContinues)
		f.worker.Begin(1)
		f.sleep(time.Second - 1)
		assert.Equal(t, []workerproto.Frame{{Kind: workerproto.Call, ID: 2}}, f.worker.Socket, "the rest of the first batch")
		f.worker.Begin(1)
		f.sleep(1)
		assert.Equal(t, []uint64{3}, f.worker.Begin(1))
		f.send(1, &pb.Call{})
		assert.Empty(t, f.worker.Socket)
		f.Close()
		f.Flush()
		assert.Equal(t, []uint64{4}, f.worker.Begin(1))
	})
}

func TestCallsDoNotWaitForTheNextBatchBehindASlowOne(t *testing.T) {
	run(t, &pb.Options{BatchSize: 3, BatchWait: durationpb.New(0)}, func(t *testing.T, f *fixture) {
		f.send(1, &pb.Call{})
		f.send(1, &pb.Call{})
		f.sleep(stallTimeout)
		f.expect(fake.Outcomes{2: pb.ErrNotStarted})
		assert.Equal(t, 1, f.sender.Window)
		f.reply(fake.Result(1, time.Second))
		assert.Equal(t, 3, f.sender.Window)
	})
}

func TestAConcurrentCallThatTimesOutIsAskedToStopFirst(t *testing.T) {
	run(t, &pb.Options{Concurrency: 2, Timeout: durationpb.New(time.Minute)}, func(t *testing.T, f *fixture) {
		f.send(1, &pb.Call{})
		f.sleep(time.Minute)
		assert.Equal(t, []workerproto.Frame{cancelOf(1)}, f.worker.Control)
		f.reply(fake.Result(1, time.Minute))
		f.send(2, &pb.Call{})
		f.sleep(time.Minute + cancelTimeout - 1)
		require.False(t, f.hung)
		f.sleep(1)
		f.expect(fake.Outcomes{1: pb.ErrTimedOut, 2: pb.ErrTimedOut, 3: pb.ErrTimedOut})
		assert.True(t, f.hung)
		assert.Equal(t, []bool{false, true, true}, []bool{f.sender.Failure(1).Shared, f.sender.Failure(2).Shared, f.sender.Failure(3).Shared},
			"of two calls that are stuck together, either may have blocked the other")
	})
}

func TestAnExclusiveCallIsAdmittedOnlyToAnEmptyQueue(t *testing.T) {
	run(t, &pb.Options{Concurrency: 4}, func(t *testing.T, f *fixture) {
		exclusive := &pb.Call{Exclusive: true}
		refused := func() int {
			require.False(t, f.Admit(f.sender, fake.Call(99, exclusive)))
			return f.sender.Window
		}
		f.send(1, &pb.Call{})
		assert.Equal(t, 1, refused(), "the queue empties itself")
		f.sleep(time.Second)
		assert.Equal(t, 4, refused(), "a call that hangs causes only one pause")
		f.reply(fake.Result(1, time.Second))
		f.send(1, &pb.Call{})
		refused()
		f.sleep(time.Second)
		assert.Equal(t, 1, f.sender.Window, "the second attempt lasts longer")
		f.reply(fake.Result(2, time.Second))
		f.send(1, exclusive)
		assert.False(t, f.Admit(f.sender, fake.Call(99, &pb.Call{})))
		f.reply(fake.Result(3, time.Second))
		assert.Equal(t, 4, f.sender.Window)
	})
}

func TestACancelledCallKeepsItsSlotUntilTheWorkerReplies(t *testing.T) {
	run(t, &pb.Options{BatchSize: 2, Concurrency: 2, BatchWait: durationpb.New(time.Hour)}, func(t *testing.T, f *fixture) {
		f.send(3, &pb.Call{})
		f.Cancel(&fake.Sender{}, &pb.Cancel{Call: 2}) // It is not that sender's call.
		f.Cancel(f.sender, &pb.Cancel{Call: 3})
		f.Cancel(f.sender, &pb.Cancel{Call: 1})
		f.expect(fake.Outcomes{3: pb.ErrCancelled})
		f.reply(fake.Result(1, 0))
		f.Cancel(f.sender, &pb.Cancel{Call: 2})
		f.expect(fake.Outcomes{1: pb.ErrCancelled, 3: pb.ErrCancelled})
		assert.Equal(t, []workerproto.Frame{cancelOf(1), cancelOf(2)}, f.worker.Control)
		assert.Equal(t, []uint64{2}, f.broker.cancelled, "a batch's requests go on while it has another call")
	})
}

func TestAStoppingSenderInterruptsOnlyTheCallThatHasBegun(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.warmUp()
		f.send(2, &pb.Call{})
		f.worker.Begin(1)
		f.Cancel(f.sender, &pb.Cancel{Call: 2, Interrupt: true})
		f.Cancel(f.sender, &pb.Cancel{Call: 1, Interrupt: true})
		f.reply(fake.Result(1, 0))
		f.expect(fake.Outcomes{1: pb.ErrCrashed, 2: pb.ErrNotStarted})
		assert.True(t, f.sender.Failure(1).Interrupted)
	})
}

func TestAStreamKeepsToItsWindowAndEveryCallEndsWithItsSender(t *testing.T) {
	run(t, &pb.Options{Concurrency: 4}, func(t *testing.T, f *fixture) {
		chunk := func(id uint64) {
			f.reply(workerproto.Frame{Kind: workerproto.Chunk, ID: id, Values: fake.Result(0, 0).Values})
		}
		f.send(3, &pb.Call{Stream: true})
		f.send(1, &pb.Call{})
		chunk(1)
		f.AllowChunk(f.sender, 1)
		f.AllowChunk(f.sender, 1) // No chunk is waiting to be taken.
		for range pb.StreamWindow + 1 {
			chunk(1)
		}
		assert.Len(t, f.sender.Chunks, pb.StreamWindow+1)
		chunk(2)
		f.sender.Gone = true
		f.SenderLost(f.sender)
		assert.Equal(t, []workerproto.Frame{{Kind: workerproto.More, ID: 1}, cancelOf(1), cancelOf(2), cancelOf(3), cancelOf(4)}, f.worker.Control)
		assert.False(t, f.IsAwaited())
	})
}

func TestRepliesBecomeResponses(t *testing.T) {
	large := []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, maxSentResult+1)}}
	invalid := fake.Raised(1, "", "not JSON")
	invalid.Kind = workerproto.Invalid
	for name, row := range map[string]struct {
		call  *pb.Call
		reply workerproto.Frame
		codec pb.Codec
		says  string
	}{
		"a small result is sent":     {call: &pb.Call{Keep: true}, reply: fake.Result(1, 0), codec: pb.JSON},
		"a large result is kept":     {call: &pb.Call{Keep: true}, reply: workerproto.Frame{Kind: workerproto.Result, ID: 1, Values: large}, codec: pb.Ref},
		"unless it is wanted":        {call: &pb.Call{}, reply: workerproto.Frame{Kind: workerproto.Result, ID: 1, Values: large}, codec: pb.Bytes},
		"an exception has no secret": {call: &pb.Call{}, reply: fake.Raised(1, "KeyError", "hunter2"), says: "f raised KeyError: [$KEY]"},
		"unreadable arguments":       {call: &pb.Call{}, reply: invalid, says: "f cannot read its arguments: not JSON"},
		"an oversize result":         {call: &pb.Call{}, reply: workerproto.Frame{Kind: workerproto.Result, ID: 1, Refusal: pb.TooLarge("the result", 2<<20, 1<<20)}, says: "over the limit of 1.0 MiB"},
		"a result with no value":     {call: &pb.Call{}, reply: workerproto.Frame{Kind: workerproto.Result, ID: 1}, says: "the worker protocol does not allow"},
	} {
		run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
			f.send(1, row.call)
			if f.reply(row.reply); row.says == "" {
				assert.Equal(t, row.codec, f.sender.Responses[0].Values[0].Codec, name)
			} else {
				assert.Contains(t, f.sender.Failure(1).Message, row.says, name)
				assert.NotContains(t, f.sender.Failure(1).GetException().GetTraceback(), "hunter2", name)
			}
		})
	}
}

func TestReferencesAreResolvedWhenTheWorkerAsks(t *testing.T) {
	run(t, &pb.Options{Concurrency: 2}, func(t *testing.T, f *fixture) {
		f.send(2, &pb.Call{}, &pb.Value{Codec: pb.Ref})
		assert.Equal(t, workerproto.Frame{Kind: workerproto.Call, ID: 1, Flags: workerproto.ArgumentsOmitted}, f.worker.Socket[0])
		f.reply(workerproto.Frame{Kind: workerproto.Fetch, ID: 1})
		go f.broker.resolved(nil, nil)
		f.sleep(0)
		f.reply(workerproto.Frame{Kind: workerproto.Fetch, ID: 2})
		go f.broker.resolved(nil, pb.Errorf(pb.ErrLost, "it has gone"))
		f.sleep(0)
		assert.Equal(t, []workerproto.Frame{{Kind: workerproto.Arguments, ID: 1}, cancelOf(2)}, f.worker.Control)
		f.reply(fake.Raised(2, "Cancelled", ""))
		f.expect(fake.Outcomes{2: pb.ErrLost})
	})
}

func TestATimeoutStartsOnceTheArgumentsHaveCome(t *testing.T) {
	for _, concurrency := range []uint32{1, 2} {
		run(t, &pb.Options{Concurrency: concurrency, Timeout: durationpb.New(time.Minute)}, func(t *testing.T, f *fixture) {
			isStopped := func() bool { return f.hung || len(f.broker.cancelled) > 0 }
			f.send(1, &pb.Call{}, &pb.Value{Codec: pb.Bytes, Handle: &pb.Handle{Size: 1}})
			require.Equal(t, workerproto.ArgumentsOmitted, f.worker.Socket[0].Flags)
			f.reply(workerproto.Frame{Kind: workerproto.Fetch, ID: f.worker.Begin(1)[0]})
			f.sleep(150 * time.Second)
			go f.broker.resolved(nil, nil)
			f.sleep(time.Minute - 1)
			require.False(t, isStopped(), "concurrency %d", concurrency)
			f.sleep(1)
			assert.True(t, isStopped(), "concurrency %d", concurrency)
		})
	}
}

func TestAReportCountsARunningCallOnceAndNamesWhatItWaitsFor(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.send(1, &pb.Call{Depth: 3, Traceparent: "span"})
		f.reply(workerproto.Frame{Kind: workerproto.Request, Extra: 1})
		assert.Equal(t, &pb.Call{Depth: 3, Traceparent: "span"}, f.broker.parent)
		f.reply(workerproto.Frame{Kind: workerproto.Request})
		assert.Equal(t, &pb.Call{Depth: 3}, f.broker.parent, "a serial worker need not name its call")

		f.broker.waits = map[uint64]string{1: "inner", 7: "the request of a call that has ended"}
		f.sleep(time.Second)
		status := &pb.ReplicaStatus{}
		assert.Equal(t, Work{Busy: time.Second}, f.Report(status))
		assert.Equal(t, []any{[]string{"inner"}, true, time.Second}, []any{status.Awaits, status.Blocked, status.CallAge.AsDuration()})
		f.reply(fake.Result(1, 3*time.Second))
		assert.Equal(t, Work{Completions: 1, RunTime: 3 * time.Second, Busy: 2 * time.Second}, f.Report(status))
	})
}
