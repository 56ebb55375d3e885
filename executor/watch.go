package executor

import (
	"context"
	"time"

	"github.com/hotpin/hotpin/executor/cpu/forecast"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// memoryInterval is how often the replicas that have a memory limit are measured.
	memoryInterval = 100 * time.Millisecond
	// descendantsInterval is how often the workers' descendants are listed.
	descendantsInterval = 500 * time.Millisecond
	// minCPUSample allows for a sample that began a little late, which would otherwise last until the next wake-up.
	minCPUSample = forecast.SampleTime - memoryInterval/2
)

// cpuSample is the CPU time that a replica's processes had used at some moment.
type cpuSample struct {
	at   time.Time
	used time.Duration
}

// watchReplicas measures the memory and the CPU time of the replicas' processes, in calls and between them.
func (e *executor) watchReplicas(ctx context.Context) {
	var families map[int][]int
	var listedAt time.Time
	descendants := func(pid int) []int {
		if time.Since(listedAt) >= descendantsInterval {
			families, listedAt = e.children.Descendants(), time.Now()
		}
		return families[pid]
	}
	for {
		pause := forecast.SampleTime / 2
		for _, p := range e.threads.all() {
			pid, state := p.replica.Process()
			if limit := p.pin.Function.Options.GetMemory(); limit > 0 {
				if pause = memoryInterval; pid != 0 {
					p.replica.CheckMemory(worker.DescendantBytes(pid, descendants(pid), limit))
				}
			}
			if state != pb.ReplicaReady || time.Since(p.sample.at) < minCPUSample {
				continue
			}
			pids := []int{pid}
			if p.cpus.Request.CPUs > 0 { // Listing descendants is slow, and a forecast matters only to a replica with dedicated CPUs.
				pids = append(pids, descendants(pid)...)
			}
			last := p.sample
			p.sample = cpuSample{at: time.Now(), used: worker.TotalCPUTime(pids)}
			if !last.at.IsZero() {
				p.history.RecordCPU(max(0, p.sample.used-last.used).Seconds() / p.sample.at.Sub(last.at).Seconds())
			}
		}
		select {
		case <-time.After(awake.Align(pause)):
		case <-ctx.Done():
			return
		}
	}
}
