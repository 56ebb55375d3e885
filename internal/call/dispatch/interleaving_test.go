package dispatch

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/hotpin/hotpin/executor/pipeline/credit"
	pb "github.com/hotpin/hotpin/messages"
)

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
	case m.GetCreditRequest() != nil && m.GetCreditRequest().Backlog:
		e.ledger.Ask(w)
	case m.GetCreditRequest() != nil:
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
		d := newDispatcher()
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

func TestASchedulerWithABacklogLetsAnotherHaveItsTurnOnOneSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &fakeExecutor{id: 1, ledger: credit.NewLedger(func(to *wire, window int) { to.back.Send(creditOf(1, window)) })}
		flooded, other := &wire{d: newDispatcher(), executor: e}, &wire{d: newDispatcher(), executor: e}
		var flood, caller mailbox
		for _, w := range []*wire{flooded, other} {
			defer w.d.Abort()
			w.d.Update(routes(nil, 1))
			w.d.Connect(1, w)
		}
		for id := range uint64(100) {
			flooded.d.Submit(&flood, callOf(id))
		}
		for id := range 10 {
			other.d.Submit(&caller, callOf(uint64(id)))
			for steps := 0; len(caller.messages) == id; steps++ {
				require.Less(t, steps, 10, "the call starves")
				for _, w := range []*wire{flooded, other} {
					for len(w.back.messages) > 0 {
						w.d.Handle(w, w.back.pop())
					}
					for len(w.messages) > 0 {
						e.receive(w)
					}
				}
				if len(e.pipeline) > 0 {
					e.end(0, nil)
				}
			}
			require.NoError(t, caller.messages[id].Err())
		}
		assert.Less(t, len(flood.messages), 100, "the backlog lasted throughout")
	})
}
