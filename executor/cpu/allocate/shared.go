package allocate

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/host/topology"
)

// Sharing is a rule for which CPUs the replicas that have none of their own may use.
type Sharing string

// The rules, from the strictest.
const (
	// EmptyCores are the cores of which nothing is dedicated.
	EmptyCores Sharing = "empty-cores"
	// EmptyCPUs adds the undedicated siblings of dedicated CPUs.
	EmptyCPUs Sharing = "empty-cpus"
	// QuietCores are the cores whose owners are forecast to leave them all but idle, and the empty ones.
	QuietCores Sharing = "quiet-cores"
)

// Sharings lists the rules, the default first.
var Sharings = []Sharing{EmptyCores, EmptyCPUs, QuietCores}

// Quiet is the load up to which a CPU or a core counts as idle.
const Quiet = 0.05

// Shared returns what some workloads leave of the CPUs. If the rule leaves nothing, that is the undedicated ones.
func (s Sharing) Shared(cpus []topology.CPU, workloads []Workload) cpuset.CPUSet {
	loads := map[int]float64{}
	for _, w := range workloads {
		for _, id := range w.Present {
			if loads[id] = 1; s == QuietCores {
				loads[id] = w.load()
			}
		}
	}
	var shared []topology.CPU
	for _, core := range topology.Cores(cpus) {
		load := 0.0
		for _, cpu := range core {
			load += loads[cpu.ID]
		}
		if load <= Quiet {
			shared = append(shared, core...)
		}
	}
	forecast := slices.ContainsFunc(workloads, func(w Workload) bool { return w.Forecast != nil })
	if shared == nil || s == EmptyCPUs || (s == QuietCores && !forecast) {
		return topology.Select(cpus, func(cpu topology.CPU) bool {
			_, dedicated := loads[cpu.ID]
			return !dedicated
		})
	}
	return topology.IDs(shared)
}

// Divide deals out a number of the CPUs among some executors, in whole cores and in runs that are near each other.
func Divide(cpus []topology.CPU, number, executors int) []cpuset.CPUSet {
	shares, dealt := make([]cpuset.CPUSet, executors), 0
	for _, core := range topology.Cores(topology.Nest(cpus).CPUs[:number]) {
		to := dealt * executors / number
		shares[to], dealt = shares[to].Union(topology.IDs(core)), dealt+len(core)
	}
	return shares
}
