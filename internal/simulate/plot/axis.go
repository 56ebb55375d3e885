package plot

import (
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// An axis is a linear scale from zero. The library's own horizontal axes hold only categories.
type axis struct {
	title     string
	unit      float64 // how much of a value makes 1 on the scale
	end, step float64 // in units
}

// newAxis returns an axis that reaches largest in about five round steps.
func newAxis(title string, largest, unit float64) axis {
	reach := largest / unit
	if reach <= 0 {
		reach = 1
	}
	step := math.Pow(10, math.Floor(math.Log10(reach/6)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if reach <= 6*step*factor {
			step *= factor
			break
		}
	}
	return axis{title: title, unit: unit, end: math.Ceil(reach/step) * step, step: step}
}

// durationAxis returns an axis for values in seconds, in the unit that suits the largest.
func durationAxis(title string, maxValue time.Duration) axis {
	name, unit := "seconds", time.Second
	switch {
	case maxValue >= 3*time.Hour:
		name, unit = "hours", time.Hour
	case maxValue >= 5*time.Minute:
		name, unit = "minutes", time.Minute
	case maxValue > 0 && maxValue < time.Second:
		name, unit = "ms", time.Millisecond
	}
	return newAxis(title+" ("+name+")", maxValue.Seconds(), unit.Seconds())
}

// offset returns how many pixels along an axis of the given length a value lies.
func (a axis) offset(value float64, length int) int {
	return int(math.Round(value / a.unit / a.end * float64(length)))
}

type tick struct {
	value float64
	label string
}

func (a axis) ticks() []tick {
	const slack = 1e-9 // a multiple of 0.1 is not exact
	var ticks []tick
	shift := math.Pow(10, max(0, math.Ceil(-math.Log10(a.step))))
	for i := range int(a.end/a.step+slack) + 1 {
		at := math.Round(float64(i)*a.step*shift) / shift
		ticks = append(ticks, tick{value: at * a.unit, label: humanize.Commaf(at)})
	}
	return ticks
}
