package executor

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/executor/cpu/forecast"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// utilizationMemory is how long past work takes to fade from a thread's utilization.
const utilizationMemory = 500 * time.Millisecond

func (e *executor) report(report *pb.Report) {
	resources := e.resources()
	e.templates.sweep(e.Share.Memory)
	e.machine.sample(e.Cores.Machine.Limits, resources.SharedCpus, time.Now())
	report.Node = &pb.NodeStatus{
		Resources:       resources,
		CpuUtilization:  e.machine.utilization,
		AvailableMemory: uint64(e.machine.memory),
		CachedBytes:     uint64(e.objects.Sweep()),
	}
	report.Warnings = slices.Clone(report.Warnings)
	for _, err := range []error{e.steward.Fault(), e.gpus.Fault(), e.Predictions.Fault()} {
		if err != nil {
			report.Warnings = append(report.Warnings, pb.Errorf(0, "%s: %v", e.Name, err).Message)
		}
	}
	e.mu.RLock()
	defer e.mu.RUnlock()
	shared, listed := e.Share.Usable, map[string]bool{}
	for _, t := range e.threads {
		status := &pb.ThreadStatus{Id: t.id, Kind: t.kind, Extra: t.kind == pb.CPU && int(t.id) >= e.Threads}
		if r := t.replica; r != nil {
			status.Replica, status.Utilization = r.status()
			if shared -= r.tenant.Size; !listed[r.function.Name] {
				resources.Forecasts, listed[r.function.Name] = append(resources.Forecasts, r.usage.history.Forecast()), true
			}
		}
		report.Node.Threads = append(report.Node.Threads, status)
	}
	report.Node.Cpus = uint32(max(1, min(shared, len(resources.SharedCpus))))
}

func (e *executor) resources() *pb.Resources {
	resources := e.steward.Status()
	resources.Cpus, resources.CpusFrom, resources.Gpus = uint32(e.Share.Usable), e.Share.CPUsFrom, e.gpus.Status()
	resources.MemoryBytes, resources.MemoryFrom = float64(e.Share.Memory), e.Share.MemoryFrom
	return resources
}

// status describes the replica and the work it has done since the last status.
func (r *replica) status() (status *pb.ReplicaStatus, utilization float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.function
	status = &pb.ReplicaStatus{Id: r.id, Function: f.Name, Version: f.Version, DeployId: f.DeployId, State: r.state, Fault: r.fault, Spent: r.spent}
	status.Grant, status.Cpus, status.Framework = r.grant, r.tenant.Dedicated(), r.framework
	status.Called = r.usage.lifetime > 0 || len(r.running()) > 0 || r.diedInCall || r.hung
	status.Awaits, status.Blocked = r.waits()
	if r.worker != nil {
		status.Pid = uint32(r.worker.Pid())
		status.StartWait, status.StartSaved = durationpb.New(r.start.waited), durationpb.New(r.start.saved)
	}
	if r.since.IsZero() { // It has not loaded.
		return status, 0
	}
	now := time.Now()
	if len(r.calls) > 0 {
		status.CallAge = durationpb.New(r.age(r.calls[0]))
	} else {
		status.Idle = durationpb.New(awake.Since(r.since))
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

	history *forecast.History
}

// start leaves out the CPU time that loading took.
func (u *usage) start(w *worker.Worker, now time.Time) {
	u.reported = now
	u.cpuTime, u.memory, _ = w.Usage()
}

func (u *usage) completed(c *call, run time.Duration) {
	u.history.Ran(run)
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
		u.takeCPUTime(status, w)
	}
	status.Memory = u.memory
	u.reported, u.completions, u.runTime, u.busy = now, 0, 0, 0
}

// takeCPUTime lets a worker be judged to have slept only when it is found asleep. One that wants a CPU
// may be in a wait that the kernel has yet to count, or never will: another thread's, or one for a quota.
func (u *usage) takeCPUTime(status *pb.ReplicaStatus, w *worker.Worker) {
	wantsCPU := w.WantsCPU() // First, so that a wait which ends meanwhile is in the totals.
	total, memory, err := w.Usage()
	if err != nil {
		return
	}
	ran, waited := total.Running-u.cpuTime.Running, total.Waiting-u.cpuTime.Waiting
	if wantsCPU {
		waited = max(waited, u.busy-ran)
	}
	status.Cpu, status.CpuWait = durationpb.New(ran), durationpb.New(waited)
	u.cpuTime, u.memory = total, memory
}
