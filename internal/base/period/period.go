// Package period reads and writes durations with days and weeks, which package time lacks.
package period

import (
	"fmt"
	"time"

	"github.com/prometheus/common/model"
)

const day = 24 * time.Hour

// Parse reads what [time.ParseDuration] does, and also days and weeks, as in 7d, 1d12h or 2w.
func Parse(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	d, err := model.ParseDuration(text)
	return time.Duration(d), err
}

// Brief writes a duration as one number of seconds, minutes, hours or days. A negative one is 0s.
func Brief(d time.Duration) string {
	unit, letter := time.Second, "s"
	switch {
	case d >= 2*day:
		unit, letter = day, "d"
	case d >= 2*time.Hour:
		unit, letter = time.Hour, "h"
	case d >= 2*time.Minute:
		unit, letter = time.Minute, "m"
	}
	return fmt.Sprintf("%d%s", max(d, 0).Round(unit)/unit, letter)
}

// Flag is the value of a flag that takes what [Parse] reads.
type Flag time.Duration

// Type names the value in help.
func (f *Flag) Type() string { return "duration" }

func (f *Flag) String() string {
	if *f == 0 {
		return "0" // Help does not show this as a default.
	}
	return time.Duration(*f).String()
}

// Set reads the flag's text.
func (f *Flag) Set(text string) error {
	d, err := Parse(text)
	*f = Flag(d)
	return err
}
