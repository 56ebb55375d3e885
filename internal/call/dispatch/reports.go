package dispatch

import (
	"time"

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
		}
	}
	for _, stats := range report.CallStats {
		if f := d.functions[stats.Function]; f != nil {
			f.meter.EndedAtClient(stats)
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
		all = append(all, Stats{
			Function: name,
			Queued:   f.queue.weight + int(atClients[name].GetQueued()),
			Running:  f.busy() + int(atClients[name].GetRunning()),
			Stored:   f.backlog.now(),
			Ended:    f.meter.Total(),
		})
	}
	return all
}

func (all functions) takeDemand(atClients map[string]*pb.Demand) (demands []*pb.Demand) {
	now := time.Now()
	for name, f := range all {
		if !f.meter.HasArrivals() && f.busy() == 0 && f.backlog.jobs == 0 && f.queue.len() == 0 && atClients[name] == nil {
			continue
		}
		demand := &pb.Demand{
			Function:        name,
			Queued:          uint32(f.queue.weight),
			Running:         uint32(f.busy()),
			Waiting:         f.needsReplicas() || f.backlog.jobs > 0,
			KnownReplicas:   f.replicas.Offered(),
			Jobs:            f.backlog.jobs,
			OldestJobMicros: f.backlog.now().Age.Microseconds(),
		}
		demand.Arrivals, demand.ArrivalAgeMicros = f.meter.TakeArrivals(now)
		demand.Add(atClients[name])
		demands = append(demands, demand)
	}
	return demands
}

func (all functions) takeCallStats() (taken []*pb.CallStats) {
	for name, f := range all {
		if stats := f.meter.TakeStats(); stats != nil {
			stats.Function = name
			taken = append(taken, stats)
		}
	}
	return taken
}
