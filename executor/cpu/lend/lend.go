// Package lend decides which dedicated CPUs are likely to stay idle for long enough to be worth lending.
package lend

import (
	"time"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	pb "github.com/hotpin/hotpin/messages"
)

// risk is the chance that is taken of a call ending within a window.
const risk = 0.05

// Owner is a replica that has CPUs of its own.
type Owner struct {
	CPUs     int
	Forecast *pb.Forecast
	// InCall says that it is waiting within a call, which has run for CallAge, and not for one.
	InCall  bool
	CallAge time.Duration
}

// Offers reports whether the owner can spare its CPUs for a time. With no forecast, it cannot.
func (o Owner) Offers(window time.Duration) bool {
	if o.Forecast.Cpus == nil || *o.Forecast.Cpus/float64(o.CPUs) > allocate.Quiet {
		return false
	}
	return !o.InCall || remaining(o.Forecast.Durations, o.CallAge.Seconds()) >= window.Seconds()
}

// remaining is how much longer all but the shortest of the calls that reach an age go on.
func remaining(durations []*pb.Quantile, age float64) float64 {
	share, seconds := (*pb.Quantile).GetShare, (*pb.Quantile).GetSeconds
	ended := interpolate(durations, age, seconds, share)
	return interpolate(durations, ended+risk*(1-ended), share, seconds) - age
}

// interpolate follows straight lines from the origin through the quantiles, and assumes nothing past the last.
func interpolate(quantiles []*pb.Quantile, at float64, x, y func(*pb.Quantile) float64) float64 {
	var before *pb.Quantile
	for _, q := range quantiles {
		if at < x(q) {
			return y(before) + (y(q)-y(before))*(at-x(before))/(x(q)-x(before))
		}
		before = q
	}
	return y(before)
}
