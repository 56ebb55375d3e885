// Package allocate decides which CPUs are dedicated to which replicas. It changes
// nothing: an [Allocator] takes a [Problem] and returns a [Placement].
package allocate

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
)

// Allocator places workloads. It returns soon after ctx ends.
type Allocator interface {
	Place(ctx context.Context, p Problem) (Placement, error)
}

// Action is the event that made a placement necessary.
type Action string

// The actions.
const (
	Assign    Action = "assign"
	Free      Action = "free"
	Rebalance Action = "rebalance"
)

// Problem is every workload that needs dedicated CPUs, and the CPUs to choose from. A remote allocator is sent it as JSON.
type Problem struct {
	Action Action `json:"action"`
	// CPUs are those that may be dedicated.
	CPUs      []topology.CPU `json:"cpus"`
	Workloads []Workload     `json:"workloads"`
}

// Workload is a replica that has asked for CPUs.
type Workload struct {
	ID       string `json:"id"`
	Function string `json:"function"`
	Size     int    `json:"size"`
	// Present is the CPUs that the workload has now. It is empty for a new workload.
	Present []int `json:"present"`
	// Forecast is how many CPUs it is expected to keep busy, if that is known.
	Forecast *float64 `json:"forecast"`
	// Near is the NUMA node of its GPU, if that is known.
	Near *int `json:"near"`
}

// Placement has the CPUs of each workload, by the workload's id.
type Placement map[string][]int

// Validate returns why the problem has no solution, or nil.
func (p Problem) Validate() error {
	present, placed, total := Placement{}, p, 0
	placed.Workloads = nil
	for _, w := range p.Workloads {
		if _, repeated := present[w.ID]; repeated || w.Size < 1 || w.Size > len(p.CPUs) {
			return fmt.Errorf("workload %q must have an id of its own, and a size (%d) from 1 to the %d CPUs that there are", w.ID, w.Size, len(p.CPUs))
		}
		if present[w.ID], total = w.Present, total+w.Size; len(w.Present) > 0 {
			placed.Workloads = append(placed.Workloads, w)
		}
	}
	if ids := topology.IDs(p.CPUs); ids.Size() < len(p.CPUs) {
		return fmt.Errorf("each CPU must be listed once, and %d entries name only %s", len(p.CPUs), ids)
	}
	if total > len(p.CPUs) {
		return fmt.Errorf("the workloads need %d CPUs, and there are %d", total, len(p.CPUs))
	}
	return placed.Check(present)
}

// Check returns an error unless the placement gives each workload exactly its number of the problem's CPUs, and no CPU to two.
func (p Problem) Check(placement Placement) error {
	free := topology.IDs(p.CPUs)
	for _, w := range p.Workloads {
		given := cpuset.New(placement[w.ID]...)
		if given.Size() != w.Size || len(placement[w.ID]) != w.Size || !given.IsSubsetOf(free) {
			return fmt.Errorf("workload %q needs %d CPUs that no other has, and has %v", w.ID, w.Size, placement[w.ID])
		}
		free = free.Difference(given)
	}
	return nil
}

func (p Problem) clone() Problem {
	p.CPUs, p.Workloads = slices.Clone(p.CPUs), slices.Clone(p.Workloads)
	for i, w := range p.Workloads {
		p.Workloads[i].Present = append([]int{}, w.Present...)
	}
	return p
}
