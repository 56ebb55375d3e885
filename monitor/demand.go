package monitor

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// totalDemand sums the schedulers' latest reports, by function. Jobs that are due count as queued.
func (c *core) totalDemand() map[string]*pb.Demand {
	var all []*pb.Demand
	for _, m := range c.members {
		all = append(all, m.demand...)
	}
	totals := pb.SumDemand(all)
	for _, total := range totals {
		total.Queued += total.Stored
	}
	return totals
}

// oldestJob is how long the oldest job in storage has been due.
func oldestJob(demand *pb.Demand) time.Duration {
	return time.Duration(demand.GetStoredAgeMicros()) * time.Microsecond
}
