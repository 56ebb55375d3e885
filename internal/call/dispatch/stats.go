package dispatch

import (
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
)

func (f *function) tally() *pb.Tally {
	if f.ended == nil {
		f.ended = &pb.Tally{Function: f.Name}
	}
	return f.ended
}

// count notes the end of a call that was accepted.
func (c *call) count(failure *pb.Error) {
	if failure == errHandedBack || c.waitsAgain(failure) { // It has yet to end.
		return
	}
	callstats.Count(c.function.tally(), failure)
	callstats.Time(c.function.tally(), time.Since(c.arrived))
}

// Tallies returns how calls have ended since it was last asked.
func (d *Dispatcher) Tallies() []*pb.Tally {
	d.mu.Lock()
	defer d.unlock()
	return d.tallies()
}

func (d *Dispatcher) tallies() (all []*pb.Tally) {
	for _, f := range d.functions {
		if f.ended != nil {
			callstats.Add(&f.earlier, f.ended)
			all, f.ended = append(all, f.ended), nil
		}
	}
	return all
}

// Stats are one function's figures at this sender and its clients.
type Stats struct {
	Function        string
	Queued, Running int
	Stored          Backlog
	// Ended is all the calls that have.
	Ended *pb.Tally
}

// Stats returns the figures of every function.
func (d *Dispatcher) Stats() []Stats {
	d.mu.Lock()
	defer d.unlock()
	all, atClients := make([]Stats, 0, len(d.functions)), d.clientDemand()
	for name, f := range d.functions {
		ended := &pb.Tally{}
		callstats.Add(ended, &f.earlier)
		callstats.Add(ended, f.ended)
		all = append(all, Stats{
			Function: name,
			Queued:   f.queue.len() + int(atClients[name].GetQueued()),
			Running:  f.running + int(atClients[name].GetRunning()),
			Stored:   f.stored.backlog(),
			Ended:    ended,
		})
	}
	return all
}
