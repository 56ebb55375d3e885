// Package trace reads and writes records of calls, for the simulator.
package trace

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"
)

// Function is one function's calls, in order of arrival.
type Function struct {
	Name  string
	Calls []Call
}

// Call is when a call arrived, from the start of the trace, and how long it ran.
type Call struct{ Arrival, Duration time.Duration }

const (
	// maxCalls keeps a trace under a gigabyte of memory.
	maxCalls = 50_000_000
	// maxSpan bounds arrivals and durations. Anything longer is a slip, most often of the unit.
	maxSpan = 366 * 24 * time.Hour
)

// Read returns the functions that have calls in the trace at path, sorted by name. Calls are sorted
// by arrival and then duration, so the order of rows never matters, and rounded to the microsecond.
//
// The trace is a CSV file, whose header tells its format, or a folder of Azure Functions 2019 files.
// One whose arrivals are dates or Unix times starts at its first call.
func Read(path string) ([]Function, error) {
	functions, err := read(path)
	if err != nil {
		return nil, err
	}
	if len(functions) == 0 {
		return nil, fmt.Errorf("%s: the trace has no calls; add at least one below the header", path)
	}
	slices.SortFunc(functions, func(a, b Function) int { return cmp.Compare(a.Name, b.Name) })
	for _, f := range functions {
		slices.SortFunc(f.Calls, compareCalls)
	}
	return functions, nil
}

func read(path string) ([]Function, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if path, err = invocationsIn(path); err != nil {
			return nil, err
		}
	}
	t, err := openTable(path)
	if err != nil {
		return nil, err
	}
	defer t.file.Close()
	if t.format == durations2019 {
		return nil, fmt.Errorf("%s: this Azure Functions 2019 file has durations but no calls; give its folder or the invocations file", path)
	}
	if err := t.learnStyles(); err != nil {
		return nil, err
	}
	if t.format == counts2019 {
		return readCounts(t)
	}
	return readCalls(t)
}

func compareCalls(a, b Call) int {
	return cmp.Or(cmp.Compare(a.Arrival, b.Arrival), cmp.Compare(a.Duration, b.Duration))
}

func tooManyCalls(path string) error {
	return fmt.Errorf("%s: the trace has more than %d million calls; keep fewer functions or a shorter period", path, maxCalls/1_000_000)
}
