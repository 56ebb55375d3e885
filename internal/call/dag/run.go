package dag

import (
	"slices"

	"github.com/hotpin/hotpin/internal/call/kept"
	"github.com/hotpin/hotpin/internal/call/retry"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// Dispatcher makes the calls of one Run. It answers each with [Run.StepEnded], which it may do before Submit or Cancel returns.
type Dispatcher interface {
	// Function returns the present version of the function that a step names, or nil if it was deleted.
	Function(name string) *pb.Function
	Submit(step int, call Call)
	Cancel(step int)
	// Finish takes the DAG's response. It is called once, unless the run is stopped first.
	Finish(response *pb.Message)
}

// Call is the call of a DAG, or of one of its steps.
type Call struct {
	Request *pb.Call
	Args    []*pb.Value
	// Excused is how many of the request's earlier attempts spent no retry.
	Excused uint32
	// SpendsRetry is true for a step that runs again because its result was lost.
	SpendsRetry bool
}

// Run is one call of a DAG.
type Run struct {
	plan       *Plan
	dispatcher Dispatcher
	call       Call
	args       [][]*pb.Value // The call's values, grouped by argument.
	steps      []step
	unfinished int            // How many steps have yet to succeed.
	producerOf map[string]int // The step that each kept result came from, by its key.
	stopped    bool           // True once the run has finished or was stopped.
}

// stepState is where a step is in this cycle. A step is submitted once all its inputs are ready.
//
//	pending ──▶ submitted ──▶ succeeded ──▶ lost
//	   ▲          │   ▲                      │
//	   └──────────┘   └──────────────────────┘
//	 an input was lost
type stepState int

const (
	pending stepState = iota
	submitted
	succeeded
	lost // Its result has gone with its node.
)

type step struct {
	state    stepState
	response *pb.Message // Set while it has succeeded.
	attempts retry.Attempts
}

// NewRun returns a run that does nothing until it is started.
func (p *Plan) NewRun(dispatcher Dispatcher, call Call) *Run {
	n := len(p.Steps)
	return &Run{plan: p, dispatcher: dispatcher, call: call, args: slices.Collect(pb.Arguments(call.Args)), steps: make([]step, n), unfinished: n}
}

// Start submits the first steps. For a job, spent says how many retries each step has
// spent in the job's earlier attempts, so that moving to another scheduler does not renew them.
func (r *Run) Start(spent map[string]uint32) {
	for i, spec := range r.plan.Steps {
		attempts := retry.Attempts{Started: r.call.Request.Attempt + spent[spec.Name], Excused: r.call.Excused}
		if r.steps[i].attempts = attempts; spent[spec.Name] > 0 && attempts.Exceed(r.retries(i)) {
			r.fail(i, pb.OutOfRetries(spec.Function, attempts.Spent(), r.retries(i), "its job's scheduler was lost, after the step had crashed"))
			return
		}
	}
	r.submitReady(r.plan.roots...)
}

// StepEnded takes the response to a step, and the attempts that the step has made. Those count if it has to run again.
func (r *Run) StepEnded(i int, response *pb.Message, attempts retry.Attempts) {
	if r.stopped {
		bulk.Release(response.Values)
		return
	}
	r.steps[i] = step{state: pending, attempts: attempts}
	failure := response.GetResponse().GetError()
	if failure == nil {
		r.succeed(i, response)
	} else if producer, ours := r.producerOf[failure.Key]; ours && failure.Code == pb.ErrLost {
		r.recompute(producer, i, failure.Key)
	} else {
		r.fail(i, failure)
	}
}

// Stop cancels the steps that are under way, and submits no more.
func (r *Run) Stop() {
	r.stopped = true
	for i := range r.steps {
		if r.steps[i].state == submitted {
			r.dispatcher.Cancel(i)
		}
	}
	r.releaseResults(nil)
}

// releaseResults releases the steps' results, except one that is passed on.
// An executor holds a large result that it could not keep, and does not leave, until it is released.
func (r *Run) releaseResults(passedOn *pb.Message) {
	for _, s := range r.steps {
		if s.response != passedOn {
			bulk.Release(s.response.GetValues())
		}
	}
}

func (r *Run) succeed(i int, response *pb.Message) {
	r.steps[i].state, r.steps[i].response = succeeded, response
	if key := kept.Key(response); key != "" {
		if r.producerOf == nil {
			r.producerOf = map[string]int{}
		}
		r.producerOf[key] = i
	}
	if r.unfinished--; r.unfinished > 0 {
		r.submitReady(r.plan.consumers[i]...)
		return
	}
	r.stopped = true
	result := r.steps[r.plan.Result].response
	r.releaseResults(result)
	r.dispatcher.Finish(result)
}

func (r *Run) fail(i int, failure *pb.Error) {
	failure = StepError(r.call.Request.Function, r.plan.Steps[i].Name, failure)
	if failure.Exception != nil && r.call.Request.Accept == pb.AcceptJSON {
		failure.Exception.Pickle = nil
	}
	r.Stop()
	r.dispatcher.Finish(pb.Respond(0, failure))
}

// recompute runs a step again, because its kept result was lost with its node before a consumer could read it.
func (r *Run) recompute(producer, consumer int, key string) {
	if s := &r.steps[producer]; kept.Key(s.response) == key { // Otherwise another consumer has noticed first.
		specs, retries := r.plan.Steps, r.retries(producer)
		// The loss of the node counts as a crash of the attempt that made the result.
		decision := retry.Decide(retry.Call{Retries: retries, Attempts: s.attempts}, &pb.Error{Code: pb.ErrCrashed})
		if !decision.Verdict.RunsAgain() {
			r.fail(producer, pb.Errorf(pb.ErrLost, "its result was lost with its node before step %q could read it, and %s has no retry left (retries is %d)",
				specs[consumer].Name, specs[producer].Function, retries))
			return
		}
		*s = step{state: lost, attempts: decision.Attempts}
		r.unfinished++
	}
	r.submitReady(producer, consumer)
}

func (r *Run) retries(i int) int {
	if f := r.dispatcher.Function(r.plan.Steps[i].Function); f != nil {
		return f.Options.RetriesOrDefault()
	}
	return 0
}

// submitReady submits those of the given steps that have yet to run and have all their inputs.
func (r *Run) submitReady(steps ...int) {
	unfinished := func(i int) bool { return r.steps[i].state != succeeded }
	for _, i := range steps {
		if state := r.steps[i].state; !r.stopped && (state == pending || state == lost) && !slices.ContainsFunc(r.plan.producers[i], unfinished) {
			r.submit(i)
		}
	}
}

func (r *Run) submit(i int) {
	s, spec, parent := &r.steps[i], r.plan.Steps[i], r.call.Request
	if f := r.dispatcher.Function(spec.Function); f == nil || f.Dag != nil {
		r.fail(i, pb.Errorf(pb.ErrNotFound, "%s was deleted before this step could run", spec.Function))
		return
	}
	request := &pb.Call{Function: spec.Function, Attempt: s.attempts.Started, Key: parent.Key, Nested: parent.Nested, Depth: parent.Depth}
	if i == r.plan.Result {
		request.Accept, request.Keep, request.Stream = parent.Accept, parent.Keep, parent.Stream
	} else {
		request.Accept, request.Keep, request.Interim = pb.AcceptPickle, true, true
	}
	for _, consumer := range r.plan.consumers[i] {
		request.Stream = false
		if r.dispatcher.Function(r.plan.Steps[consumer].Function).GetProgram() { // Only Python reads a pickle.
			request.Accept = pb.AcceptJSON
		}
	}
	call := Call{Request: request, Args: r.inputs(spec), Excused: s.attempts.Excused, SpendsRetry: s.state == lost}
	s.state = submitted
	r.dispatcher.Submit(i, call)
}

func (r *Run) inputs(spec *pb.Step) (values []*pb.Value) {
	for _, input := range spec.Inputs {
		if input.Keyword != "" {
			values = append(values, &pb.Value{Codec: pb.Keyword, Data: []byte(input.Keyword)})
		}
		switch source := input.Source.(type) {
		case *pb.Input_Step:
			values = append(values, r.steps[r.plan.index[source.Step]].response.Values...)
		case *pb.Input_Json:
			values = append(values, &pb.Value{Codec: pb.JSON, Data: []byte(source.Json)})
		case *pb.Input_Pickle:
			values = append(values, &pb.Value{Codec: pb.Pickle, Data: source.Pickle})
		case *pb.Input_Argument:
			if source.Argument == 0 {
				values = append(values, r.call.Args...)
			} else {
				values = append(values, r.args[source.Argument-1]...)
			}
		}
	}
	return values
}
