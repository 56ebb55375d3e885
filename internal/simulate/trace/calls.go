package trace

import (
	"fmt"
	"time"
)

// readCalls reads a table that has a row for each call.
func readCalls(t *table) ([]Function, error) {
	var arrivals timeRange
	calls := map[string][]Call{}
	err := t.each(func(r row) error {
		name, arrival, duration, err := t.format.parse(r)
		if err != nil {
			return err
		}
		if err := arrivals.extend(arrival, r.line); err != nil {
			return r.fault(arrival.column, err)
		}
		calls[name] = append(calls[name], Call{Arrival: arrival.at, Duration: duration})
		return nil
	})
	if err != nil {
		return nil, err
	}
	if t.seconds.couldBeSerialDates() {
		return nil, fmt.Errorf("%s, line %d: the times start at %s and look like a spreadsheet's serial dates, which count days; "+
			"format them as dates, like 2024-03-01 14:30:05.25, or if they are seconds, subtract the first from each",
			t.path, t.seconds.firstLine, formatSeconds(t.seconds.first))
	}
	var functions []Function
	for name, calls := range calls {
		if arrivals.clock != traceClock {
			for i := range calls {
				calls[i].Arrival -= arrivals.first
			}
		}
		functions = append(functions, Function{Name: name, Calls: calls})
	}
	return functions, nil
}

// A timeRange covers the arrivals seen so far. Its zero value covers none.
type timeRange struct {
	clock               clock
	first, last         time.Duration
	firstLine, lastLine int
}

func (p *timeRange) extend(i instant, line int) error {
	if p.clock == "" {
		*p = timeRange{clock: i.clock, first: i.at, last: i.at, firstLine: line, lastLine: line}
	}
	switch {
	case i.clock != p.clock:
		return fmt.Errorf("is %s, but line %d has %s; write all times in one way", i.clock, p.firstLine, p.clock)
	case i.at-p.first > maxSpan:
		return fmt.Errorf("is over a year after line %d; correct one of them or split the trace", p.firstLine)
	case p.last-i.at > maxSpan:
		return fmt.Errorf("is over a year before line %d; correct one of them or split the trace", p.lastLine)
	case i.at < p.first:
		p.first, p.firstLine = i.at, line
	case i.at > p.last:
		p.last, p.lastLine = i.at, line
	}
	return nil
}

// The serial numbers that spreadsheets give to the first days of 1990 and 2100.
const (
	minSerialDate = 32_874
	maxSerialDate = 73_051
)

// couldBeSerialDates reports whether the range's seconds, taken as days, would be a believable trace too.
func (p *timeRange) couldBeSerialDates() bool {
	first, last := p.first.Seconds(), p.last.Seconds()
	return first >= minSerialDate && last <= maxSerialDate && last-first <= maxSpan.Hours()/24
}
