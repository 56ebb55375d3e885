package trace

import (
	"errors"
	"time"
)

// A clock is a way of telling the time. Instants on different clocks cannot be compared.
type clock string

const (
	traceClock clock = "seconds from the start"
	unixClock  clock = "a Unix time"
	localClock clock = "a date without a time zone"
	zonedClock clock = "a date with a time zone"
)

// An instant is a time as a file gave it.
type instant struct {
	at     time.Duration // since the trace's start on traceClock, otherwise since 1970
	clock  clock
	column int // where it was read, for messages
}

// The Unix times that are believed: from 1973 to 2100.
const (
	minUnixSeconds = 1e8
	maxUnixSeconds = 4_102_444_800
)

func fromSeconds(s float64) (instant, error) {
	switch {
	case s <= maxSpan.Seconds():
		return instant{at: scale(s, time.Second), clock: traceClock}, nil
	case s >= minUnixSeconds && s <= maxUnixSeconds:
		return instant{at: scale(s, time.Second), clock: unixClock}, nil
	}
	return instant{}, errors.New("is over a year, and is not a Unix time in seconds; correct it or convert it to seconds")
}

func fromDate(t time.Time, c clock) (instant, error) {
	if t.Unix() < 0 || t.Unix() > maxUnixSeconds {
		return instant{}, errors.New("is not between 1970 and 2100; correct it or remove the row")
	}
	return instant{at: time.Duration(t.UnixNano()).Round(time.Microsecond), clock: c}, nil
}
