package view

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/bench"
	"github.com/hotpin/hotpin/internal/cli/doctor"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/simulate"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// Bench draws the speeds of the three paths of a call.
func Bench(page *terminal.Page, report bench.Report) {
	row := func(name string, s bench.Speed) []string {
		bare := report.BareEcho
		return cells(name,
			fmt.Sprintf("%.0f µs (%.2f times)", s.P50Micros, s.P50Micros/bare.P50Micros),
			fmt.Sprintf("%s (%.0f%%)", humanize.Comma(int64(s.CallsPerSecond)), 100*s.CallsPerSecond/bare.CallsPerSecond))
	}
	page.Table([][]string{
		{"PATH", "MEDIAN ROUND TRIP", "CALLS A SECOND"},
		row("bare ZeroMQ echo", report.BareEcho),
		row("direct", report.Direct),
		row("through a scheduler", report.Scheduler),
	})
	fmt.Fprintf(page, "\nThe cluster started in %.2f s. Idle, it used %.0f MiB (PSS) and %.2f%% of a core.\n",
		report.StartSeconds, report.Idle.PSSMiB, report.Idle.CPUPercent)
}

// Simulation draws what each policy cost, and what its nodes cost if it had any.
func Simulation(page *terminal.Page, results []simulate.Result) {
	rows := [][]string{{"POLICY", "CALLS", "REPLICA-SECONDS", "LATE", "P99 WAIT", "STARTS"}}
	for _, r := range results {
		wait := policy.Round(time.Duration(r.P99WaitSeconds * float64(time.Second)))
		rows = append(rows, cells(r.Name, humanize.Comma(int64(r.Calls)), humanize.CommafWithDigits(r.ReplicaSeconds, 1),
			fmt.Sprintf("%.2f%%", 100*r.LateShare), wait, humanize.Comma(int64(r.Starts))))
	}
	page.Table(rows)
	if results[0].Spending == nil {
		return
	}
	rows = [][]string{{"POLICY", "NODES", "NODE-HOURS", "COST", "UNUSED", "COST OF UNUSED", "UNSERVED"}}
	for _, r := range results {
		rows = append(rows, cells(r.Name, r.Nodes, fmt.Sprintf("%.2f", r.NodeHours), fmt.Sprintf("%.2f", r.Cost), percentage(r.UnusedShare), fmt.Sprintf("%.2f", r.UnusedCost), r.Unserved))
	}
	addTable(page, rows)
}

// Findings draws the doctor's checks, and then the remedies.
func Findings(page *terminal.Page, findings []doctor.Finding) {
	rows, remedies := [][]string{{"CHECK", "STATE", "FOUND"}}, [][]string{{"CHECK", "TO FIX IT"}}
	for _, f := range findings {
		rows = append(rows, cells(f.Check, f.State, f.Detail))
		if f.Remedy != "" {
			remedies = append(remedies, cells(f.Check, f.Remedy))
		}
	}
	page.Table(rows)
	addTable(page, remedies)
}
