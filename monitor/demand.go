package monitor

import pb "github.com/hotpin/hotpin/messages"

// totalDemand sums the schedulers' latest reports, by function. Durable calls that are due count as queued.
func (c *core) totalDemand() map[string]*pb.Demand {
	totals := map[string]*pb.Demand{}
	for _, m := range c.members {
		for _, d := range m.demand {
			total := totals[d.Function]
			if total == nil {
				total = &pb.Demand{}
				totals[d.Function] = total
			}
			total.Queued += d.Queued
			total.Running += d.Running
			total.Stored = max(total.Stored, d.Stored)
			if d.Waiting {
				total.Waiting, total.Offered = true, max(total.Offered, d.Offered)
			}
		}
	}
	for _, total := range totals {
		total.Queued += total.Stored
	}
	return totals
}
