package trace

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"time"
)

// Write writes functions in hotpin's own format, a row for each call in order of arrival. Times
// are rounded to the microsecond, and [Read] gives them back exactly.
func Write(w io.Writer, functions []Function) error {
	type namedCall struct {
		call     Call
		function string
	}
	var calls []namedCall
	for _, f := range functions {
		for _, c := range f.Calls {
			calls = append(calls, namedCall{c, f.Name})
		}
	}
	slices.SortStableFunc(calls, func(a, b namedCall) int { return compareCalls(a.call, b.call) })

	out := csv.NewWriter(w)
	_ = out.Write([]string{"arrival", "function", "duration"}) // The writer keeps its first error for out.Error.
	for _, c := range calls {
		_ = out.Write([]string{formatSeconds(c.call.Arrival), c.function, formatSeconds(c.call.Duration)})
	}
	out.Flush()
	return out.Error()
}

func formatSeconds(d time.Duration) string {
	return strconv.FormatFloat(d.Round(time.Microsecond).Seconds(), 'f', 6, 64)
}
