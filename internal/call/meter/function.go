// Package meter records what a dispatcher reports about its calls: when they arrived, how they
// ended, how long they ran, and how many are held by the clients that call executors directly.
// Its types have no lock, and their zero values are empty.
package meter

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

// maxArrivalTimes is how many arrivals a report gives the times of, which is enough to show their pattern.
const maxArrivalTimes = 64

// Function counts the arrivals and outcomes of one function's calls.
type Function struct {
	arrivals     uint64        // Since the last TakeArrivals.
	arrivalTimes []time.Time   // Of the first of those arrivals, and of the last one.
	recent       *pb.CallStats // Since the last TakeStats, or nil if nothing has been counted.
	earlier      pb.CallStats
}

// Arrived counts a call that was accepted.
func (f *Function) Arrived(at time.Time) {
	f.arrivals++
	f.arrivalTimes = append(f.arrivalTimes[:min(len(f.arrivalTimes), maxArrivalTimes-1)], at)
}

// ArrivedInRun counts more calls that came with one whose time has been noted.
func (f *Function) ArrivedInRun(calls uint64) { f.arrivals += calls }

// Wanted counts a call that was refused as an arrival, since an arrival is what makes the monitor try a failed function again.
func (f *Function) Wanted() { f.arrivals++ }

// ArrivedAtClient counts the arrivals in a client's report.
func (f *Function) ArrivedAtClient(demand *pb.Demand, now time.Time) {
	f.arrivals += demand.Arrivals
	for _, age := range demand.ArrivalAgeMicros {
		f.arrivalTimes = append(f.arrivalTimes, now.Add(-time.Duration(age)*time.Microsecond))
	}
	if slices.SortFunc(f.arrivalTimes, time.Time.Compare); len(f.arrivalTimes) > maxArrivalTimes {
		f.arrivalTimes = slices.Delete(f.arrivalTimes, maxArrivalTimes-1, len(f.arrivalTimes)-1)
	}
}

// HasArrivals reports whether a call has arrived since the last TakeArrivals.
func (f *Function) HasArrivals() bool { return f.arrivals > 0 }

// TakeArrivals returns how many calls have arrived since it was last called, and how long ago some of them did.
func (f *Function) TakeArrivals(now time.Time) (count uint64, ageMicros []int64) {
	for _, at := range f.arrivalTimes {
		ageMicros = append(ageMicros, now.Sub(at).Microseconds())
	}
	count, f.arrivals, f.arrivalTimes = f.arrivals, 0, nil
	return count, ageMicros
}

func (f *Function) current() *pb.CallStats {
	if f.recent == nil {
		f.recent = &pb.CallStats{}
	}
	return f.recent
}

// Refused counts the outcome of a call that was not accepted.
func (f *Function) Refused(refusal *pb.Error) { callstats.Count(f.current(), refusal) }

// Retried counts a call that runs again.
func (f *Function) Retried() { f.current().Retries++ }

// Ended counts some calls that were accepted, had one outcome, and each took so long. The failure is nil for a success.
func (f *Function) Ended(failure *pb.Error, calls uint64, took time.Duration) {
	callstats.CountMany(f.current(), failure, calls)
	callstats.TimeMany(f.current(), took, calls)
}

// EndedAtClient counts the outcomes in a client's report.
func (f *Function) EndedAtClient(stats *pb.CallStats) { callstats.Add(f.current(), stats) }

// TakeStats returns the outcomes since it was last called, or nil if there are none.
func (f *Function) TakeStats() (stats *pb.CallStats) {
	if stats, f.recent = f.recent, nil; stats != nil {
		callstats.Add(&f.earlier, stats)
	}
	return stats
}

// AddTotal adds all the outcomes so far to total.
func (f *Function) AddTotal(total *pb.CallStats) {
	callstats.Add(total, &f.earlier)
	callstats.Add(total, f.recent)
}

// Absorb takes over the outcomes of a meter that will count no more.
func (f *Function) Absorb(other *Function) {
	callstats.Add(&f.earlier, &other.earlier)
	if other.recent != nil {
		callstats.Add(f.current(), other.recent)
	}
}
