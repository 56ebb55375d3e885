// Package replica runs one pinned function, from the start of its worker to that worker's exit.
//
// A [Replica] joins a lifecycle, which decides when the worker ends, to a pipeline, which carries its calls.
// One goroutine calls [Replica.Run]. The other methods are safe from any goroutine and never block.
package replica

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/broker"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/executor/launch"
	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
)

// Node is what the replicas of one executor share.
type Node struct {
	Name   string
	Drain  *shutdown.Drain
	Broker broker.Node
	// Keep is [pipeline.Config.Keep].
	Keep func(owner pipeline.Sender, values []*pb.Value, interim bool) *pb.Value
	// Host and Lend are those of [pipeline.Config].
	Host uint64
	Lend func(leased workerproto.Frame) pipeline.LeaseSocket
	// Report sends the monitors a report, and takes each replica's lock to do so. ReportSoon asks for one and is safe under any lock.
	Report, ReportSoon func()
	// Coalesce runs a function, and then sends each sender what was sent to it meanwhile, all at once.
	Coalesce func(func())
}

// Allocation is a replica's share of the node's CPUs and memory.
type Allocation interface {
	// NoteCall is told of each admitted call.
	NoteCall()
	// DedicatedCPUs returns the CPUs that only this replica uses.
	DedicatedCPUs() []uint32
	// MemoryIsEnforced reports whether the kernel enforces the memory limit.
	MemoryIsEnforced() bool
	// OutOfMemory reports whether the kernel has killed a process for reaching that limit.
	OutOfMemory() bool
}

// Spec describes one replica.
type Spec struct {
	Pin        *pb.PinFunction
	Allocation Allocation
	// Secrets removes the function's secrets from its exceptions.
	Secrets *strings.Replacer
	// OnRun gets the run time of each completed call.
	OnRun func(time.Duration)
}

// Replica is a pinned function.
type Replica struct {
	node     Node
	spec     Spec
	function *pb.Function

	mu          sync.Mutex // Guards the fields below. Release it with unlock after any change to the calls or the state.
	life        lifecycle
	calls       *pipeline.Pipeline
	timing      launch.Timing
	framework   string
	healthTimer *awake.Timer
	memory      memoryUse
	usage       usage
}

// New returns a replica that is loading, and that does nothing until [Replica.Run].
func New(node Node, spec Spec) *Replica {
	r := &Replica{node: node, spec: spec, function: spec.Pin.Function}
	r.calls = pipeline.New(pipeline.Config{
		Replica:  spec.Pin.Replica,
		Function: r.function,
		Secrets:  spec.Secrets,
		Locked:   r.locked,
		Keep:     node.Keep,
		Host:     node.Host,
		Lend:     node.Lend,
		OnLeased: func() { spec.Allocation.NoteCall() },
		OnRun:    spec.OnRun,
		OnRaised: r.onRaised,
		OnHealth: r.onHealth,
		OnHung:   r.onHung,
	})
	r.life = lifecycle{calls: r.calls, reportSoon: node.ReportSoon, abortLoad: func(error) {}, exitTimeout: exitTimeout}
	r.memory.limit = r.function.Options.GetMemory()
	return r
}

// unlock releases the lock. It first stops the worker if the change just made has finished a drain.
func (r *Replica) unlock() {
	r.life.stopIfDrained()
	r.mu.Unlock()
}

func (r *Replica) locked(change func()) {
	r.mu.Lock()
	defer r.unlock()
	change()
}

// RequestCredit is [pipeline.Pipeline.RequestCredit].
func (r *Replica) RequestCredit(sender pipeline.Sender, backlog bool) bool {
	r.mu.Lock()
	defer r.unlock()
	return r.calls.RequestCredit(sender, backlog)
}

// Admit is [pipeline.Pipeline.Admit]. A Flush must follow.
func (r *Replica) Admit(sender pipeline.Sender, request *pb.Message) bool {
	r.mu.Lock()
	defer r.unlock()
	if !r.calls.Admit(sender, request) {
		return false
	}
	r.spec.Allocation.NoteCall()
	if limit := r.function.Options.GetMaxCalls(); limit > 0 && r.calls.Total() >= uint64(limit) {
		r.life.recycle("has had its max_calls")
	}
	return true
}

// Flush is [pipeline.Pipeline.Flush].
func (r *Replica) Flush() { r.locked(r.calls.Flush) }

// Cancel is [pipeline.Pipeline.Cancel].
func (r *Replica) Cancel(sender pipeline.Sender, cancel *pb.Cancel) {
	r.locked(func() { r.calls.Cancel(sender, cancel) })
}

// AllowChunk is [pipeline.Pipeline.AllowChunk].
func (r *Replica) AllowChunk(sender pipeline.Sender, id uint64) {
	r.locked(func() { r.calls.AllowChunk(sender, id) })
}

// SenderLost is [pipeline.Pipeline.SenderLost].
func (r *Replica) SenderLost(sender pipeline.Sender) { r.locked(func() { r.calls.SenderLost(sender) }) }

// Unpin stops the worker once the calls that it has begun are over.
func (r *Replica) Unpin() { r.locked(func() { r.life.unpin(draining) }) }

// Evacuate is Unpin for a node that is leaving. It does not wait for a call whose sender has gone.
func (r *Replica) Evacuate() { r.locked(func() { r.life.unpin(evacuating) }) }

// Kill ends the worker now, for a fault that completes "its worker …".
func (r *Replica) Kill(fault string) {
	r.locked(func() {
		r.life.abortLoad(errLoad(r.function, fault))
		r.life.kill(fault)
	})
}

// onRaised replaces a worker whose exception shows that all its later calls would fail too.
func (r *Replica) onRaised(frame workerproto.Frame) {
	if r.spec.Pin.Reservation.ThreadKind() != pb.GPU {
		return
	}
	e, _ := frame.Exception() // The traceback includes any exception that caused this one.
	if words := gpu.FatalError(e.GetMessage() + e.GetTraceback()); words != "" {
		r.life.failUnhealthy(fmt.Sprintf("had a fatal CUDA error (%s)", words))
	}
}

func (r *Replica) onHealth(frame workerproto.Frame) {
	if frame.Values != nil {
		exception, _ := frame.Exception() // The check has failed even if its exception is garbled.
		r.life.failUnhealthy("failed its health check: " + r.spec.Secrets.Replace(workerproto.Summary(exception)))
	} else if r.healthTimer != nil && r.life.fault == "" {
		r.healthTimer.Reset(healthTimeout)
	}
}

func (r *Replica) onHung() {
	r.life.failHung(fmt.Sprintf("was killed because a call ran past its timeout of %s", r.function.Options.Timeout.AsDuration()))
}

func (r *Replica) onDisrupted(call uint64) {
	r.mu.Lock()
	defer r.unlock()
	r.calls.MarkDisrupted(call)
	if r.node.Drain.HasBegun() { // The call's next attempt would fail here in the same way.
		r.life.drain(draining)
	}
}
