package dispatch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
)

// run is one call of a DAG. Its steps are ordinary calls, of which it is the
// caller, and each has its step's index for an id.
type run struct {
	d       *Dispatcher
	parent  *call
	*plan   // As it was when the run began.
	args    [][]*pb.Value
	steps   []step
	unended int            // How many of the steps.
	node    uint64         // Where its first colocated step went.
	makers  map[string]int // The step that each kept result came from, by key.
	over    bool
}

type step struct {
	*pb.Step
	started bool
	ended   *pb.Message // Its response, once it has succeeded.
	attempt uint32
	excused uint32
}

// refuseRun turns a DAG's call away if any step would be, so that none is refused halfway.
func (d *Dispatcher) refuseRun(c *call) *pb.Error {
	given, keywords := 0, false
	for argument := range pb.Arguments(c.args) {
		given, keywords = given+1, keywords || argument[0].Codec == pb.Keyword
	}
	needed, takesAll := int(c.function.Dag.Arguments), false
	for _, s := range c.function.Dag.Steps {
		for _, input := range s.Inputs {
			if source, ok := input.Source.(*pb.Input_Argument); ok {
				needed, takesAll = max(needed, int(source.Argument)), takesAll || source.Argument == 0
			}
		}
		f := d.functions[s.Function]
		if f == nil || f.Dag != nil {
			return c.refusedAt(s, pb.NotFound(s.Function, nil))
		}
		if refusal := d.refuse(c, f); refusal != nil {
			if refusal.Code != pb.ErrQueueFull {
				f.arrivals++ // A call is what has a failed function tried again.
			}
			return c.refusedAt(s, refusal)
		}
	}
	switch {
	case keywords && (needed > 0 || !takesAll):
		return pb.Errorf(pb.ErrInvalid, "%s takes its arguments by position; pass them without keywords", c.Function)
	case given < int(c.function.Dag.Arguments): // Only a DAG from Python says how many it has.
		return pb.Errorf(pb.ErrInvalid, "%s takes %s, and was given %d; give them all, since a parameter's default applies only when Python calls the decorated DAG itself",
			c.Function, english.Plural(needed, "argument", ""), given)
	case given < needed || (given > needed && !takesAll):
		return pb.Errorf(pb.ErrInvalid, "%s takes %s, and was given %d", c.Function, english.Plural(needed, "argument", ""), given)
	}
	return nil
}

// refusedAt names the step in a refusal. A job's refusal names none, since storage would take that for the job's outcome.
func (c *call) refusedAt(s *pb.Step, refusal *pb.Error) *pb.Error {
	if c.isJob() {
		return refusal
	}
	return inStep(c.Function, s.Name, refusal)
}

func inStep(dag, step string, failure *pb.Error) *pb.Error {
	failure = proto.CloneOf(failure)
	failure.Step, failure.Message = step, fmt.Sprintf("%s failed at step %q: %s", dag, step, failure.Message)
	return failure
}

func (d *Dispatcher) startRun(c *call) {
	p := c.function.planned()
	r := &run{d: d, parent: c, plan: p, args: slices.Collect(pb.Arguments(c.args)), unended: len(p.dag.Steps), makers: map[string]int{}}
	for _, spec := range p.dag.Steps {
		r.steps = append(r.steps, step{Step: spec, attempt: c.Attempt, excused: c.excused})
	}
	c.run = r
	c.function.running++
	if r.recallRetries(); !r.over {
		r.advance(r.roots...)
	}
}

// call returns a step's open call, or nil.
func (r *run) call(step int) *call { return r.d.open[ticket{r, uint64(step)}] }

// Send takes a step's chunk or response.
func (r *run) Send(m *pb.Message) {
	if m.GetChunk() != nil {
		r.parent.stream(m)
	} else {
		s, c := &r.steps[m.Id], r.call(int(m.Id))
		s.attempt, s.excused = c.Attempt, c.excused // Its retries count if it has to run again.
		r.d.deferred = append(r.d.deferred, func() { r.take(int(m.Id), m) })
	}
}

func (r *run) take(i int, response *pb.Message) {
	s, failure := &r.steps[i], response.GetResponse().GetError()
	switch {
	case r.over:
	case failure == nil:
		s.ended, r.makers[keptKey(response)] = response, i
		r.unended--
		r.advance(r.users[i]...)
	case failure.Code == pb.ErrLost && failure.Key != "":
		if maker, ours := r.makers[failure.Key]; ours {
			r.remake(maker, i, failure.Key)
			break
		}
		fallthrough
	default:
		r.fail(s, failure)
	}
}

// remake runs a step again, because the result that another needs is gone with its node.
func (r *run) remake(maker, user int, key string) {
	if s := &r.steps[maker]; s.ended != nil && keptKey(s.ended) == key { // Or another user has noticed first.
		retries := r.d.functions[s.Function].retriesOrDefault()
		if s.attempt++; retries == 0 || int(s.attempt-s.excused) > retries {
			r.fail(s, pb.Errorf(pb.ErrLost, "its result was lost with its node before step %q could read it, and %s has no retry left (retries is %d)", r.steps[user].Name, s.Function, retries))
			return
		}
		s.started, s.ended = false, nil
		r.unended++
	}
	r.steps[user].started = false
	r.advance(maker, user)
}

func (f *function) retriesOrDefault() int {
	if f == nil { // It was deleted.
		return 0
	}
	return f.Options.RetriesOrDefault()
}

// advance starts those of some steps whose inputs are ready, and answers once all have ended.
func (r *run) advance(steps ...int) {
	unended := func(i int) bool { return r.steps[i].ended == nil }
	for _, i := range steps {
		if !r.over && !r.steps[i].started && !slices.ContainsFunc(r.needs[i], unended) {
			r.start(i)
		}
	}
	if r.unended == 0 {
		response := r.steps[r.result].ended
		delete(r.d.kept[r], keptKey(response)) // It becomes the caller's.
		r.stop()
		r.d.conclude(r.parent, response)
	}
}

func (r *run) start(i int) {
	s, parent := &r.steps[i], r.parent
	f := r.d.functions[s.Function]
	if f == nil || f.Dag != nil {
		r.fail(s, pb.Errorf(pb.ErrNotFound, "%s was deleted before this step could run", s.Function))
		return
	}
	request := &pb.Call{Function: s.Function, Attempt: s.attempt, Key: parent.Key, Nested: parent.Nested, Accept: pb.AcceptPickle, Keep: true}
	request.Depth, request.Traceparent, request.Interim = parent.Depth, parent.spans.traceparent(), i != r.result
	if i == r.result {
		request.Accept, request.Keep, request.Stream = parent.Accept, parent.Keep, parent.Stream
	}
	for _, user := range r.users[i] {
		request.Stream = false
		if g := r.d.functions[r.steps[user].Function]; g != nil && g.Program {
			request.Accept = pb.AcceptJSON
		}
	}
	s.started = true
	r.d.accept(&call{ticket: ticket{r, uint64(i)}, Call: request, function: f, args: r.inputs(s), job: parent.job, excused: s.excused, deadline: parent.deadline})
}

func (r *run) inputs(s *step) (values []*pb.Value) {
	for _, input := range s.Inputs {
		if input.Keyword != "" {
			values = append(values, &pb.Value{Codec: pb.Keyword, Data: []byte(input.Keyword)})
		}
		switch source := input.Source.(type) {
		case *pb.Input_Step:
			values = append(values, r.steps[r.index[source.Step]].ended.Values...)
		case *pb.Input_Json:
			values = append(values, &pb.Value{Codec: pb.JSON, Data: []byte(source.Json)})
		case *pb.Input_Pickle:
			values = append(values, &pb.Value{Codec: pb.Pickle, Data: source.Pickle})
		case *pb.Input_Argument:
			if source.Argument == 0 {
				values = append(values, r.parent.args...)
			} else {
				values = append(values, r.args[source.Argument-1]...)
			}
		}
	}
	return values
}

func (r *run) fail(s *step, failure *pb.Error) {
	failure = inStep(r.parent.Function, s.Name, failure)
	if j := r.parent.job; j != nil && slices.Contains(notAJobsFault, failure.Code) { // The job waits again.
		failure.Step, failure.Interrupted = "", j.mayHaveBegun()
	}
	if failure.Exception != nil && r.parent.Accept == pb.AcceptJSON {
		failure.Exception.Pickle = nil
	}
	r.stop()
	r.d.answer(r.parent, pb.Respond(0, failure))
}

// stop cancels the steps that are open, and drops the results that were kept for the run.
func (r *run) stop() {
	if r.over {
		return
	}
	r.over = true
	r.parent.function.running--
	for i := range r.steps {
		r.d.cancel(r.call(i))
	}
	r.d.dropAll(r)
}

// colocatedIn returns the run of which the call is a colocated step, or nil.
func (c *call) colocatedIn() *run {
	if r, ok := c.caller.(*run); ok && r.colocated[c.id] {
		return r
	}
	return nil
}

// isTogether reports whether a replica is where the colocated steps are or, before the first, where all could be.
func (r *run) isTogether(candidate *replica) bool {
	onNode := func(other *replica) bool { return other.executor == cmp.Or(r.node, candidate.executor) }
	if r.node != 0 {
		return onNode(candidate)
	}
	return !slices.ContainsFunc(r.dag.Colocate, func(name string) bool {
		f := r.d.functions[r.steps[r.index[name]].Function]
		return f == nil || !slices.ContainsFunc(f.replicas, onNode)
	})
}
