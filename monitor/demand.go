package monitor

import pb "github.com/hotpin/hotpin/messages"

// totalDemand sums the schedulers' latest reports, by function. Durable calls that are due count as queued.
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
