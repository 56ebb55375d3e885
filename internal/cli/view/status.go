package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// Status draws what runs where.
func Status(page *terminal.Page, status *pb.Status) {
	page.Table(memberRows(status))
	for _, rows := range [][][]string{storeRows(status), executorRows(status), gpuRows(status), functionRows(status), splitRows(status), replicaRows(status)} {
		addTable(page, rows)
	}
	if len(status.Functions) == 0 {
		fmt.Fprint(page, "\nNo function is deployed. Try `hotpin deploy FILE.py:NAME`.\n")
	}
	for _, f := range status.Functions {
		if f.Error != "" {
			fmt.Fprintf(page, "\n%s\n", f.Error)
			if f.OldestJobSeconds > 0 {
				fmt.Fprintf(page, "%s until %s can run.\n", english.Plural(int(f.Queued), "job waits", "jobs wait"), f.Name)
			}
		} else if f.Unmet > 0 {
			fmt.Fprintf(page, "\n%s needs %s: %s\n", f.Name, english.Plural(int(f.Unmet), "more replica", ""), f.Limit)
		}
	}
	for _, warning := range Warnings(status) {
		fmt.Fprintf(page, "\nWarning: %s\n", warning)
	}
}

// usageOf returns, by executor, the number of replicas and of dedicated CPUs.
func usageOf(status *pb.Status) (replicas, cpus map[string]int) {
	replicas, cpus = map[string]int{}, map[string]int{}
	for _, f := range status.Functions {
		for _, r := range f.Replicas {
			replicas[r.Node]++
			cpus[r.Node] += len(r.Cpus)
		}
	}
	return replicas, cpus
}

func memberRows(status *pb.Status) [][]string {
	pinned, _ := usageOf(status)
	rows := [][]string{{"MEMBER", "TIER", "STATE", "PID", "ADDRESS", "THREADS IN USE"}}
	for _, m := range status.Members {
		inUse := ""
		if len(m.Threads) > 0 {
			inUse = fmt.Sprintf("%d of %d", pinned[m.Name], len(m.Threads))
		}
		state := m.State
		if m.Leader {
			state += ", leader"
		}
		rows = append(rows, cells(m.Name, m.Tier, state, m.Pid, m.Address, inUse))
	}
	return rows
}

func storeRows(status *pb.Status) [][]string {
	rows := [][]string{{"STORE", "STATE", "USED", "FREE"}}
	for _, store := range status.Stores() {
		free := "?"
		if store.FreeBytes != nil {
			free = humanize.IBytes(uint64(*store.FreeBytes))
		}
		rows = append(rows, cells(store.Location, cmp.Or(strings.Join(store.Problems(), ", "), "ok"), size(store.UsedBytes), free))
		if store.BlobsUsedBytes > 0 {
			rows = append(rows, cells(store.BlobsLocation, "", size(store.BlobsUsedBytes), ""))
		}
	}
	return rows
}

func executorRows(status *pb.Status) [][]string {
	_, dedicated := usageOf(status)
	rows := [][]string{{"NODE", "CPUS", "DEDICATED", "SHARED", "LENT", "MEMORY", "ISOLATION"}}
	for _, m := range status.Members {
		if r := m.Resources; r != nil {
			rows = append(rows, cells(m.Name, fmt.Sprintf("%d (%s)", r.Cpus, r.CpusFrom), fmt.Sprintf("%d of %d", dedicated[m.Name], r.DedicableCpus),
				cpuList(r.SharedCpus), cpuList(r.Window.GetCpus()), fmt.Sprintf("%s (%s)", size(r.MemoryBytes), r.MemoryFrom), r.Isolation))
		}
	}
	return rows
}

func gpuRows(status *pb.Status) [][]string {
	rows := [][]string{{"GPU", "NODE", "MODEL", "STATE", "BUSY", "MEMORY"}}
	for _, m := range status.Members {
		for _, g := range m.Resources.GetGpus() {
			busy, used := "", "?"
			if g.Utilization != nil {
				busy = percentage(*g.Utilization)
			}
			if g.MemoryUsedBytes != nil {
				used = humanize.IBytes(uint64(*g.MemoryUsedBytes))
			}
			rows = append(rows, cells(g.Id, m.Name, g.Model, g.State, busy, used+" of "+cmp.Or(size(g.MemoryBytes), "?")))
		}
	}
	return rows
}

func functionRows(status *pb.Status) [][]string {
	rows := [][]string{{"FUNCTION", "VERSION", "STATE", "REPLICAS", "QUEUED", "RUNNING"}}
	hasJobs := slices.ContainsFunc(status.Functions, func(f *pb.FunctionSummary) bool { return f.OldestJobSeconds > 0 })
	if hasJobs {
		rows[0] = append(rows[0], "OLDEST JOB")
	}
	for _, f := range status.Functions {
		row := cells(f.Name, f.Version, f.State, len(f.Replicas), f.Queued, f.Running)
		if hasJobs {
			row = append(row, age(f.OldestJobSeconds))
		}
		rows = append(rows, row)
	}
	return rows
}

// age formats a time in whole seconds. It returns "" for zero.
func age(seconds float64) string {
	if seconds == 0 {
		return ""
	}
	return (time.Duration(seconds) * time.Second).String()
}

func replicaRows(status *pb.Status) [][]string {
	threads := map[string][]*pb.ThreadSummary{}
	for _, m := range status.Members {
		threads[m.Name] = m.Threads
	}
	rows := [][]string{{"REPLICA OF", "VERSION", "STATE", "NODE", "THREAD", "PID", "BUSY", "MEMORY", "CPUS", "GPU"}}
	for _, f := range status.Functions {
		for _, r := range f.Replicas {
			busy, gpus := "", strings.Join(r.Gpus, ",")
			if own := threads[r.Node]; int(r.Thread) < len(own) {
				busy = percentage(own[r.Thread].Utilization)
			}
			if r.GpuShare > 0 && r.GpuShare < 1 {
				gpus = percentage(r.GpuShare) + " of " + gpus
			}
			rows = append(rows, cells(f.Name, r.Version, r.State, r.Node, r.Thread, r.Pid, busy, size(r.MemoryBytes), cpuList(r.Cpus), gpus))
		}
	}
	return rows
}

// Warnings returns the members' warnings, each once.
func Warnings(status *pb.Status) (warnings []string) {
	for _, m := range status.GetMembers() {
		warnings = append(warnings, m.Warnings...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
