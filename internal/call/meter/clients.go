package meter

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// maxReportAge is the age from which a client's report is ignored, so that a frozen client does not hold replicas.
const maxReportAge = 2 * time.Second

// Clients holds the latest demand of each client that calls executors directly.
type Clients[Client comparable] struct{ reports map[Client]report }

type report struct {
	demand []*pb.Demand
	at     awake.Time
}

// Update replaces a client's demand. It reports whether any of the client's calls wait for a replica, or did until now.
func (c *Clients[Client]) Update(client Client, demand []*pb.Demand) (waiting bool) {
	if c.reports == nil {
		c.reports = map[Client]report{}
	}
	waiting = slices.ContainsFunc(slices.Concat(c.reports[client].demand, demand), func(d *pb.Demand) bool { return d.Waiting || d.Canary.GetWaiting() })
	c.reports[client] = report{demand, awake.Now()}
	return waiting
}

// Remove forgets a client.
func (c *Clients[Client]) Remove(client Client) { delete(c.reports, client) }

// Len returns how many clients have reported.
func (c *Clients[Client]) Len() int { return len(c.reports) }

// Demand sums the calls that clients hold, by function.
func (c *Clients[Client]) Demand() map[string]*pb.Demand {
	var all []*pb.Demand
	for _, r := range c.reports {
		if awake.Since(r.at) < maxReportAge {
			all = append(all, r.demand...)
		}
	}
	return pb.SumDemand(all)
}
