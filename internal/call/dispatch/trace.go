package dispatch

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// tracedCalls is how many of the latest a sender remembers.
const tracedCalls = 100_000

// recentCalls is a ring of the calls that have run.
type recentCalls struct {
	calls []tracedCall
	next  int
}

type tracedCall struct {
	function                 string
	arrivalMicros, runMicros int64
}

func (r *recentCalls) add(c tracedCall) {
	if r.next == len(r.calls) {
		r.calls = append(r.calls, tracedCall{})
	}
	r.calls[r.next], r.next = c, (r.next+1)%tracedCalls
}

// Trace returns the calls that have lately ended.
func (d *Dispatcher) Trace() *pb.Trace {
	d.mu.Lock()
	calls := slices.Clone(d.recent.calls)
	d.unlock()
	return traceOf(calls)
}

func traceOf(calls []tracedCall) *pb.Trace {
	trace, byName := &pb.Trace{}, map[string]*pb.FunctionTrace{}
	for _, c := range calls {
		f := byName[c.function]
		if f == nil {
			f = &pb.FunctionTrace{Function: c.function}
			byName[c.function], trace.Functions = f, append(trace.Functions, f)
		}
		f.ArrivalMicros, f.RunMicros = append(f.ArrivalMicros, c.arrivalMicros), append(f.RunMicros, c.runMicros)
	}
	return trace
}
