package executor

import (
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/internal/host/topology"
)

// minSampleInterval keeps a run of reports cheap. The kernel counts CPU time in
// hundredths of a second, so a shorter sample would be mostly rounding.
const minSampleInterval = 200 * time.Millisecond

// machineMeter measures what the machine has to spare.
type machineMeter struct {
	sampled time.Time
	times   map[int64]procfs.CPUStat
	// utilization is how busy the shared CPUs are, from 0 to 1.
	utilization     float64
	availableMemory int64
}

func (m *machineMeter) sample(limits topology.Limits, shared []uint32, now time.Time) {
	if now.Sub(m.sampled) < minSampleInterval {
		return
	}
	m.sampled, m.availableMemory = now, limits.AvailableMemory()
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
