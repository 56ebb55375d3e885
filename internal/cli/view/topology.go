package view

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/terminal"
)

// Topology draws a machine's CPUs. placements has the CPUs of each replica, and shared those that are left to the rest.
func Topology(page *terminal.Page, m *topology.Machine, placements [][]int, shared []int) {
	fmt.Fprintf(page, "%s in %s; %d usable (%s)\n", english.Plural(len(m.CPUs), "CPU", ""), english.Plural(len(topology.Cores(m.CPUs)), "core", ""), m.Limits.Usable, m.Limits.CPUsFrom)
	if m.Limits.Memory > 0 {
		fmt.Fprintf(page, "%s of memory (%s)\n", humanize.IBytes(uint64(m.Limits.Memory)), m.Limits.MemoryFrom)
	}
	fmt.Fprintln(page)
	m.Draw(page, func(cpu topology.CPU) string {
		if i := slices.IndexFunc(placements, func(cpus []int) bool { return slices.Contains(cpus, cpu.ID) }); i >= 0 {
			return fmt.Sprintf("%d#%d", cpu.ID, i+1)
		} else if !m.Limits.Allowed.Contains(cpu.ID) {
			return fmt.Sprintf("(%d)", cpu.ID)
		}
		return strconv.Itoa(cpu.ID)
	})
	fmt.Fprintln(page)
	rows := [][]string{{"[ ]", "a core"}}
	if slices.ContainsFunc(m.CPUs, func(cpu topology.CPU) bool { return cpu.Efficiency }) {
		rows = append(rows, []string{"[ ]e", "an efficiency core"})
	}
	if m.Limits.Allowed.Size() < len(m.CPUs) {
		rows = append(rows, []string{"( )", "a CPU that hotpin may not use"})
	}
	if !m.Offline.IsEmpty() {
		rows = append(rows, cells("offline", m.Offline))
	}
	for i, cpus := range placements {
		rows = append(rows, cells(fmt.Sprintf("#%d", i+1), cpuset.New(cpus...)))
	}
	if len(placements) > 0 {
		rows = append(rows, cells("shared", cpuset.New(shared...)))
	}
	page.Columns(rows)
}
