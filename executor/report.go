package executor

import (
	"math"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
)

// utilizationMemory is how long past work takes to fade from a thread's utilization.
const utilizationMemory = 500 * time.Millisecond

func (e *executor) report(report *pb.Report) {
	now := time.Now()
	report.Node = &pb.NodeStatus{Cpus: uint32(e.CPUs), CpuUtilization: e.cpus.utilization(now), CachedBytes: uint64(e.objects.Sweep())}
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, t := range e.threads {
		status := &pb.ThreadStatus{Id: t.id, Kind: t.kind, Device: t.device}
		if t.replica != nil {
			status.Replica, status.Utilization = t.replica.status()
		}
		report.Node.Threads = append(report.Node.Threads, status)
	}
}

// status describes the replica and the work it has done since the last status.
func (r *replica) status() (status *pb.ReplicaStatus, utilization float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.function
	status = &pb.ReplicaStatus{Id: r.id, Function: f.Name, Version: f.Version, DeployId: f.DeployId, State: r.state, Fault: r.fault, Spent: r.spent}
	status.Awaits, status.Blocked = r.waits()
	if r.worker != nil {
		status.Pid = uint32(r.worker.Pid())
	}
	if r.since.IsZero() { // It has not loaded.
		return status, 0
	}
	now := time.Now()
	if len(r.calls) > 0 {
		status.CallAge = durationpb.New(r.age(r.calls[0]))
	} else {
		status.Idle = durationpb.New(now.Sub(r.since))
	}
	for _, c := range r.running() {
		r.usage.running(c, r.age(c))
	}
	r.ledger.DropIdle()
	r.usage.take(status, r.worker, now)
	return status, r.usage.utilization
}

// usage is a replica's work since it was last reported.
type usage struct {
	slots       time.Duration // A call counts for its share of the replica.
	lifetime    uint64        // Completions, since it started.
	reported    time.Time
	completions uint64
	runTime     time.Duration
	busy        time.Duration
	cpuTime     worker.CPUTime // The process's total at the last report.
	utilization float64
}

// start leaves out the CPU time that loading took.
func (u *usage) start(w *worker.Worker, now time.Time) {
	u.reported = now
	u.cpuTime, _ = w.CPUTime()
}

func (u *usage) completed(c *call, run time.Duration) {
	u.lifetime++
	u.completions++
	u.runTime += run / u.slots
	u.running(c, run)
}

// running counts a call as it goes, so that a long one does not look like idleness.
func (u *usage) running(c *call, age time.Duration) {
	u.busy += max(0, age-c.counted) / u.slots
	c.counted = age
}

func (u *usage) take(status *pb.ReplicaStatus, w *worker.Worker, now time.Time) {
	if elapsed := now.Sub(u.reported).Seconds(); elapsed > 0 {
		weight := 1 - math.Exp(-elapsed/utilizationMemory.Seconds())
		u.utilization += weight * (min(u.busy.Seconds()/elapsed, 1) - u.utilization)
		if u.utilization < 1e-4 {
			u.utilization = 0
		}
	}
	if u.busy > 0 || u.completions > 0 { // An idle replica costs no read of /proc.
		status.Completions, status.RunTime, status.Busy = u.completions, durationpb.New(u.runTime), durationpb.New(u.busy)
		if total, err := w.CPUTime(); err == nil {
			status.Cpu = durationpb.New(total.Running - u.cpuTime.Running)
			status.CpuWait = durationpb.New(total.Waiting - u.cpuTime.Waiting)
			u.cpuTime = total
		}
	}
	u.reported, u.completions, u.runTime, u.busy = now, 0, 0, 0
}

// cpuMeter measures how busy the CPUs that this process may run on are.
type cpuMeter struct {
	sampled     time.Time
	idle, total float64
	last        float64
}

func (m *cpuMeter) utilization(now time.Time) float64 {
	// The kernel counts in hundredths of a second, so a short sample is mostly rounding.
	const shortestSample = 200 * time.Millisecond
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
