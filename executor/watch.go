package executor

import (
	"context"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/executor/cpu/forecast"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// memoryGlance is how often the replicas that have a limit are measured, and familyGlance how often descendants are looked for.
	memoryGlance = 100 * time.Millisecond
	familyGlance = 500 * time.Millisecond
)

// cpuSample is where the measuring of a replica's CPU use has got to. Only the watch touches it.
type cpuSample struct {
	at      time.Time
	seconds float64
}

// watchReplicas measures what their processes do, in calls and between them.
func (e *executor) watchReplicas(ctx context.Context) {
	var families map[int][]int
	var listed time.Time
	descendants := func(pid int) []int {
		if time.Since(listed) >= familyGlance {
			families, listed = e.children.Families(), time.Now()
		}
		return families[pid]
	}
	for {
		pause := forecast.SampleTime / 2
		for _, r := range e.pinned() {
			pid, state := r.process()
			if limit := r.function.Options.GetMemory(); limit > 0 {
				if pause = memoryGlance; pid != 0 {
					r.weigh(descendantBytes(pid, descendants(pid), limit))
				}
			}
			if state != pb.ReplicaReady || time.Since(r.sample.at) < forecast.SampleTime {
				continue
			}
			pids := []int{pid}
			if r.tenant.Size > 0 { // Finding them is dear, and only an owner's forecast decides anything.
				pids = append(pids, descendants(pid)...)
			}
			r.sampleCPU(pids)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// process returns a pid of zero if it has none.
func (r *replica) process() (pid int, state pb.ReplicaState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.worker == nil || r.exited {
		return 0, r.state
	}
	return r.worker.Pid(), r.state
}

func (r *replica) sampleCPU(pids []int) {
	const ticksPerSecond = 100
	sample := cpuSample{at: time.Now()}
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat()
			sample.seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		}
	}
	if last := r.sample; !last.at.IsZero() {
		r.usage.history.Used(max(0, sample.seconds-last.seconds) / sample.at.Sub(last.at).Seconds())
	}
	r.sample = sample
}
