package elastic

import (
	"math"
	"slices"
)

// Headroom keeps a pool's most constrained resource near a setpoint.
type Headroom struct {
	// Setpoint is the share of it to have in use. Zero keeps no headroom.
	Setpoint float64
	// Margin is the share by which the pool must be off before anything is done.
	Margin   float64
	Excluded []string
}

// amounts has a number for each of resourceNames.
type amounts [len(resourceNames)]float64

var resourceNames = [...]string{"threads", "cpus", "memory", "disk", "gpus"}

func (a *amounts) add(b amounts) {
	for i := range a {
		a[i] += b[i]
	}
}

// usage is a pool as its headroom sees it. Capacity is in weights.
type usage struct {
	// current includes the nodes that are booting, and joined does not.
	current, joined float64
	// total is what the joined nodes have, and perWeight what a new one is expected to.
	request, total, perWeight amounts
}

// target is the capacity that puts the pool at its setpoint.
func (h Headroom) target(u usage) float64 {
	supply := u.total
	if u.current == 0 {
		supply = u.perWeight
	}
	share, asked, counted := 0.0, false, false
	for i, name := range resourceNames {
		if slices.Contains(h.Excluded, name) {
			continue
		}
		if asked, counted = asked || u.request[i] > 0, true; supply[i] > 0 {
			share = max(share, u.request[i]/supply[i])
		}
	}
	switch {
	case counted && !asked:
		return 0
	case counted && u.current == 0 && supply == amounts{}:
		return 1 // To find out what a node has.
	case share == 0: // Nothing has joined yet, or the pool has none of what is asked for.
		return u.current
	case u.current == 0:
		return share / h.Setpoint
	}
	target := u.joined * share / h.Setpoint
	if exceeds(h.Margin, math.Abs(target-u.current)/u.current) {
		return u.current
	}
	return target
}
