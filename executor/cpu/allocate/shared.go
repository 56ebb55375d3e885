package allocate

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
)

// SharingRule is a rule for which CPUs the replicas without dedicated CPUs may use.
type SharingRule string

// The rules, from the strictest.
const (
	// EmptyCores shares the cores that have no dedicated CPU.
	EmptyCores SharingRule = "empty-cores"
	// EmptyCPUs also shares the undedicated siblings of dedicated CPUs.
	EmptyCPUs SharingRule = "empty-cpus"
	// QuietCores shares the empty cores, and those whose owners are forecast to leave them almost idle.
	QuietCores SharingRule = "quiet-cores"
)

// SharingRules lists the rules, the default first.
var SharingRules = []SharingRule{EmptyCores, EmptyCPUs, QuietCores}

// IdleLoad is the load up to which a CPU or a core counts as idle.
const IdleLoad = 0.05

// Shared returns the CPUs that the rule shares, given the workloads. If the rule would share none, it returns the undedicated CPUs.
func (s SharingRule) Shared(cpus []topology.CPU, workloads []Workload) cpuset.CPUSet {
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
		if load <= IdleLoad {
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

// Divide splits a number of the CPUs among some executors. Each executor gets whole cores that are near each other.
func Divide(cpus []topology.CPU, number, executors int) []cpuset.CPUSet {
	shares, given := make([]cpuset.CPUSet, executors), 0
	for _, core := range topology.Cores(topology.Nest(cpus).CPUs[:number]) {
		to := given * executors / number
		shares[to], given = shares[to].Union(topology.IDs(core)), given+len(core)
	}
	return shares
}
