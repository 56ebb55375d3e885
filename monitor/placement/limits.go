package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/cluster/resources"
)

// shortage is why there is no room for some needs.
type shortage struct {
	reason string
	// lasting is the reason if none will come by waiting, and otherwise empty.
	lasting string
}

func (p *planner) explain(q *search) Limit {
	s := q.share
	limit := Limit{Claim: s.Claim, Unmet: max(0, s.Want-s.Hopeful-s.size())}
	switch {
	case q.lackedCPU && s.Profile.Known():
		limit.Reason = "it is CPU-bound, and every node's CPUs are saturated"
	case q.lackedCPU:
		limit.Reason, limit.Unsure = "no CPU is spare, and it has yet to show that its calls wait more than they compute", true
	case q.lackedMemory:
		limit.LacksMemory = true
		limit.Reason = fmt.Sprintf("no node has the %s of memory that a replica holds", humanize.IBytes(uint64(s.Memory)))
	default:
		short, known := p.shortages[s.Needs]
		if s.Deploying { // It alone can count on the room of the version that it replaces.
			short = p.shortageOf(s)
		} else if !known { // Once is enough, since by the time that a claim is refused there is no room left to change it.
			short = p.shortageOf(s)
			p.shortages[s.Needs] = short
		}
		if limit.Reason = short.reason; s.size() == 0 && short.lasting != "" {
			limit.Reason, limit.Hopeless = short.lasting, true
		}
	}
	return limit
}

func (p *planner) shortageOf(asker *share) shortage {
	needs := asker.Needs
	kind, flag, count := "cpu thread", "add threads with --threads", func(r resources.Capacity) int { return r.Threads }
	if needs.GPUs > 0 {
		kind, flag, count = "GPU", "add a node that has one", func(r resources.Capacity) int { return len(r.GPUs) }
	}
	total := 0
	for _, n := range p.nodes {
		total += count(n.Capacity)
	}
	var s shortage
	switch {
	case total == 0 && needs.GPUs > 0:
		s.reason = "no executor that is up has a GPU in service; see that nvidia-smi lists one there, or name it with --gpus"
	case total == 0:
		s.reason = "no executor with a cpu thread is up; start one, or the cluster, with --threads"
	case !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.Capacity.Fits(needs) }):
		s.reason = p.tooLarge(needs)
	case needs == resources.Request{} || needs == resources.Request{GPUs: 1, Share: resources.Whole}:
		s.reason = fmt.Sprintf("every %s (%d) is in use; %s", kind, total, flag)
		s.lasting = fmt.Sprintf("min_replicas of other functions hold every %s (%d); lower those, or %s", kind, total, flag)
	default:
		s.reason = fmt.Sprintf("no node has %s free; ask for less, or add a node", needs)
		s.lasting = fmt.Sprintf("min_replicas of other functions leave no node with %s; lower those, ask for less, or add a node", needs)
	}
	if s.lasting = cmp.Or(s.lasting, s.reason); p.mayComeFree(asker) {
		s.lasting = ""
	}
	return s
}

func (p *planner) tooLarge(needs resources.Request) string {
	largest := slices.MaxFunc(p.nodes, func(a, b *node) int {
		x, y := a.Capacity, b.Capacity
		return cmp.Or(min(len(x.GPUs), needs.GPUs)-min(len(y.GPUs), needs.GPUs), min(x.CPUs, needs.CPUs)-min(y.CPUs, needs.CPUs), cmp.Compare(x.Memory, y.Memory))
	})
	advice := "ask for less, or have a larger executor"
	if largest.Capacity.CPUs < needs.CPUs {
		advice += " (a node keeps one CPU for hotpin, and dedicates only those that --dedicate allows)"
	}
	return fmt.Sprintf("no executor has %s; the nearest, %s, has %s; %s", needs, largest.Name, largest.Capacity, advice)
}

// mayComeFree reports whether some node would have room if every function there gave up what it can.
func (p *planner) mayComeFree(asker *share) bool {
	free := map[*Node]*resources.Capacity{}
	for _, n := range p.nodes {
		free[n.Node] = new(n.free[Someday].Clone())
	}
	given := map[*Node]int{}
	for _, s := range p.shares {
		clear(given)
		for _, r := range slices.Concat(s.replicas, s.coming) {
			if given[r.Node]++; s.Deploying || given[r.Node] <= s.spare(asker) {
				if free[r.Node].Give(r.Grant); free[r.Node].Fits(asker.Needs) {
					return true
				}
			}
		}
	}
	return false
}
