package dispatch

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	pb "github.com/hotpin/hotpin/messages"
)

// Each step is a call of f whose first argument is its own name, and whose result spells out its arguments.
func TestADagEndsOnceWithItsArgumentsInOrderWhateverTheOrderOfItsSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dag, want := &pb.Dag{}, []string{}
		for i := range rapid.IntRange(1, 7).Draw(t, "steps") {
			step, args := &pb.Step{Name: strconv.Itoa(i), Function: "f"}, []string{strconv.Itoa(i)}
			step.Inputs = []*pb.Input{{Source: &pb.Input_Json{Json: step.Name}}}
			for _, j := range rapid.SliceOfN(rapid.IntRange(-1, i-1), 0, 3).Draw(t, "inputs") {
				if j < 0 {
					step.Inputs, args = append(step.Inputs, &pb.Input{Source: &pb.Input_Argument{Argument: 1}}), append(args, "x")
				} else {
					step.Inputs, args = append(step.Inputs, &pb.Input{Source: &pb.Input_Step{Step: strconv.Itoa(j)}}), append(args, want[j])
				}
			}
			dag.Steps, dag.Result, dag.Arguments, want = append(dag.Steps, step), step.Name, 1, append(want, fmt.Sprint(args))
		}
		dag.Steps = rapid.Permutation(dag.Steps).Draw(t, "declared")

		d, caller, link := newDispatcher(), &mailbox{}, &mailbox{}
		all := routes(nil, 1)
		all.Routes = append(all.Routes, &pb.Route{Function: &pb.Function{Name: "dag", Dag: dag}})
		d.Update(all)
		d.Connect(1, link)
		call := callOf(1, &pb.Value{Codec: pb.Bytes, Data: []byte("x")})
		call.GetCall().Function = "dag"
		d.Submit(caller, call)
		d.Handle(link, creditOf(1, rapid.IntRange(1, 4).Draw(t, "window")))

		crashes, failed := map[string]int{}, ""
		for {
			link.messages = slices.DeleteFunc(link.messages, func(m *pb.Message) bool { return m.GetCall() == nil })
			if len(link.messages) == 0 {
				break
			}
			i := rapid.IntRange(0, len(link.messages)-1).Draw(t, "next to end")
			m := link.messages[i]
			link.messages = slices.Delete(link.messages, i, i+1)
			var args []string
			for _, v := range m.Values {
				args = append(args, string(v.Data))
			}
			require.Equal(t, args[0] != dag.Result, m.GetCall().Interim)
			response := pb.Succeed(m.Id, &pb.Value{Codec: pb.Bytes, Data: fmt.Append(nil, args)})
			if code := rapid.SampledFrom([]pb.ErrorCode{0, 0, 0, 0, 0, 0, pb.ErrNotStarted, pb.ErrCrashed, pb.ErrRaised}).Draw(t, "outcome"); code != 0 {
				if response = pb.Respond(m.Id, pb.Errorf(code, "no")); code == pb.ErrCrashed {
					crashes[args[0]]++
				}
				if failed == "" && (code == pb.ErrRaised || crashes[args[0]] > pb.DefaultRetries) {
					failed = args[0]
				}
			}
			d.Handle(link, response)
		}

		require.Len(t, caller.messages, 1)
		require.Equal(t, failed, caller.messages[0].GetResponse().GetError().GetStep())
		if failed == "" {
			require.Equal(t, want[len(want)-1], string(caller.messages[0].Values[0].Data))
		}
		require.Empty(t, d.router.open)
		require.Empty(t, d.router.running)
	})
}

func TestADagStreamsItsLastStepAndCancelsItWithItsCaller(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.serve(1, 1)
		r.submit(&pb.Call{Function: "dag", Stream: true})
		r.end(r.next(), nil, reference("interim", ""))
		last := r.next()
		require.True(t, last.GetCall().Stream)
		r.Handle(&r.link, &pb.Message{Id: last.Id, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}})
		require.Equal(t, r.lastID, r.take(&r.caller)[0].Id)
		r.More(&r.caller, r.lastID)
		require.Equal(t, last.Id, r.take(&r.link)[0].GetMore().GetCall())

		r.Cancel(&r.caller, r.lastID)
		require.Equal(t, pb.ErrCancelled, r.outcome().Code)
		require.Equal(t, last.Id, r.link.messages[0].GetCancel().GetCall())
		require.Equal(t, []string{"interim"}, r.freed())
		require.Zero(t, r.stats("dag").Running)
	})
}

func TestALostResultIsMadeAgainOnceHoweverManyStepsMissIt(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r *rig) {
		r.deployDAG("fork", &pb.Dag{Steps: []*pb.Step{stepOfF("a"), stepOfF("b", "a"), stepOfF("c", "a")}, Result: "c"})
		r.serve(4, 1)
		r.submit(&pb.Call{Function: "fork"})
		r.end(r.next(), nil, reference("first", ""))
		for _, consumer := range r.sent() {
			r.end(consumer, &pb.Error{Code: pb.ErrLost, Key: "first"})
		}
		r.end(r.next(), nil, reference("second", ""))
		for _, consumer := range r.sent() {
			require.Equal(t, "second", consumer.Values[0].Reference().Key)
			r.end(consumer, nil)
		}
		require.Nil(t, r.outcome())
	})
}

func TestStepsThatFailTogetherAreAllCountedAsFailing(t *testing.T) {
	for code, window := range map[pb.ErrorCode]int{pb.ErrLoadFailed: 0, pb.ErrCrashed: 2} {
		withRig(t, &pb.Options{Retries: new(uint32(0))}, func(t *testing.T, r *rig) {
			r.deployDAG("pair", &pb.Dag{Steps: []*pb.Step{stepOfF("a"), stepOfF("b")}, Result: "b"})
			r.serve(window, 1)
			r.submit(&pb.Call{Function: "pair"})
			r.fail(pb.ErrLoadFailed)         // This ends the steps if they are queued,
			r.Disconnect(1, "killed", false) // and this if they are running.
			require.Equal(t, code, r.outcome().Code)
			outcomes := r.stats("f").Ended.Outcomes
			require.Len(t, outcomes, 1)
			require.EqualValues(t, 2, outcomes[0].Calls)
		})
	}
}
