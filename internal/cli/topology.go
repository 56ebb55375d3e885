package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
)

// topologyReport is what `hotpin topology` prints.
type topologyReport struct {
	UsableCPUs  int            `json:"usable_cpus"`
	CPUsFrom    string         `json:"cpus_from"`
	AllowedCPUs []int          `json:"allowed_cpus"`
	OfflineCPUs []int          `json:"offline_cpus"`
	MemoryBytes int64          `json:"memory_bytes"`
	MemoryFrom  string         `json:"memory_from"`
	CPUs        []topology.CPU `json:"cpus"`
	Placements  [][]int        `json:"placements"`
	SharedCPUs  []int          `json:"shared_cpus"`
}

func newTopology() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "topology",
		Short:   "Draw this machine's CPUs, and where replicas would go",
		Example: "  hotpin topology\n  hotpin topology --place 4,2,1 --allocator optimal",
		Args:    takes(0, 0),
	}
	cmd.Flags().SortFlags = false
	root := cmd.Flags().String("root", "/", "the `folder` that stands for /, with another machine's sys and proc")
	sizes := cmd.Flags().IntSlice("place", nil, "place replicas with these numbers of CPUs, as a `list`")
	allocator := allocatorFlag(cmd.Flags(), "greedy", "optimal")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, badRoot := topology.Root(*root).Read()
		a, badAllocator := allocator()
		if err := errors.Join(badRoot, badAllocator); err != nil {
			return err
		}
		s := topologyReport{m.Limits.Usable, m.Limits.CPUsFrom, m.Limits.Allowed.List(), m.Offline.List(), m.Limits.Memory, m.Limits.MemoryFrom, m.CPUs, [][]int{}, nil}
		if err := s.place(cmd.Context(), m, a, *sizes); err != nil {
			return err
		}
		return printReport(*asJSON, s, func(page *terminal.Page) { view.Topology(page, m, s.Placements, s.SharedCPUs) })
	}
	return cmd
}

// place fills in where replicas with these numbers of CPUs would go.
func (s *topologyReport) place(ctx context.Context, m *topology.Machine, allocator allocate.Allocator, sizes []int) error {
	p, left := allocate.Problem{Action: allocate.Assign, CPUs: m.Only(m.Limits.Allowed)}, m.Limits.Usable-1
	for i, size := range sizes {
		if size < 1 {
			return fmt.Errorf("--place takes numbers of CPUs from 1, such as 4,2,1, and not %d", size)
		} else if left -= size; left < 0 {
			return fmt.Errorf("--place asks for more than the %d that can be dedicated: %s usable (%s), and one is kept for hotpin and the replicas that share",
				m.Limits.Usable-1, english.Plural(m.Limits.Usable, "CPU is", "CPUs are"), m.Limits.CPUsFrom)
		}
		p.Workloads = append(p.Workloads, allocate.Workload{ID: strconv.Itoa(i), Size: size})
	}
	placement, err := allocator.Place(ctx, p)
	for i, w := range p.Workloads {
		s.Placements, p.Workloads[i].Present = append(s.Placements, placement[w.ID]), placement[w.ID]
	}
	s.SharedCPUs = allocate.EmptyCores.Shared(p.CPUs, p.Workloads).List()
	return err
}
