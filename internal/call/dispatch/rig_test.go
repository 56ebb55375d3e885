package dispatch

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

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

func newDispatcher() *Dispatcher {
	return New(Monitor{ReportSoon: func() {}, HasLeader: func() bool { return true }}, nil)
}

// routes puts f on the given replicas, each on an executor of the same number.
func routes(options *pb.Options, replicas ...uint64) *pb.Routes {
	route := &pb.Route{Function: &pb.Function{Name: "f", Options: options}}
	for _, id := range replicas {
		route.Replicas = append(route.Replicas, &pb.ReplicaAddress{Id: id, Executor: &pb.Member{Incarnation: id, Address: fmt.Sprint("node ", id)}})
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

// rig is a dispatcher with a function f and a DAG that calls f twice. Its test plays the monitor, storage and the executors.
type rig struct {
	*Dispatcher
	t       *testing.T
	options *pb.Options
	caller  mailbox
	link    mailbox
	lastID  uint64

	reports    atomic.Int32 // How many reports the monitor should have had at once.
	leaderless atomic.Bool
}

func withRig(t *testing.T, options *pb.Options, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, options: options}
		r.Dispatcher = New(Monitor{ReportSoon: func() { r.reports.Add(1) }, HasLeader: func() bool { return !r.leaderless.Load() }}, nil)
		defer r.Abandon(&r.caller)
		r.deployDAG("dag", &pb.Dag{Steps: []*pb.Step{stepOfF("a"), stepOfF("b", "a")}, Result: "b"})
		r.Connect(1, &r.link)
		test(t, r)
	})
}

// stepOfF returns a step that calls f with the results of other steps.
func stepOfF(name string, inputs ...string) *pb.Step {
	step := &pb.Step{Name: name, Function: "f"}
	for _, input := range inputs {
		step.Inputs = append(step.Inputs, &pb.Input{Source: &pb.Input_Step{Step: input}})
	}
	return step
}

func (r *rig) deployDAG(name string, dag *pb.Dag) {
	r.Update(&pb.Routes{Routes: []*pb.Route{{Function: &pb.Function{Name: name, Dag: dag}}}})
}

// serve routes f to some replicas, each of which grants a window.
func (r *rig) serve(window int, replicas ...uint64) {
	all := routes(r.options, replicas...)
	for _, address := range all.Routes[0].Replicas {
		address.Executor.Incarnation = 1
	}
	r.Update(all)
	for _, id := range replicas {
		r.Handle(&r.link, creditOf(id, window))
	}
}

func (r *rig) fail(code pb.ErrorCode) {
	all := routes(r.options)
	all.Routes[0].Error = pb.Errorf(code, "it cannot run")
	r.Update(all)
}

// job submits a job. A job of f has an argument, which tells it from a plain call.
func (r *rig) job(call *pb.Call) {
	r.lastID++
	m := &pb.Message{Id: r.lastID, Body: &pb.Message_Call{Call: call}}
	if call.Function == "f" {
		m.Values = []*pb.Value{{Codec: pb.Bytes}}
	}
	r.SubmitJob(&r.caller, m, nil)
}

// submit makes a plain call.
func (r *rig) submit(call *pb.Call, args ...*pb.Value) {
	r.lastID++
	r.Submit(&r.caller, &pb.Message{Id: r.lastID, Values: args, Body: &pb.Message_Call{Call: call}})
}

// freed returns the keys that executors have been told to delete. It discards their other messages.
func (r *rig) freed() (keys []string) {
	for _, m := range r.take(&r.link) {
		if m.GetDelete() != nil {
			keys = append(keys, m.GetDelete().Key)
		}
	}
	return keys
}

func (r *rig) call() { r.submit(&pb.Call{Function: "f"}) }

func (r *rig) take(box *mailbox) (taken []*pb.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken, box.messages = box.messages, nil
	return taken
}

// sent returns the calls that have gone to replicas since it was last called.
func (r *rig) sent() []*pb.Message {
	return slices.DeleteFunc(r.take(&r.link), func(m *pb.Message) bool { return m.GetCall() == nil })
}

func (r *rig) next() *pb.Message {
	r.t.Helper()
	calls := r.sent()
	require.Len(r.t, calls, 1)
	return calls[0]
}

// end has the executor answer a call, and lets any write to storage finish.
func (r *rig) end(call *pb.Message, err error, result ...*pb.Value) {
	response := pb.Respond(call.Id, err)
	response.Values = result
	r.Handle(&r.link, response)
	synctest.Wait()
}

func (r *rig) stats(function string) Stats {
	all := r.Stats()
	return all[slices.IndexFunc(all, func(s Stats) bool { return s.Function == function })]
}

func (r *rig) answersAfter(wait time.Duration) []*pb.Message {
	time.Sleep(wait)
	synctest.Wait()
	return r.take(&r.caller)
}

func (r *rig) outcome() *pb.Error {
	r.t.Helper()
	answers := r.answersAfter(0)
	require.Len(r.t, answers, 1)
	return answers[0].GetResponse().GetError()
}
