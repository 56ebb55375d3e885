package pipeline

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
)

const (
	// runWork is how long a run should take. That is long enough for its messages to cost little beside its calls.
	runWork      = time.Millisecond
	maxRunLength = 2048
	runBudget    = workerproto.RunBudget
)

// mapRun is a series whose calls all came in one message. Its first chunk has the results of the
// calls that had finished when it closed. The next call may be running, and those after it never start here.
// If that next call then succeeds, its result comes in a second chunk.
type mapRun struct {
	pipeline *Pipeline
	call     *call

	closed   bool
	sent     runs.List     // The results that have gone to the sender.
	sentTime time.Duration // How long those calls were said to have run.
}

func (r *mapRun) isOpen() bool { return !r.closed }

// receive takes the list of all the results, which the worker sends when it has stopped.
func (r *mapRun) receive(frame workerproto.Frame) {
	if results, err := runs.Parse(frame.Values); err == nil && results.Count <= int(r.call.request.GetCall().Run) {
		r.send(results, time.Duration(frame.Extra))
	} else {
		r.pipeline.stop(r.call, errGarbled(r.pipeline.config.Function))
	}
}

func (r *mapRun) tryClose() {
	if results, isPastDeadline := r.pipeline.worker.RunProgress(r.call.id); isPastDeadline && !r.closed {
		r.send(results, runBudget)
	}
}

func (r *mapRun) end() (inCall bool) {
	if !r.closed {
		results, _ := r.pipeline.worker.RunProgress(r.call.id)
		r.send(results, min(runBudget, awake.Since(r.pipeline.queue.since)))
	}
	return r.sent.Count < int(r.call.request.GetCall().Run)
}

// send closes the run, and gives its sender the results that it lacks. All the results took so long.
func (r *mapRun) send(results runs.List, took time.Duration) {
	p, unsent := r.pipeline, results.After(r.sent)
	if r.closed && unsent.Count == 0 {
		return
	}
	spent := max(took-r.sentTime, 0)
	if unsent.Count > 0 {
		p.countSucceeded(r.call, unsent.Count, spent)
		p.runLength.observe(unsent.Count, spent)
		p.queue.since = p.queue.since.Add(min(spent, awake.Since(p.queue.since))) // The next call's timeout starts where these ended.
		r.sentTime = took
	}
	r.closed, r.sent = true, results
	r.call.sender.Send(chunkOf(r.call, &pb.Chunk{Finished: uint32(unsent.Count), RunMicros: spent.Microseconds()}, unsent.Values()))
}

// runLength is how many calls a map should put in a run, so that the run takes about runWork.
// It need not be exact, since a worker itself cuts short a run that proves too long.
type runLength int

// observe follows calls that have succeeded. The length at most doubles or halves each time, since
// a few quick calls say little of the rest, and a slow one may only have waited for a CPU.
func (l *runLength) observe(calls int, took time.Duration) {
	fitting := runLength(runWork * time.Duration(calls) / max(took, 1))
	*l = max(1, *l/2, min(fitting, 2**l, maxRunLength))
}

// failed follows a call that has cut its run short, or would have. The calls after such a one must be sent again.
func (l *runLength) failed() { *l = max(1, *l/4) }
