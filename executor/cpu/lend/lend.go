// Package lend decides which dedicated CPUs are likely to stay idle for long enough to be worth lending.
package lend

import (
	"time"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	pb "github.com/hotpin/hotpin/messages"
)

// acceptedRisk is the highest acceptable chance that the owner's call ends during a loan.
const acceptedRisk = 0.05

// Owner is a replica that has dedicated CPUs.
type Owner struct {
	CPUs     int
	Forecast *pb.Forecast
	// InCall is true if the replica is in the middle of a call, which has run for CallAge.
	InCall  bool
	CallAge time.Duration
}

// CanLend reports whether the owner can spare its CPUs for a window of time. With no forecast, it cannot.
func (o Owner) CanLend(window time.Duration) bool {
	if o.Forecast.Cpus == nil || *o.Forecast.Cpus/float64(o.CPUs) > allocate.IdleLoad {
		return false
	}
	return !o.InCall || remaining(o.Forecast.Durations, o.CallAge.Seconds()) >= window.Seconds()
}

// remaining returns how much longer a call of this age will run, unless it is among the acceptedRisk that end soonest.
func remaining(durations []*pb.Quantile, age float64) float64 {
	share, seconds := (*pb.Quantile).GetShare, (*pb.Quantile).GetSeconds
	ended := interpolate(durations, age, seconds, share)
	return interpolate(durations, ended+acceptedRisk*(1-ended), share, seconds) - age
}

// interpolate follows straight lines from the origin through the quantiles. Past the last quantile, it returns that one's value.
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
