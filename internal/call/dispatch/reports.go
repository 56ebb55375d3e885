package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	"github.com/hotpin/hotpin/internal/cluster/canary"
	pb "github.com/hotpin/hotpin/messages"
)

// Demand returns the load on each function that has any, and starts counting arrivals afresh.
func (d *Dispatcher) Demand() []*pb.Demand {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.functions.takeDemand(d.clients.Demand())
}

// TakeCallStats returns how calls have ended since it was last called.
func (d *Dispatcher) TakeCallStats() []*pb.CallStats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.functions.takeCallStats()
}

// Trace returns the calls that have lately run.
func (d *Dispatcher) Trace() *pb.Trace {
	d.mu.Lock()
	trace := d.trace.Clone()
	d.mu.Unlock()
	return trace.Proto()
}

// Report returns what a client's dispatcher has yet to tell its scheduler.
func (d *Dispatcher) Report() *pb.DirectReport {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.trace.Reset()
	return &pb.DirectReport{Demand: d.functions.takeDemand(nil), CallStats: d.functions.takeCallStats(), Trace: d.trace.Proto()}
}

// AddReport counts a client's direct calls in this dispatcher's demand, statistics and trace.
func (d *Dispatcher) AddReport(client Peer, report *pb.DirectReport) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if waiting := d.clients.Update(client, report.Demand); waiting {
		d.monitor.ReportSoon()
	}
	now := time.Now()
	for _, demand := range report.Demand {
		if f := d.functions[demand.Function]; f != nil {
			f.lastPlainCall = now
			f.meter.ArrivedAtClient(demand, now)
			if next := f.canary(); next != nil && demand.Canary != nil {
				next.lastPlainCall = now
				next.meter.ArrivedAtClient(demand.Canary, now)
			}
		}
	}
	for _, stats := range report.CallStats {
		if f := d.functions[stats.Function]; f != nil {
			if next := f.canary(); next != nil && next.spec.DeployId == stats.DeployId {
				f = next
			}
			f.meter.EndedAtClient(stats)
			calls, errors := callstats.Ended(stats)
			d.router.judge(f, canary.Tally{Calls: calls, Errors: errors})
		}
	}
	d.trace.Merge(report.Trace)
}

// Stats are one function's figures at a dispatcher and its clients.
type Stats struct {
	Function        string
	Queued, Running int
	Stored          Backlog
	// Ended counts all the calls that have ended so far.
	Ended *pb.CallStats
}

// Stats returns the figures of every function.
func (d *Dispatcher) Stats() []Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	all, atClients := make([]Stats, 0, len(d.functions)), d.clients.Demand()
	for name, f := range d.functions {
		queued, running := atClients[name].Calls()
		stats := Stats{Function: name, Queued: int(queued), Running: int(running), Stored: Backlog{Age: f.backlog.now().Age}, Ended: &pb.CallStats{}}
		for version := range f.versions {
			stats.Queued += version.queue.weight
			stats.Running += version.busy()
			stats.Stored.Jobs += version.backlog.jobs
			version.meter.AddTotal(stats.Ended)
		}
		all = append(all, stats)
	}
	return all
}

func (all functions) takeDemand(atClients map[string]*pb.Demand) (demands []*pb.Demand) {
	now := time.Now()
	for name, f := range all {
		next := f.canary()
		if !f.hasLoad() && atClients[name] == nil && (next == nil || !next.hasLoad()) {
			continue
		}
		demand := f.takeDemand(now)
		if next != nil {
			demand.Canary = next.takeDemand(now)
		}
		demand.Add(atClients[name])
		demands = append(demands, demand)
	}
	return demands
}

func (f *function) hasLoad() bool {
	return f.meter.HasArrivals() || f.busy() > 0 || f.backlog.jobs > 0 || f.queue.len() > 0
}

func (f *function) takeDemand(now time.Time) *pb.Demand {
	demand := &pb.Demand{
		Function:        f.spec.Name,
		Queued:          uint32(f.queue.weight),
		Running:         uint32(f.busy()),
		Waiting:         f.needsReplicas() || f.backlog.jobs > 0,
		KnownReplicas:   f.replicas.Offered(),
		Jobs:            f.backlog.jobs,
		OldestJobMicros: f.backlog.now().Age.Microseconds(),
	}
	demand.Arrivals, demand.ArrivalAgeMicros = f.meter.TakeArrivals(now)
	return demand
}

func (all functions) takeCallStats() (taken []*pb.CallStats) {
	for name, f := range all {
		for version := range f.versions {
			if stats := version.meter.TakeStats(); stats != nil {
				stats.Function, stats.DeployId = name, version.spec.DeployId
				taken = append(taken, stats)
			}
		}
	}
	return taken
}
