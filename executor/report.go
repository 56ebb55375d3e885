package executor

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// maxReportedFiles is how many of the file cache's largest files a report names, at 8 bytes each.
const maxReportedFiles = 256

// report adds the node's status to a report for the monitors. It also frees the cached values and templates that have expired.
func (e *executor) report(report *pb.Report) {
	resources := e.resources()
	e.launcher.Sweep()
	report.Node = &pb.NodeStatus{
		Resources:      resources,
		CachedBytes:    uint64(e.cache.Sweep()),
		FileCacheBytes: uint64(e.files.Size()),
		LargestFiles:   e.files.Largest(maxReportedFiles),
	}
	report.Warnings = slices.Clone(report.Warnings)
	for _, err := range []error{e.cpus.Fault(), e.gpus.Fault(), e.config.Predictions.Fault()} {
		if err != nil {
			report.Warnings = append(report.Warnings, pb.Errorf(0, "%s: %v", e.config.Name, err).Message)
		}
	}
	sharedCPUs, hasForecast := e.config.Share.Usable, map[string]bool{}
	e.threads.each(func(id int, t thread) {
		status := &pb.ThreadStatus{Id: uint32(id), Kind: t.kind, Extra: t.kind == pb.CPU && id >= e.config.Threads}
		if p := t.pinned; p != nil {
			status.Replica, status.Utilization = p.replica.Status()
			sharedCPUs -= p.cpus.Request.CPUs
			if name := p.pin.Function.Name; !hasForecast[name] {
				resources.Forecasts, hasForecast[name] = append(resources.Forecasts, p.history.Forecast()), true
			}
		}
		report.Node.Threads = append(report.Node.Threads, status)
	})
	e.machine.sample(e.config.Cores.Machine.Limits, resources.SharedCpus, report.Node.Threads)
	report.Node.CpuUtilization, report.Node.AvailableMemory = e.machine.utilization, uint64(e.machine.availableMemory)
	report.Node.Cpus = uint32(max(1, min(sharedCPUs, len(resources.SharedCpus))))
}

func (e *executor) resources() *pb.Resources {
	resources, share := e.cpus.Status(), e.config.Share
	resources.Cpus, resources.CpusFrom, resources.Gpus = uint32(share.Usable), share.CPUsFrom, e.gpus.Status()
	resources.MemoryBytes, resources.MemoryFrom = float64(share.Memory), share.MemoryFrom
	return resources
}

const (
	// minSampleInterval keeps a run of reports cheap. The kernel counts CPU time in
	// hundredths of a second, so a shorter sample would be mostly rounding.
	minSampleInterval = 200 * time.Millisecond
	// restingSampleInterval replaces it while no replica comes, goes or works. Sampling is then the largest part of a report's cost.
	restingSampleInterval = 2 * time.Second
)

// machineMeter measures what the machine has to spare.
type machineMeter struct {
	sampled  time.Time
	replicas int // How many the node had at that time.
	times    map[int64]procfs.CPUStat
	// utilization is how busy the shared CPUs are, from 0 to 1.
	utilization     float64
	availableMemory int64
}

func (m *machineMeter) sample(limits topology.Limits, shared []uint32, threads []*pb.ThreadStatus) {
	age, replicas, resting := time.Since(m.sampled), 0, true
	for _, t := range threads {
		if t.Replica != nil {
			replicas, resting = replicas+1, resting && t.Replica.Idle.AsDuration() > age
		}
	}
	if age < minSampleInterval || (resting && replicas == m.replicas && age < restingSampleInterval) {
		return
	}
	m.sampled, m.replicas, m.availableMemory = time.Now(), replicas, limits.AvailableMemory()
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	stat, _ := proc.Stat()
	var idle, busy float64
	for _, id := range shared {
		is, was := stat.CPU[int64(id)], m.times[int64(id)]
		idle += is.Idle + is.Iowait - was.Idle - was.Iowait
		busy += busySeconds(is) - busySeconds(was)
	}
	if m.times != nil && idle+busy > 0 {
		m.utilization = busy / (idle + busy)
	}
	m.times = stat.CPU
}

func busySeconds(cpu procfs.CPUStat) float64 {
	return cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal
}
