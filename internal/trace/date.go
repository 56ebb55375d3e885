package trace

import (
	"errors"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/csvfile"
)

var (
	errNotTime   = errors.New("is neither seconds nor a date and time; write it like 1.5 or 2024-03-01 14:30:05.25")
	errDateOrder = errors.New("could be day first or month first, and the file does not settle which; write dates like 2024-03-01 14:30:05")
)

// A dateStyle records which orders of day and month a file has been seen to use beyond doubt.
type dateStyle struct {
	dayFirst, monthFirst bool
	last                 layout // the one that fitted last, and almost surely fits next
}

// A layout is for [time.Parse], which takes a fraction after the seconds without being told.
type layout struct {
	text  string
	clock clock
}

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

func (d *dateStyle) parse(s string) (instant, error) {
	s = strings.ToUpper(strings.Join(strings.Fields(s), " "))
	settled := true
	if month, day, rest, ok := cutYearLast(s); ok {
		// With one date the order would not matter, but with two it decides the gap between them.
		settled = d.dayFirst != d.monthFirst || month == day
		if d.dayFirst && !isDayOnly(day) {
			month, day = day, month
		}
		s = month + "/" + day + "/" + rest
	}
	t, err := time.Parse(d.last.text, s)
	if err != nil || d.last.text == "" {
		if t, err = d.search(s); err != nil {
			return instant{}, err
		}
	}
	if !settled {
		return instant{}, errDateOrder
	}
	return fromDate(t, d.last.clock)
}

// search tries every layout. UTC and GMT are the only zones known by name, as others, such as CST,
// mean several things.
func (d *dateStyle) search(s string) (time.Time, error) {
	dates := []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "1/2/2006", "1/2/06",
		"2 Jan 2006", "2-Jan-2006", "2-Jan-06", "Jan 2, 2006", "Jan 2 2006",
		"2 January 2006", "January 2, 2006", "Mon, 2 Jan 2006",
	}
	times := []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM", "3:04:05PM", "3:04PM"}
	zones := []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT"}
	for _, date := range dates {
		for _, joint := range []string{" ", "T", ", "} {
			for _, timeOfDay := range times {
				for _, zone := range zones {
					d.last = layout{date + joint + timeOfDay + zone, zonedClock}
					if zone == "" {
						d.last.clock = localClock
					}
					if t, err := time.Parse(d.last.text, s); err == nil {
						return t, nil
					}
				}
			}
		}
	}
	return time.Time{}, errNotTime
}
