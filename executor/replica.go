package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/pipeline/credit"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// exitWait is how long an unpinned worker may spend in its exit handlers, and shutdownWait one that has a shutdown hook.
	exitWait     = 2 * time.Second
	shutdownWait = 20 * time.Second
	// grantWait is how long a sender has to use new credit. It is enough to send the largest payload.
	grantWait = time.Second
)

// replica is a pinned function. This file has its states, and pipeline.go its calls.
type replica struct {
	node       *executor
	id         uint64
	function   *pb.Function
	thread     *thread
	grant      *pb.Grant
	lastResort bool // It was pinned during a drain, for a call of another replica.
	tenant     *cpu.Allocation
	sample     cpuSample
	secrets    *strings.Replacer
	alive      context.Context // Ends when its worker has exited.
	markExited func()
	retired    context.Context   // Ends at an unpin.
	abandon    func(cause error) // Ends its loading.
	gone       chan struct{}     // Closed when the thread is free.

	mu          sync.Mutex
	markRetired func()
	state       pb.ReplicaState
	worker      *worker.Worker // Nil until the process starts.
	fault       string         // Why the worker ended, or is being killed, with no unpin.
	spent       string         // Why it takes no more calls, though it is well.
	hung        bool           // A call would not stop, so its worker cannot be asked to exit.
	exited      bool
	diedInCall  bool // Its worker had begun a call when it exited.
	nodeLeaving bool
	interrupted bool // Its worker was ended by a planned stop of the node.
	framework   string
	start       startTiming
	exitWait    time.Duration
	exitTimer   *awake.Timer
	healthTimer *awake.Timer
	requests    map[requestKey]*request
	underWay    int // Counts them, even those that a worker has given one id.
	ledger      *credit.Ledger[*transport.Peer]
	usage       usage
	footprint   footprint
	pipeline
}

func newReplica(node *executor, pin *pb.PinFunction, t *thread) *replica {
	id, function := pin.Replica, pin.Function
	r := &replica{
		node:       node,
		id:         id,
		function:   function,
		thread:     t,
		grant:      pin.Grant,
		lastResort: pin.LastResort,
		secrets:    hider(function.Options.GetEnv()),
		gone:       make(chan struct{}),
		state:      pb.ReplicaStarting,
		exitWait:   exitWait,
		requests:   map[requestKey]*request{},
	}
	r.serial = function.Options.Slots() == 1 && function.Options.GetBatchSize() == 0
	r.usage.slots, r.usage.history = time.Duration(function.Options.Slots()), node.forecasts.History(function)
	r.tenant = node.steward.NewAllocation(cpu.Request{
		ID:            strconv.FormatUint(id, 16),
		Function:      function.Name,
		Size:          int(pin.Grant.GetCpus()),
		Near:          node.nodeOf(pin.Grant),
		Opportunistic: function.Options.GetOpportunistic(),
		Memory:        function.Options.GetMemory(),
		Forecast:      r.usage.history.Forecast,
		CallAge:       r.callAge,
	})
	r.meanRun = pipelineWork // One slot, until its calls prove quick.
	r.alive, r.markExited = context.WithCancel(context.Background())
	r.retired, r.markRetired = context.WithCancel(context.Background())
	r.ledger = credit.NewLedger(func(to *transport.Peer, window int) {
		to.Send(&pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: id, Window: uint32(window)}}})
		if window > 0 { // A frozen sender must not keep its turn from the others.
			awake.AfterFunc(grantWait, func() { r.want(to, false) })
		}
	})
	r.ledger.Resize(function.Options.Slots())
	return r
}

func closedCredit(replica uint64) *pb.Message {
	return &pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: replica, Closed: true}}}
}

func (r *replica) attach(w *worker.Worker, start startTiming) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.worker, r.start = w, start
}

// open lets calls in, and reports false if the replica was unpinned while it loaded.
func (r *replica) open(ready workerproto.Frame) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != pb.ReplicaStarting {
		return false
	}
	r.state, r.since, r.framework = pb.ReplicaReady, awake.Now(), ready.Loaded().Framework
	r.usage.start(r.worker, time.Now())
	if ready.Flags&workerproto.ChecksHealth != 0 {
		r.watchHealth()
	}
	if ready.Flags&workerproto.ShutsDown != 0 {
		r.exitWait = shutdownWait
	}
	return true
}

// retire stops the worker once the calls that it has begun are over.
func (r *replica) retire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markRetired()
	r.shut()
	r.stopIfDone()
}

// retireWithNode is retire, except that it does not wait for a call whose sender has gone.
func (r *replica) retireWithNode() {
	r.mu.Lock()
	r.nodeLeaving = true
	r.mu.Unlock()
	r.retire()
}

// shut ends every sender's credit and hands back the calls that have not begun.
func (r *replica) shut() {
	r.closeCredit()
	r.takeBack()
}

func (r *replica) closeCredit() {
	r.state = pb.ReplicaDraining
	for _, sender := range r.ledger.Close() {
		sender.Send(closedCredit(r.id))
	}
}

func (r *replica) stopIfDone() {
	switch {
	case r.state != pb.ReplicaDraining || r.worker == nil:
	case len(r.calls) == 0 && r.hung:
		r.worker.Kill()
	case len(r.calls) == 0 && r.exitTimer == nil:
		r.worker.Stop()
		r.exitTimer = awake.AfterFunc(r.exitWait, r.worker.Kill)
	case len(r.calls) > 0 && r.nodeLeaving && !r.isAwaited():
		r.worker.Kill()
	}
}

// isAwaited reports whether any call that may still be running has a sender.
func (r *replica) isAwaited() bool {
	unended := r.calls
	if r.serial { // The others have ended, or were taken back.
		unended = unended[len(unended)-1:]
	}
	return slices.ContainsFunc(unended, func(c *call) bool { return !c.sender.Lost() })
}

// kill ends the worker for a reason that completes "its worker …".
func (r *replica) kill(fault string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
	if r.shut(); r.worker != nil {
		r.worker.Kill()
	}
}

// spend lets a replica end the calls that it has, and take no more, for a reason that completes "its worker …".
func (r *replica) spend(reason string) {
	r.spent = reason
	r.closeCredit()
	r.node.link.ReportSoon()
}

// ended fails the calls that a worker had begun when it exited, and reports whether it did so with no unpin.
func (r *replica) ended(exit error) (unasked bool) {
	output := r.worker.LastOutput()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault == "" && (r.state == pb.ReplicaReady || len(r.calls) > 0) {
		r.fault = exit.Error()
	}
	r.exited = true
	r.shut()
	r.diedInCall = len(r.calls) > 0
	for shared := len(r.calls) > 1; len(r.calls) > 0; {
		failure := pb.Errorf(pb.ErrCrashed, "its worker %s%s", r.fault, quote(output))
		failure.Shared, failure.Interrupted = shared && !r.interrupted, r.interrupted
		r.fail(r.calls[0], failure)
	}
	for _, timer := range []*awake.Timer{r.exitTimer, r.healthTimer, r.watchdog, r.feedTimer, r.giveUp} {
		timer.Stop()
	}
	return r.fault != "" || r.spent != ""
}

// replace gives up on a worker, for a reason that completes "its worker …". The calls that it has begun may end.
func (r *replica) replace(fault string) {
	r.fault = cmp.Or(r.fault, fault)
	r.shut()
	r.stopIfDone()
	r.node.link.ReportSoon()
}

// timeOut answers a call that is past its timeout. Only killing the worker is sure to end it, which waits for any others.
func (r *replica) timeOut(c *call) {
	r.hung = true
	r.replace(fmt.Sprintf("was killed because a call ran past its timeout of %s", r.function.Options.Timeout.AsDuration()))
	if r.find(c.id) != nil { // Unless a frozen worker never began it.
		r.fail(c, r.errTimedOut())
		r.stopIfDone()
	}
}

func (r *replica) errTimedOut() *pb.Error {
	return pb.Errorf(pb.ErrTimedOut, "%s ran past its timeout of %s and was stopped; deploy it with a longer --timeout to allow more",
		r.function.Name, r.function.Options.Timeout.AsDuration())
}
