// Package pipeline carries a replica's calls from their senders to its worker, and the replies back.
// It owns the admitted calls and the senders' credit, and it answers every admitted call exactly once.
// A call that the worker has not begun may be taken back: it is answered with [ErrNotStarted], and its sender sends it elsewhere.
// One admitted call may stand for many, as a run of a map's calls or a lease does: see series.go.
//
// The package does no I/O: it reaches the outside through [Sender], [Worker] and [Broker].
// A [Pipeline] is not safe for concurrent use. Its owner calls it under a lock, which the
// pipeline's timers take through [Config.Locked].
package pipeline

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/hotpin/hotpin/executor/pipeline/credit"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
)

// grantTimeout is how long a sender has to use new credit.
const grantTimeout = time.Second

var (
	// ErrNotStarted answers a call that the worker never began, so its sender may send it elsewhere.
	ErrNotStarted = pb.Errorf(pb.ErrNotStarted, "the call was not started")

	errCancelled   = pb.Errorf(pb.ErrCancelled, "the call was cancelled")
	errInterrupted = pb.Errorf(pb.ErrCrashed, "its scheduler stopped, and the drain-timeout ran out before it ended").Interrupt()
)

// Sender is a connection that calls arrive on. Senders are compared with ==.
type Sender interface {
	// Send queues a message. It must not block.
	Send(*pb.Message)
	// Lost reports whether the connection has ended.
	Lost() bool
}

// Worker is the process that runs the calls. None of its methods may block.
type Worker interface {
	// Send writes up to count calls, and returns how many there was room for.
	Send(count int, call func(i int) workerproto.Frame) (sent int)
	// TakeBack withdraws the calls that the worker has not begun. It also returns any results that it had not yet announced.
	TakeBack() (withdrawn []uint64, results []workerproto.Frame)
	// Post sends a control frame.
	Post(workerproto.Frame)
	// RunProgress and LeaseProgress read the worker's [workerproto.Board].
	RunProgress(id uint64) (results runs.List, isPastDeadline bool)
	LeaseProgress(id, known uint64) workerproto.LeaseProgress
}

// Broker does the work that a worker asks for. Calls are named by the ids that the worker knows.
type Broker interface {
	// Serve starts a worker's request. Depth and traceparent are those of the call that made it.
	Serve(request workerproto.Frame, depth uint32, traceparent string)
	// Resolve fetches the values that a call's references and handles stand for, and calls done on another goroutine. The values last until done returns.
	Resolve(call uint64, args []*pb.Value, done func([]*pb.Value, error))
	// Cancel ends the work that is being done for a call.
	Cancel(call uint64)
	// Waits yields each call that has waited long for a function, and that function. Call 0 means that the worker named none.
	Waits() iter.Seq2[uint64, string]
}

// Config is what a pipeline needs from its replica. Every function but Locked is called with the lock held.
type Config struct {
	Replica  uint64
	Function *pb.Function
	// Secrets removes the function's secrets from its exceptions.
	Secrets *strings.Replacer
	// Locked runs a function under the lock that guards the pipeline.
	Locked func(func())
	// Keep holds a result on this node and returns a reference to it, or returns nil if it cannot.
	Keep func(owner Sender, values []*pb.Value, interim bool) *pb.Value
	// Host identifies this machine to those who ask for a lease, and Lend takes over the socket of a Leased frame.
	Host uint64
	Lend func(leased workerproto.Frame) LeaseSocket
	// OnLeased is called at short intervals while a lease has the replica.
	OnLeased func()
	// OnRun gets the run time of each call that the worker has answered, or the mean of several in a series.
	OnRun func(time.Duration)
	// OnRaised gets each exception before its call is answered, since the answer would bring the next call.
	OnRaised func(workerproto.Frame)
	// OnHealth gets the outcome of each health check.
	OnHealth func(workerproto.Frame)
	// OnHung is called when a call will not stop at its timeout. The pipeline has closed, and the worker must be killed.
	OnHung func()
}

// strategy decides when the worker gets each call, how many slots the senders share, and how a
// timeout is enforced. It is [serial] or [batched].
type strategy interface {
	// add puts a call in the queue, or reports false if the call cannot join those that are there.
	add(*call) bool
	// feed writes the calls that the worker should have by now.
	feed()
	// observe sees the worker's frames before they are acted on.
	observe([]workerproto.Frame)
	// removed is told of each call that has left the queue.
	removed(*call)
	// running returns the calls that the worker is running, as far as its replies have shown.
	running() []*call
	// unfinished returns the calls that the worker may still be running after a take-back.
	unfinished() []*call
	// canWithdraw reports whether written calls can be taken back from a live worker.
	canWithdraw() bool
	stopTimers()
}

// actions are what a strategy may do to its pipeline.
type actions interface {
	TakeBack()
	write()
	stop(*call, *pb.Error)
	timeOut(*call)
}

// Pipeline is the calls of one replica.
type Pipeline struct {
	config   Config
	queue    queue
	ledger   *credit.Ledger[Sender]
	strategy strategy
	meter    meter
	worker   Worker
	broker   Broker
	// frameAt is unwrittenFrame, bound once so that a write allocates no closure.
	frameAt func(i int) workerproto.Frame
	// takesSeries is true if both the worker and the function's options allow runs and leases.
	takesSeries bool
	runLength   runLength
	// hasOnlyMethods is true if the worker has said that the function itself cannot be called.
	hasOnlyMethods bool
	// interrupted is true once a planned stop of the node has reached the worker.
	interrupted bool
}

// IsSerial reports whether a function's worker runs one call at a time.
func IsSerial(options *pb.Options) bool { return options.Slots() == 1 && options.TotalBatchSize() == 0 }

// New returns a pipeline that gives no credit until [Pipeline.Open].
func New(config Config) *Pipeline {
	options := config.Function.Options
	p := &Pipeline{config: config, meter: meter{options: options}}
	p.frameAt = p.unwrittenFrame
	p.ledger = credit.NewLedger(p.grant)
	p.ledger.Resize(options.Slots())
	if IsSerial(options) {
		// Each call is assumed to take as long as queuedWork, so the credit starts at 1 and grows if calls prove quick.
		p.strategy = &serial{queue: &p.queue, ledger: p.ledger, pipeline: p, locked: config.Locked, timeout: options.GetTimeout().AsDuration(), meanRun: queuedWork}
	} else {
		p.strategy = &batched{queue: &p.queue, ledger: p.ledger, pipeline: p, locked: config.Locked, function: config.Function}
	}
	return p
}

// Attach gives the pipeline its worker, which may make requests while it loads.
func (p *Pipeline) Attach(worker Worker, broker Broker) { p.worker, p.broker = worker, broker }

// Open lets senders ask for credit, once the worker has sent a Ready frame with these flags.
func (p *Pipeline) Open(ready workerproto.Flags) {
	p.queue.open, p.queue.since = true, awake.Now()
	p.takesSeries = ready&workerproto.TakesSeries != 0 && allowsSeries(p.config.Function.Options)
	p.hasOnlyMethods = ready&workerproto.HasOnlyMethods != 0
}

// Close ends every sender's credit. The calls that were admitted still run.
func (p *Pipeline) Close() {
	p.queue.open = false
	p.queue.recall()
	for _, sender := range p.ledger.Close() {
		sender.Send(ClosedCredit(p.config.Replica))
	}
}

// ClosedCredit is the message that tells a sender that a replica takes no calls.
func ClosedCredit(replica uint64) *pb.Message {
	return &pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: replica, Closed: true}}}
}

// RequestCredit records whether a sender has calls waiting. It reports false if the sender has some and the pipeline is not open.
func (p *Pipeline) RequestCredit(sender Sender, backlog bool) bool {
	switch {
	case !p.queue.open:
		return !backlog
	case backlog:
		p.queue.recall()
		p.ledger.Ask(sender)
	default:
		p.ledger.Pass(sender)
	}
	return true
}

func (p *Pipeline) grant(to Sender, window int) {
	granted := &pb.Credit{Replica: p.config.Replica, Window: uint32(window)}
	if p.takesSeries {
		granted.LeaseHost = p.config.Host
	}
	to.Send(&pb.Message{Body: &pb.Message_Credit{Credit: granted}})
	if window > 0 { // A frozen sender must not keep its turn from the others.
		awake.AfterFunc(grantTimeout, func() { p.config.Locked(func() { p.RequestCredit(to, false) }) })
	}
}

// Admit takes a call, which reaches the worker at the next [Pipeline.Flush]. It reports false,
// and sends no answer, if the sender has no credit or the call cannot join the others.
func (p *Pipeline) Admit(sender Sender, request *pb.Message) bool {
	if !p.ledger.Admit(sender) {
		return false
	}
	method, unknown := p.findMethod(request.GetCall())
	if unknown != nil {
		p.ledger.Release(sender)
		sender.Send(pb.Respond(request.Id, unknown))
		return true
	}
	c := &call{request: request, sender: sender, method: method}
	if timeout := request.GetCall().Timeout; timeout != nil {
		c.deadline = awake.Now().Add(timeout.AsDuration())
	}
	p.queue.recall()
	if request.GetCall().IsSeries() {
		if c.series = newSeries(p, c); c.series == nil {
			p.ledger.Release(sender)
			sender.Send(pb.Succeed(request.Id))
			return true
		}
	}
	if !p.strategy.add(c) {
		p.ledger.Release(sender)
		return false
	}
	return true
}

// Flush gives the worker the admitted calls that it should have by now.
func (p *Pipeline) Flush() { p.strategy.feed() }

// write sends the worker as many of the scheduled calls as its socket has room for.
func (p *Pipeline) write() {
	p.queue.written += p.worker.Send(len(p.queue.unwritten()), p.frameAt)
}

func (p *Pipeline) unwrittenFrame(i int) workerproto.Frame {
	calls := p.queue.unwritten()
	frame := calls[i].frame(p.config.Function)
	if b := calls[i].batch; b != nil && i+1 < len(calls) && calls[i+1].batch == b {
		frame.Flags |= workerproto.BatchContinues
	}
	return frame
}

// answer removes a call and sends its response. The slot is released first, so that a
// sender whose turn is over hears so before the response prompts it to send another call.
func (p *Pipeline) answer(c *call, response *pb.Message) {
	p.queue.remove(c)
	p.strategy.removed(c)
	p.ledger.Release(c.sender)
	if c.sender.Lost() {
		p.forgetIfDone(c.sender)
	}
	response.Id = c.request.Id
	c.sender.Send(response)
}

func (p *Pipeline) fail(c *call, err *pb.Error) {
	p.answer(c, pb.Respond(0, cmp.Or(c.forcedError, err)))
}

// failBegun answers a call whose worker has died or will be killed. The calls of a series that had succeeded keep their results.
func (p *Pipeline) failBegun(c *call, err *pb.Error) {
	if c.series != nil && !c.series.end() {
		p.answer(c, pb.Succeed(0))
		return
	}
	p.meter.lostCall = true
	p.fail(c, err)
}

// TakeBack returns the calls that the worker has not begun to their senders.
func (p *Pipeline) TakeBack() { p.takeBack(p.strategy.canWithdraw()) }

func (p *Pipeline) takeBack(fromSocket bool) {
	begun := p.queue.scheduled
	var withdrawn []uint64
	if fromSocket && len(p.queue.calls) > 0 {
		var results []workerproto.Frame
		withdrawn, results = p.worker.TakeBack()
		p.handle(results)
		begun = p.queue.written
	}
	for i, c := range slices.Clone(p.queue.calls) {
		if i >= begun || slices.Contains(withdrawn, c.id) {
			p.fail(c, ErrNotStarted)
		}
	}
}

// stop ends a call with an error. If the worker has the call, the worker is told to
// give it up, and the call keeps its slot until the worker replies.
func (p *Pipeline) stop(c *call, err *pb.Error) {
	if i, _ := p.queue.index(c.id); i >= p.queue.scheduled {
		p.fail(c, err)
	} else if c.forcedError == nil {
		c.forcedError = err
		p.worker.Post(workerproto.Frame{Kind: workerproto.Cancel, ID: c.id})
		// Other calls may have made the requests of a series or a batch. The worker of a series cancels the right ones.
		if c.series == nil && (c.batch == nil || c.batch.unanswered == 1) {
			p.broker.Cancel(c.id)
		}
		p.queue.recall()
	}
}

// timeOut answers a call that will not stop at its timeout, and gives up on the worker.
func (p *Pipeline) timeOut(c *call) {
	p.meter.lostCall = true
	p.Close()
	p.TakeBack()
	if p.queue.find(c.id) != nil { // It was taken back if the worker is frozen and never began it.
		p.failBegun(c, errTimedOut(p.config.Function))
	}
	p.config.OnHung()
}

func errTimedOut(f *pb.Function) *pb.Error {
	return pb.Errorf(pb.ErrTimedOut, "%s ran past its timeout of %s and was stopped; deploy it with a longer --timeout to allow more",
		f.Name, f.Options.Timeout.AsDuration())
}

// Cancel stops one of a sender's calls. If the reason is that the sender is stopping,
// a call that has not begun goes back as not started, and one that has fails as interrupted.
func (p *Pipeline) Cancel(sender Sender, cancel *pb.Cancel) {
	switch c := p.queue.findRequest(sender, cancel.Call); {
	case c == nil:
	case cancel.Recall:
		p.queue.recall()
	case !cancel.Interrupt:
		p.stop(c, errCancelled)
	default:
		if p.TakeBack(); p.queue.find(c.id) != nil {
			p.stop(c, errInterrupted)
		}
	}
}

// SenderLost frees the credit of a sender that has gone, and cancels its calls.
// Nobody could receive their results, or cancel them later.
func (p *Pipeline) SenderLost(sender Sender) {
	if p.queue.hasCallOf(sender) {
		p.TakeBack()
	}
	for _, c := range p.queue.calls {
		if c.sender == sender {
			p.stop(c, errCancelled)
		}
	}
	p.forgetIfDone(sender)
}

func (p *Pipeline) forgetIfDone(sender Sender) {
	if !p.queue.hasCallOf(sender) {
		p.ledger.Forget(sender)
	}
}

// WorkerExited closes the pipeline and answers every call. Those that had begun fail
// as crashed, for a reason that completes "its worker …". The rest go back as not started.
func (p *Pipeline) WorkerExited(reason string) {
	p.Close()
	p.takeBack(true)
	for shared := len(p.queue.calls) > 1; len(p.queue.calls) > 0; {
		failure := pb.Errorf(pb.ErrCrashed, "its worker %s", reason)
		failure.Shared, failure.Interrupted = shared && !p.interrupted, p.interrupted
		p.failBegun(p.queue.calls[0], failure)
	}
	p.strategy.stopTimers()
}

// MarkInterrupted records that a planned stop of the node has reached the worker. The failures
// that the stop causes are then marked as interrupted, so they spend none of a job's retries.
func (p *Pipeline) MarkInterrupted() { p.interrupted = true }

// MarkDisrupted records that a call's request failed because of a planned stop or a freeze. If the
// call then raises, its failure is marked as interrupted. An id of 0 means every running call.
func (p *Pipeline) MarkDisrupted(id uint64) {
	for _, c := range p.strategy.running() {
		c.disrupted = c.disrupted || id == c.id || id == 0
	}
}
