package dispatch

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/hotpin/hotpin/executor/pipeline/credit"
	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

type mailbox struct{ messages []*pb.Message }

func (m *mailbox) Send(message *pb.Message) { m.messages = append(m.messages, message) }

// RecordRetry makes a mailbox the caller of a job.
func (m *mailbox) RecordRetry(string, uint32) error { return nil }

func (m *mailbox) pop() *pb.Message {
	first := m.messages[0]
	m.messages = m.messages[1:]
	return first
}

type fakeMonitor struct {
	reports chan struct{}
	down    atomic.Bool
}

func (m *fakeMonitor) Led() bool { return !m.down.Load() }

func (m *fakeMonitor) ReportSoon() {
	select {
	case m.reports <- struct{}{}:
	default:
	}
}

// routes puts f on the given replicas, each on an executor of the same number.
func routes(options *pb.Options, replicas ...uint64) *pb.Routes {
	route := &pb.Route{Function: &pb.Function{Name: "f", Options: options}}
	for _, id := range replicas {
		route.Replicas = append(route.Replicas, &pb.ReplicaAddress{Id: id, Executor: &pb.Member{Incarnation: id}})
	}
	return &pb.Routes{Routes: []*pb.Route{route}}
}

func callOf(id uint64, args ...*pb.Value) *pb.Message {
	return &pb.Message{Id: id, Values: args, Body: &pb.Message_Call{Call: &pb.Call{Function: "f"}}}
}

// reference is a value that stands for a result which is kept at an address.
func reference(key, holder string) *pb.Value {
	value, _ := pb.Encode(pb.Reference{Key: key, Holder: holder, Size: 1 << 20})
	return value
}

func creditOf(replica uint64, window int) *pb.Message {
	return &pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: replica, Window: uint32(window)}}}
}

func TestTheMonitorHearsOfAQueueOnlyWhenItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan struct{}, 100)
		d := New(&fakeMonitor{reports: reports}, nil)
		caller, link := &mailbox{}, &mailbox{}
		d.Update(routes(nil, 1))
		d.Connect(1, link)
		d.Submit(caller, callOf(1))
		d.Handle(link, creditOf(1, 1))
		time.Sleep(time.Second)
		assert.Empty(t, reports, "asking for credit is not waiting")

		d.Submit(caller, callOf(2))
		time.Sleep(briefWait)
		synctest.Wait()
		assert.Len(t, reports, 1)
		ages := []int64{(time.Second + briefWait).Microseconds(), briefWait.Microseconds()}
		assert.True(t, proto.Equal(&pb.Demand{Function: "f", Arrivals: 2, ArrivalAgeMicros: ages, Queued: 1, Running: 1, Waiting: true, Offered: 1}, d.Demand()[0]))

		d.Update(&pb.Routes{Complete: true})
		require.ErrorIs(t, caller.pop().Err(), pb.ErrNotFound, "a delete ends the queued call")
		time.Sleep(time.Second)
		assert.Len(t, reports, 2, "and the monitor hears that the queue is gone")

		d.Update(routes(nil))
		d.Submit(caller, callOf(3))
		assert.Len(t, reports, 3, "with no replica it hears at once")
		d.Abort()
	})
}

func TestATimeoutSaysThatACallDidNotStartOnlyIfNoAttemptDid(t *testing.T) {
	for attempt, want := range []string{"did not start", "did not end"} {
		synctest.Test(t, func(t *testing.T) {
			d, caller, m := New(&fakeMonitor{}, nil), &mailbox{}, callOf(1)
			m.GetCall().Attempt, m.GetCall().Timeout = uint32(attempt), durationpb.New(time.Second)
			d.Update(routes(nil))
			d.Submit(caller, m)
			time.Sleep(time.Second)
			synctest.Wait()
			require.ErrorContains(t, caller.pop().Err(), want)
		})
	}
}

func TestCallsFailOnlyWhenNothingIsGoingToServeThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		monitor, caller := &fakeMonitor{}, &mailbox{}
		d := New(monitor, nil)
		after := func(wait time.Duration) []*pb.Message {
			time.Sleep(wait)
			d.mu.Lock()
			defer d.mu.Unlock()
			return caller.messages
		}
		d.Update(routes(nil))
		d.Submit(caller, callOf(1))
		assert.Empty(t, after(time.Minute), "a replica may take long to load")
		monitor.down.Store(true)
		assert.Empty(t, after(unservedTimeout-time.Second))
		require.ErrorContains(t, after(2 * time.Second)[0].Err(), "no monitor leads")

		monitor.down.Store(false)
		d.Update(routes(nil, 1))
		d.Submit(caller, callOf(2))
		require.ErrorContains(t, after(unservedTimeout + time.Second)[1].Err(), "cannot reach")

		monitor.down.Store(true)
		d.Connect(1, &mailbox{})
		d.Submit(caller, callOf(3))
		assert.Len(t, after(time.Minute), 2, "a busy replica needs no monitor")
		d.Abort()
	})
}

func TestACallThatIsHandedBackToWhatIsNowADagEnds(t *testing.T) {
	d, caller, link := New(&fakeMonitor{}, nil), &mailbox{}, &mailbox{}
	d.Update(routes(nil, 1))
	d.Connect(1, link)
	d.Handle(link, creditOf(1, 1))
	d.Submit(caller, callOf(1))
	d.Update(&pb.Routes{Routes: []*pb.Route{{Function: &pb.Function{Name: "f", Dag: &pb.Dag{}}}}})
	d.Handle(link, pb.Respond(1, pb.Errorf(pb.ErrNotStarted, "unpinned")))
	require.ErrorContains(t, caller.pop().Err(), "became a DAG")
}

func TestAnErrorAfterARetryDoesNotDenyTheFirstRun(t *testing.T) {
	d, caller, link := New(&fakeMonitor{}, nil), &mailbox{}, &mailbox{}
	d.Update(routes(&pb.Options{MaxQueue: proto.Uint32(1)}, 1))
	d.Connect(1, link)
	d.Handle(link, creditOf(1, 1))
	d.Submit(caller, callOf(1))
	d.Disconnect(1, "its executor was lost", false)
	resent := callOf(2)
	resent.GetCall().Attempt = 1
	d.Submit(caller, resent)
	d.Submit(caller, callOf(3))
	d.Abort()
	for _, want := range []string{"^an earlier attempt may have run.*max_queue", "^f has 1 calls waiting", "^an earlier attempt may have run.*stopping"} {
		assert.Regexp(t, want, caller.pop().Err().Error())
	}
}

func TestAQueueIsBoundedInBytes(t *testing.T) {
	d, caller := New(&fakeMonitor{}, nil), &mailbox{}
	defer d.Abort()
	d.Update(routes(nil))
	const calls = 16
	payload := slices.Repeat([]*pb.Value{{Data: make([]byte, 1<<20)}}, limit.QueueBytes>>20/calls)
	for id := range uint64(calls + 1) {
		d.Submit(caller, callOf(id, payload...))
	}
	require.Len(t, caller.messages, 1)
	require.ErrorContains(t, caller.pop().Err(), "hold 4.0 GiB")
	d.Cancel(caller, 0)
	require.ErrorIs(t, caller.pop().Err(), pb.ErrCancelled)
	d.Submit(caller, callOf(calls, payload...))
	assert.Empty(t, caller.messages, "a call that ends makes capacity")
}

func TestADagIsBoundedInBytesThoughTheStepThatWaitsIsGivenFew(t *testing.T) {
	d, caller, all := New(&fakeMonitor{}, nil), &mailbox{}, routes(nil)
	defer d.Abort()
	dag := &pb.Dag{Steps: []*pb.Step{{Name: "a", Function: "f"}}, Result: "a", Arguments: limit.QueueBytes >> 20 / 2}
	all.Routes = append(all.Routes, &pb.Route{Function: &pb.Function{Name: "dag", Dag: dag}})
	d.Update(all)
	for id := range uint64(3) {
		call := callOf(id, slices.Repeat([]*pb.Value{{Data: make([]byte, 1<<20)}}, int(dag.Arguments))...)
		call.GetCall().Function = "dag"
		d.Submit(caller, call)
	}
	require.Len(t, caller.messages, 1)
	require.ErrorContains(t, caller.pop().Err(), "the calls of dag that have yet to end hold 4.0 GiB")
}

// wire is a connection between a scheduler and an executor, with messages in flight both ways.
type wire struct {
	mailbox  // To the executor.
	back     mailbox
	d        *Dispatcher
	executor *fakeExecutor
}

// fakeExecutor is one replica: the real ledger, and a worker that the test steps.
type fakeExecutor struct {
	id       uint64
	ledger   *credit.Ledger[*wire]
	pipeline []admitted
}

type admitted struct {
	from *wire
	call *pb.Message
}

func (e *fakeExecutor) receive(w *wire) {
	switch m := w.pop(); {
	case m.GetWant() != nil && m.GetWant().Backlog:
		e.ledger.Ask(w)
	case m.GetWant() != nil:
		e.ledger.Pass(w)
	case e.ledger.Admit(w):
		e.pipeline = append(e.pipeline, admitted{w, m})
	default:
		w.back.Send(pb.Respond(m.Id, pb.Errorf(pb.ErrNotStarted, "")))
	}
}

func (e *fakeExecutor) end(i int, err error) {
	a := e.pipeline[i]
	e.pipeline = slices.Delete(e.pipeline, i, i+1)
	e.ledger.Release(a.from)
	response := pb.Respond(a.call.Id, err)
	response.Values = a.call.Values
	a.from.back.Send(response)
}

// However messages interleave with crashes, stalls and lost connections, every
// call gets one answer, its own, and runs no more often than its retries allow.
func TestEveryCallEndsExactlyOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkInterleaving) })
}

func checkInterleaving(t *rapid.T) {
	retries := rapid.Uint32Range(0, 2).Draw(t, "retries")
	var executors []*fakeExecutor
	var schedulers []*Dispatcher
	var wires []*wire
	for id := range rapid.Uint64Range(1, 2).Draw(t, "replicas") {
		executors = append(executors, &fakeExecutor{id: id, ledger: credit.NewLedger(func(to *wire, window int) { to.back.Send(creditOf(id, window)) })})
	}
	connect := func(d *Dispatcher, e *fakeExecutor) *wire {
		w := &wire{d: d, executor: e}
		d.Connect(e.id, w)
		return w
	}
	for range rapid.IntRange(1, 3).Draw(t, "schedulers") {
		d := New(&fakeMonitor{}, nil)
		defer d.Abort()
		d.Update(routes(&pb.Options{Retries: &retries, MaxQueue: proto.Uint32(6)}, []uint64{0, 1}[:len(executors)]...))
		schedulers = append(schedulers, d)
		for _, e := range executors {
			wires = append(wires, connect(d, e))
		}
	}

	caller, runs := &mailbox{}, []int{}
	run := func(e *fakeExecutor, err error) {
		runs[e.pipeline[0].call.Values[0].Data[0]]++
		e.end(0, err)
	}
	// moves lists what can happen next with no fault.
	moves := func() (possible []func()) {
		for _, w := range wires {
			if len(w.messages) > 0 {
				possible = append(possible, func() { w.executor.receive(w) })
			}
			if len(w.back.messages) > 0 {
				possible = append(possible, func() { w.d.Handle(w, w.back.pop()) })
			}
		}
		for _, e := range executors {
			if len(e.pipeline) > 0 {
				possible = append(possible, func() { run(e, nil) })
			}
		}
		return possible
	}
	pick := func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "pick") }

	for _, action := range rapid.SliceOfN(rapid.IntRange(0, 19), 30, 250).Draw(t, "actions") {
		e, possible := executors[pick(len(executors))], moves()
		switch {
		case action < 5:
			schedulers[pick(len(schedulers))].Submit(caller, callOf(uint64(len(runs)), &pb.Value{Codec: pb.Bytes, Data: []byte{byte(len(runs))}}))
			runs = append(runs, 0)
		case action == 5:
			e.ledger.Resize(1 << pick(4))
		case action == 6 && len(e.pipeline) > 0:
			run(e, pb.Errorf(pb.ErrCrashed, ""))
		case action == 7:
			for e.ledger.Resize(1); len(e.pipeline) > 1; {
				e.end(1, pb.Errorf(pb.ErrNotStarted, ""))
			}
		case action == 8:
			i := pick(len(wires))
			lost := wires[i]
			for len(lost.executor.pipeline) > 0 {
				run(lost.executor, nil)
			}
			lost.executor.ledger.Forget(lost)
			lost.d.Disconnect(lost.executor.id, "", false)
			wires[i] = connect(lost.d, lost.executor)
		case possible != nil:
			possible[pick(len(possible))]()
		}
	}
	for step := 0; moves() != nil; step++ {
		require.Less(t, step, 10_000, "the senders and the ledger chase each other")
		possible := moves()
		possible[step%len(possible)]()
	}

	answers := make([]int, len(runs))
	for _, m := range caller.messages {
		answers[m.Id]++
		assert.LessOrEqual(t, runs[m.Id], 1+int(retries))
		switch m.GetResponse().GetError().GetCode() {
		case 0:
			assert.EqualValues(t, m.Id, m.Values[0].Data[0])
		case pb.ErrQueueFull:
			assert.Zero(t, runs[m.Id])
		default:
			require.ErrorIs(t, m.Err(), pb.ErrCrashed)
		}
	}
	assert.Equal(t, slices.Repeat([]int{1}, len(runs)), answers)
}
