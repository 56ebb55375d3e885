package trace

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/araddon/dateparse"

	"github.com/hotpin/hotpin/internal/base/csvfile"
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

var (
	errNotTime   = errors.New("is neither seconds nor a date and time; write it like 1.5 or 2024-03-01 14:30:05.25")
	errDateOrder = errors.New("could be day first or month first, and the file does not settle which; write dates like 2024-03-01 14:30:05")
	errZoneName  = errors.New("has a time zone whose name can mean several things; write an offset, as in 2024-03-01 14:30:05-06:00")
)

// A dateStyle records which orders of day and month a file has been seen to use beyond doubt.
type dateStyle struct{ dayFirst, monthFirst bool }

func (d *dateStyle) observe(s string) {
	if a, b, _, ok := cutYearLast(s); ok {
		d.dayFirst = d.dayFirst || isDayOnly(a)
		d.monthFirst = d.monthFirst || isDayOnly(b)
	}
}

func isDayOnly(digits string) bool { return len(digits) == 2 && digits > "12" }

// cutYearLast splits a date that starts like 01/02/2024.
func cutYearLast(s string) (a, b, rest string, ok bool) {
	i := strings.IndexAny(s, "/.-")
	if i < 1 || i > 2 {
		return "", "", "", false
	}
	b, rest, ok = strings.Cut(s[i+1:], s[i:i+1])
	return s[:i], b, rest, ok && csvfile.IsDigits(s[:i]) && csvfile.IsDigits(b) && len(b) <= 2
}

// timestamp splits a date from its time of day, AM or PM, and zone. The dateparse package is given
// only the date, because with a time it drops some offsets and misreads some days.
var timestamp = regexp.MustCompile(`^(.+?)(?:T|,? )(\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?([AP]M)? ?(Z|[A-Z]{3,5}|[-+][\d:]{2,5})?$`)

func (d *dateStyle) parse(s string) (instant, error) {
	parts := timestamp.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(s), " ")))
	if parts == nil {
		return instant{}, errNotTime
	}
	date, minutes, seconds, half, zone := parts[1], parts[2], cmp.Or(parts[3], ":00"), parts[4], parts[5]
	day, err := d.parseDay(date)
	if err != nil {
		return instant{}, err
	}
	offset, err := offsetOf(zone)
	if err != nil {
		return instant{}, err
	}
	layout := time.DateOnly + " 15:04:05-0700"
	if half != "" {
		layout = time.DateOnly + " 3:04:05PM-0700"
	}
	t, err := time.Parse(layout, day.Format(time.DateOnly)+" "+minutes+seconds+half+offset)
	switch {
	case err != nil:
		return instant{}, errNotTime
	case zone == "":
		return fromDate(t, localClock)
	}
	return fromDate(t, zonedClock)
}

// parseDay reads a date that has no time of day.
func (d *dateStyle) parseDay(date string) (time.Time, error) {
	settled := true
	if month, day, rest, ok := cutYearLast(date); ok {
		// With one date the order would not matter, but with two it decides the gap between them.
		settled = d.dayFirst != d.monthFirst || month == day
		if d.dayFirst && !isDayOnly(day) {
			month, day = day, month
		}
		date = month + "/" + day + "/" + rest
	}
	day, err := dateparse.ParseIn(date, time.UTC)
	switch {
	case err != nil:
		return day, errNotTime
	case !settled:
		return day, errDateOrder
	}
	return day, nil
}

// offsetOf returns a zone like +0100. Only UTC and GMT are known by name, as others, such as CST, mean several things.
func offsetOf(zone string) (string, error) {
	switch {
	case zone == "" || zone == "Z" || zone == "UTC" || zone == "GMT":
		return "+0000", nil
	case zone[0] != '+' && zone[0] != '-':
		return "", errZoneName
	case len(zone) == len("+01"):
		return zone + "00", nil
	}
	return strings.Replace(zone, ":", "", 1), nil
}
