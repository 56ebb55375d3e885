package replica

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
)

// utilizationDecay is the time constant with which past work fades from a replica's utilization.
const utilizationDecay = 500 * time.Millisecond

// Status describes the replica, and the work that it has done since the last Status.
func (r *Replica) Status() (status *pb.ReplicaStatus, utilization float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f, pin, w := r.function, r.spec.Pin, r.life.worker
	status = &pb.ReplicaStatus{
		Id: pin.Replica, Function: f.Name, Version: f.Version, DeployId: f.DeployId, SecretsRevision: pin.SecretsRevision,
		State: r.life.state.reported(), Fault: r.life.fault, RecycleReason: r.life.recycleReason,
		Reservation: pin.Reservation, Cpus: r.spec.Allocation.DedicatedCPUs(), Framework: r.framework,
	}
	if w != nil {
		status.Pid = uint32(w.Pid())
		status.StartWait, status.StartSaved = durationpb.New(r.timing.Waited), durationpb.New(r.timing.Saved)
	}
	r.usage.report(status, r.calls.Report(status), w)
	return status, r.usage.utilization
}

// Usage returns the replica's utilization and resident bytes, as of the last Status.
func (r *Replica) Usage() (utilization float64, memory uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.usage.utilization, r.usage.memory
}

// Process returns the worker's pid, which is 0 if it has not started or has exited, and the replica's state.
func (r *Replica) Process() (pid int, state pb.ReplicaState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.worker != nil && r.life.state != exited {
		pid = r.life.worker.Pid()
	}
	return pid, r.life.state.reported()
}

// CallAge returns how long the oldest call has run, and whether the worker is busy with a call or with loading.
func (r *Replica) CallAge() (age time.Duration, busy bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	age, inCall := r.calls.CallAge()
	return age, inCall || r.life.state == loading
}

// usage is what the worker had used at the last report.
type usage struct {
	reportedAt  time.Time // Zero until the worker has loaded.
	cpuTime     worker.CPUTime
	memory      uint64
	utilization float64
}

// start begins the measurements, and so leaves out the CPU time that loading took.
func (u *usage) start(w Worker) {
	u.reportedAt = time.Now()
	u.cpuTime, u.memory, _ = w.Usage()
}

func (u *usage) report(status *pb.ReplicaStatus, work pipeline.Work, w Worker) {
	if u.reportedAt.IsZero() {
		return
	}
	now := time.Now()
	if elapsed := now.Sub(u.reportedAt).Seconds(); elapsed > 0 {
		weight := 1 - math.Exp(-elapsed/utilizationDecay.Seconds())
		u.utilization += weight * (min(work.Busy.Seconds()/elapsed, 1) - u.utilization)
		if u.utilization < 1e-4 {
			u.utilization = 0
		}
	}
	if work.Busy > 0 || work.Completions > 0 { // An idle replica costs no read of /proc.
		status.Completions, status.RunTime, status.Busy = work.Completions, durationpb.New(work.RunTime), durationpb.New(work.Busy)
		u.reportCPUTime(status, work.Busy, w)
	}
	status.Memory, u.reportedAt = u.memory, now
}

// reportCPUTime counts busy time as sleep only if the worker is found asleep. A worker that wants a CPU may be in
// a wait that the kernel has yet to count, or never will, such as another thread's wait or a wait for a quota.
func (u *usage) reportCPUTime(status *pb.ReplicaStatus, busy time.Duration, w Worker) {
	wantsCPU := w.WantsCPU() // This comes first, so that a wait which ends meanwhile is in the totals.
	total, memory, err := w.Usage()
	if err != nil {
		return
	}
	ran, waited := total.Running-u.cpuTime.Running, total.Waiting-u.cpuTime.Waiting
	if wantsCPU {
		waited = max(waited, busy-ran)
	}
	status.Cpu, status.CpuWait = durationpb.New(ran), durationpb.New(waited)
	u.cpuTime, u.memory = total, memory
}
