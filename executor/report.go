package executor

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
)

// utilizationMemory is how long past work takes to fade from a thread's utilization.
const utilizationMemory = 500 * time.Millisecond

func (e *executor) report(report *pb.Report) {
	now := time.Now()
	report.Node = &pb.NodeStatus{Cpus: uint32(e.CPUs), CpuUtilization: e.cpus.utilization(now), CachedBytes: uint64(e.objects.Sweep())}
	report.Node.AvailableMemory = e.memory.available(now)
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
		status.Pid, status.StartWait = uint32(r.worker.Pid()), durationpb.New(r.startWait)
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
	memory      uint64
	utilization float64
}

// start leaves out the CPU time that loading took.
func (u *usage) start(w *worker.Worker, now time.Time) {
	u.reported = now
	u.cpuTime, u.memory, _ = w.Usage()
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
		if total, memory, err := w.Usage(); err == nil {
			status.Cpu = durationpb.New(total.Running - u.cpuTime.Running)
			status.CpuWait = durationpb.New(total.Waiting - u.cpuTime.Waiting)
			u.cpuTime, u.memory = total, memory
		}
	}
	status.Memory = u.memory
	u.reported, u.completions, u.runTime, u.busy = now, 0, 0, 0
}
