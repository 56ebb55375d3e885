package pipeline

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// Work is what a replica has done between two reports. Each call's time is divided by the number of such calls that the replica can run at once.
type Work struct {
	Completions uint64
	// RunTime is the whole run time of the completed calls.
	RunTime time.Duration
	// Busy is the time spent in calls since the last report, including calls that are still running.
	Busy time.Duration
}

// meter adds up a replica's work.
type meter struct {
	options     *pb.Options
	unreported  Work
	completions uint64 // Since the replica started.
	// lostCall is true once the worker has hung or exited in a call.
	lostCall bool
}

// completed counts a call, or some calls of a series, that ran for so long in all.
func (m *meter) completed(c *call, calls int, run time.Duration) {
	m.completions += uint64(calls)
	m.unreported.Completions += uint64(calls)
	m.unreported.RunTime += m.share(c, run)
	m.count(c, run)
}

// share returns how much of the replica's time a call takes up by running for so long.
func (m *meter) share(c *call, run time.Duration) time.Duration {
	size, _ := m.options.Batching(c.method)
	return run / time.Duration(size*m.options.ConcurrencyOrDefault())
}

// count adds the part of a call's run time that has not been counted yet.
func (m *meter) count(c *call, age time.Duration) {
	m.unreported.Busy += m.share(c, max(0, age-c.counted))
	c.counted = age
}

// Len returns the number of admitted calls that have not been answered.
func (p *Pipeline) Len() int { return len(p.queue.calls) }

// Total returns the number of calls that have been completed, plus the number in the queue.
func (p *Pipeline) Total() uint64 { return p.meter.completions + uint64(len(p.queue.calls)) }

// CallAge returns how long the oldest call has run, if there is one.
func (p *Pipeline) CallAge() (age time.Duration, inCall bool) {
	if len(p.queue.calls) == 0 || p.queue.isLent() {
		return 0, false
	}
	return p.queue.age(p.queue.calls[0]), true
}

// IsAwaited reports whether any call that may still be running has a connected sender. It is valid only after a take-back.
func (p *Pipeline) IsAwaited() bool {
	return slices.ContainsFunc(p.strategy.unfinished(), func(c *call) bool { return !c.sender.Lost() })
}

// Report describes the calls in status, and returns the work done since the last Report.
// It also revokes any contested credit that has gone unused in that time.
func (p *Pipeline) Report(status *pb.ReplicaStatus) (work Work) {
	running := p.strategy.running()
	if p.queue.isLent() { // The lease counts its own calls.
		running = nil
	}
	status.HasBegunCall = p.meter.completions > 0 || len(running) > 0 || p.meter.lostCall
	if p.broker != nil {
		status.Awaits, status.Blocked = p.waits(len(running))
	}
	if age, inCall := p.CallAge(); inCall {
		status.CallAge = durationpb.New(age)
	} else if !p.queue.since.IsZero() {
		status.Idle = durationpb.New(awake.Since(p.queue.since))
	}
	for _, c := range running {
		p.meter.count(c, p.queue.age(c)) // Otherwise a long call would look like idleness.
	}
	p.ledger.DropIdle()
	work, p.meter.unreported = p.meter.unreported, Work{}
	return work
}

// waits returns the functions that the calls are waiting for, and whether the waiting calls leave no room for another.
func (p *Pipeline) waits(running int) (functions []string, blocked bool) {
	waiting := map[uint64]bool{}
	unnamed := 0 // Requests that name no call, such as those of a thread that a call has started. Each may be a different call's.
	for id, function := range p.broker.Waits() {
		switch loading := p.queue.since.IsZero(); {
		case loading || p.queue.find(id) != nil:
			functions, waiting[id] = append(functions, function), true
		case id == 0 && unnamed < running:
			functions, unnamed = append(functions, function), unnamed+1
		}
	}
	slices.Sort(functions)
	concurrency := p.config.Function.Options.ConcurrencyOrDefault()
	if p.queue.isExclusive() {
		concurrency = 1
	}
	return slices.Compact(functions), len(waiting)+unnamed >= concurrency
}
