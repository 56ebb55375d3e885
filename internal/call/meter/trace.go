package meter

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// maxTraced is how many of the latest calls a Trace remembers.
const maxTraced = 100_000

// Trace is a ring of the latest calls that have run, which the simulator can replay.
type Trace struct {
	calls []tracedCall
	next  int
}

type tracedCall struct {
	function                 string
	arrivalMicros, runMicros int64
}

// Add records a call. Its arrival is in microseconds since the Unix epoch.
func (t *Trace) Add(function string, arrivalMicros, runMicros int64) {
	if t.next == len(t.calls) {
		t.calls = append(t.calls, tracedCall{})
	}
	t.calls[t.next], t.next = tracedCall{function, arrivalMicros, runMicros}, (t.next+1)%maxTraced
}

// AddMany records the calls of a run, which arrived together, and of which only the mean run time is known.
func (t *Trace) AddMany(function string, calls int, arrivalMicros, runMicros int64) {
	for range calls {
		t.Add(function, arrivalMicros, runMicros)
	}
}

// Merge records the calls of a client's trace.
func (t *Trace) Merge(other *pb.Trace) {
	for _, calls := range other.GetFunctions() {
		for i := range min(len(calls.ArrivalMicros), len(calls.RunMicros)) {
			t.Add(calls.Function, calls.ArrivalMicros[i], calls.RunMicros[i])
		}
	}
}

// Clone returns a copy. That is much quicker than Proto, which can then be called without a lock.
func (t *Trace) Clone() *Trace { return &Trace{slices.Clone(t.calls), t.next} }

// Reset forgets every call.
func (t *Trace) Reset() { t.calls, t.next = t.calls[:0], 0 }

// Proto returns the calls, grouped by function.
func (t *Trace) Proto() *pb.Trace {
	trace, byName := &pb.Trace{}, map[string]*pb.FunctionTrace{}
	for _, c := range t.calls {
		f := byName[c.function]
		if f == nil {
			f = &pb.FunctionTrace{Function: c.function}
			byName[c.function], trace.Functions = f, append(trace.Functions, f)
		}
		f.ArrivalMicros, f.RunMicros = append(f.ArrivalMicros, c.arrivalMicros), append(f.RunMicros, c.runMicros)
	}
	return trace
}
