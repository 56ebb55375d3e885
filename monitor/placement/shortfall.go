package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/cluster/resources"
)

// shortage says why no node has capacity for a request.
type shortage struct {
	reason string
	// lasting is the reason to give if waiting will not free the capacity. Otherwise it is empty.
	lasting string
}

// explain says why a search found no capacity.
func (p *planner) explain(s *search) Shortfall {
	v, spec := s.version, s.version.spec
	shortfall := Shortfall{Version: spec, Unmet: max(0, spec.Want-spec.Speculative-v.size())}
	switch {
	case s.lackedCPU && spec.Profile.Known():
		shortfall.Reason = "it is CPU-bound, and every node's CPUs are saturated"
	case s.lackedCPU:
		shortfall.Reason, shortfall.Provisional = "no CPU is spare, and it has yet to show that its calls wait more than they compute", true
	case s.lackedMemory:
		shortfall.LacksMemory = true
		shortfall.Reason = fmt.Sprintf("no node has the %s of memory that a replica holds", humanize.IBytes(uint64(spec.Memory)))
	default:
		short, known := p.shortages[spec.Request]
		if spec.Deploying { // Only this version can count on the capacity of the one that it replaces.
			short = p.shortageOf(v)
		} else if !known { // The answer cannot change, since no such capacity is left once one version has been refused it.
			short = p.shortageOf(v)
			p.shortages[spec.Request] = short
		}
		if shortfall.Reason = short.reason; v.size() == 0 && short.lasting != "" {
			shortfall.Reason, shortfall.Unschedulable = short.lasting, true
		}
	}
	return shortfall
}

func (p *planner) shortageOf(asker *versionPlan) shortage {
	request := asker.spec.Request
	kind, advice, count := "cpu thread", "add threads with --threads", func(r resources.Capacity) int { return r.Threads }
	if request.GPUs > 0 {
		kind, advice, count = "GPU", "add a node that has one", func(r resources.Capacity) int { return len(r.GPUs) }
	}
	total := 0
	for _, n := range p.capacity.nodes {
		total += count(n.spec.Capacity)
	}
	var s shortage
	switch {
	case total == 0 && request.GPUs > 0:
		s.reason = "no executor that is up has a GPU in service; see that nvidia-smi lists one there, or name it with --gpus"
	case total == 0:
		s.reason = "no executor with a cpu thread is up; start one, or the cluster, with --threads"
	case !slices.ContainsFunc(p.capacity.nodes, func(n *nodePlan) bool { return n.spec.Capacity.Fits(request) }):
		s.reason = p.tooLarge(request)
	case request == resources.Request{} || request == resources.Request{GPUs: 1, Share: resources.WholeGPU}:
		s.reason = fmt.Sprintf("every %s (%d) is in use; %s", kind, total, advice)
		s.lasting = fmt.Sprintf("min_replicas of other functions hold every %s (%d); lower those, or %s", kind, total, advice)
	default:
		s.reason = fmt.Sprintf("no node has %s free; ask for less, or add a node", request)
		s.lasting = fmt.Sprintf("min_replicas of other functions leave no node with %s; lower those, ask for less, or add a node", request)
	}
	if s.lasting = cmp.Or(s.lasting, s.reason); p.mayComeFree(asker) {
		s.lasting = ""
	}
	return s
}

func (p *planner) tooLarge(request resources.Request) string {
	nearest := slices.MaxFunc(p.capacity.nodes, func(a, b *nodePlan) int {
		x, y := a.spec.Capacity, b.spec.Capacity
		return cmp.Or(min(len(x.GPUs), request.GPUs)-min(len(y.GPUs), request.GPUs), min(x.CPUs, request.CPUs)-min(y.CPUs, request.CPUs), cmp.Compare(x.Memory, y.Memory))
	}).spec
	advice := "ask for less, or have a larger executor"
	if nearest.Capacity.CPUs < request.CPUs {
		advice += " (a node keeps one CPU for hotpin, and dedicates only those that --dedicate allows)"
	}
	return fmt.Sprintf("no executor has %s; the nearest, %s, has %s; %s", request, nearest.Name, nearest.Capacity, advice)
}

// mayComeFree reports whether some node would fit the asker if every version there gave up the replicas that it may.
func (p *planner) mayComeFree(asker *versionPlan) bool {
	free := map[*Node]*resources.Capacity{}
	for _, n := range p.capacity.nodes {
		free[n.spec] = new(n.free[AfterLongCall].Clone())
	}
	given := map[*Node]int{}
	for _, v := range p.versions {
		clear(given)
		for _, r := range slices.Concat(v.kept, v.coming) {
			if given[r.Node]++; v.spec.Deploying || given[r.Node] <= v.spareFor(asker) {
				if free[r.Node].Release(r.Reservation); free[r.Node].Fits(asker.spec.Request) {
					return true
				}
			}
		}
	}
	return false
}
