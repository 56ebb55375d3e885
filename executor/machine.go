package executor

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// shortestSample keeps a run of reports cheap. The kernel counts CPU time in
// hundredths of a second, so a shorter one would be mostly rounding.
const shortestSample = 200 * time.Millisecond

// cpuMeter measures how busy the CPUs that this process may run on are.
type cpuMeter struct {
	sampled     time.Time
	idle, total float64
	last        float64
}

func (m *cpuMeter) utilization(now time.Time) float64 {
	if now.Sub(m.sampled) < shortestSample {
		return m.last
	}
	idle, total, err := cpuSeconds()
	if err == nil && !m.sampled.IsZero() && total > m.total {
		m.last = 1 - (idle-m.idle)/(total-m.total)
	}
	m.sampled, m.idle, m.total = now, idle, total
	return m.last
}

func cpuSeconds() (idle, total float64, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, 0, err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	stat, err := proc.Stat()
	for id, cpu := range stat.CPU {
		if allowed.IsSet(int(id)) {
			idle += cpu.Idle + cpu.Iowait
			total += cpu.Idle + cpu.Iowait + cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal
		}
	}
	return idle, total, err
}

// memoryMeter measures what the machine could give new processes.
type memoryMeter struct {
	sampled time.Time
	bytes   uint64 // Zero if it is unknown.
}

func (m *memoryMeter) available(now time.Time) uint64 {
	if now.Sub(m.sampled) < shortestSample {
		return m.bytes
	}
	m.sampled = now
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if info, err := proc.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			m.bytes = max(1, *info.MemAvailableBytes)
		}
	}
	return m.bytes
}
