package dispatch

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

// staleLoad is the age from which a client's report is ignored, so that a frozen one does not hold replicas.
const staleLoad = 2 * time.Second

// clientLoad is the calls that a client on the direct path holds.
type clientLoad struct {
	demand   []*pb.Demand
	reported awake.Time
}

// Absorb counts a client's direct calls in this dispatcher's demand, figures and trace.
func (d *Dispatcher) Absorb(client Peer, report *pb.DirectReport) {
	d.mu.Lock()
	defer d.unlock()
	now := time.Now()
	if slices.ContainsFunc(slices.Concat(d.clients[client].demand, report.Demand), (*pb.Demand).GetWaiting) {
		d.monitor.ReportSoon()
	}
	d.clients[client] = clientLoad{report.Demand, awake.Now()}
	for _, demand := range report.Demand {
		if f := d.functions[demand.Function]; f != nil {
			f.arrivedElsewhere(demand, now)
		}
	}
	for _, t := range report.Tallies {
		if f := d.functions[t.Function]; f != nil {
			callstats.Add(f.tally(), t)
		}
	}
	for _, calls := range report.Trace.GetFunctions() {
		for i := range min(len(calls.ArrivalMicros), len(calls.RunMicros)) {
			d.recent.add(tracedCall{calls.Function, calls.ArrivalMicros[i], calls.RunMicros[i]})
		}
	}
}

func (f *function) arrivedElsewhere(demand *pb.Demand, now time.Time) {
	f.arrivals += demand.Arrivals
	f.plainAt = now
	for _, age := range demand.ArrivalAgeMicros {
		f.arrived = append(f.arrived, now.Add(-time.Duration(age)*time.Microsecond))
	}
	if slices.SortFunc(f.arrived, time.Time.Compare); len(f.arrived) > arrivalsTimed {
		f.arrived = slices.Delete(f.arrived, arrivalsTimed-1, len(f.arrived)-1)
	}
}

// clientDemand sums the calls that clients hold, by function.
func (d *Dispatcher) clientDemand() map[string]*pb.Demand {
	var all []*pb.Demand
	for _, load := range d.clients {
		if awake.Since(load.reported) < staleLoad {
			all = append(all, load.demand...)
		}
	}
	return pb.SumDemand(all)
}
