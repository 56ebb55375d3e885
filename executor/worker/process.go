package worker

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/internal/host/reaper"
)

// maxThreadsRead bounds the cost of WantsCPU for a process with many OS threads.
const maxThreadsRead = 32

// Process is the process of a [Worker] or a [Template].
type Process struct{ child *reaper.Child }

// Pid returns the process's id.
func (p Process) Pid() int { return p.child.Pid }

// Kill sends the process SIGKILL.
func (p Process) Kill() { p.child.Signal(syscall.SIGKILL) }

// Done is closed when the process has exited.
func (p Process) Done() <-chan struct{} { return p.child.Done() }

// Wait waits for the process to exit, and says how it did, such as "exited with code 3".
func (p Process) Wait() error {
	if err := p.child.Wait(); err != nil {
		return err
	}
	return errors.New("exited with code 0")
}

// CPUTime is a process's use of CPUs so far.
type CPUTime struct {
	// Running includes its threads, and the children that it has waited for.
	Running time.Duration
	// Waiting is how long its main thread was ready to run and had no CPU. The
	// kernel counts a wait only once it is over; see [Process.WantsCPU].
	Waiting time.Duration
}

// Usage returns the process's CPU time, and its resident bytes.
func (p Process) Usage() (CPUTime, uint64, error) {
	process, err := procfs.NewProc(p.Pid())
	if err != nil {
		return CPUTime{}, 0, err
	}
	stat, err := process.Stat()
	if err != nil {
		return CPUTime{}, 0, err
	}
	main, _ := process.Schedstat() // This is exact, but covers only the main thread, and is zero on some kernels.
	return CPUTime{Running: max(cpuTime(stat), time.Duration(main.RunningNanoseconds)), Waiting: time.Duration(main.WaitingNanoseconds)}, uint64(stat.ResidentMemory()), nil
}

// TotalCPUTime returns the CPU time of some processes, and of the children that they have waited for.
func TotalCPUTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat()
			total += cpuTime(stat)
		}
	}
	return total
}

func cpuTime(stat procfs.ProcStat) time.Duration {
	const tick = 10 * time.Millisecond // USER_HZ is 100 wherever Go runs.
	return time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
}

// WantsCPU reports whether one of the process's OS threads is on a CPU or waiting for one.
func (p Process) WantsCPU() bool {
	threads, _ := procfs.AllThreads(p.Pid()) // A process that has exited has none.
	return slices.ContainsFunc(threads[:min(len(threads), maxThreadsRead)], func(thread procfs.Proc) bool {
		stat, _ := thread.Stat()
		return stat.State == "R"
	})
}

// Resident returns the process's resident bytes, now and at their peak. Both are zero once it has gone.
func (p Process) Resident() (now, peak uint64) { return resident(p.Pid()) }

func resident(pid int) (now, peak uint64) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0
	}
	status, _ := process.NewStatus()
	return status.VmRSS, status.VmHWM
}

// DescendantBytes returns how much memory a worker's descendants add to its own. It is
// an overestimate while the total is under half of limit, and exact above that.
func DescendantBytes(worker int, descendants []int, limit uint64) (added uint64) {
	for _, pid := range descendants {
		now, _ := resident(pid)
		added += now
	}
	own, _ := resident(worker)
	if added == 0 || own+added < limit/2 {
		return added
	}
	// Forks share most of their pages. Counting each page once is slow, so it is left until it matters.
	var all uint64
	for _, pid := range append(descendants, worker) {
		if process, err := procfs.NewProc(pid); err == nil {
			pages, _ := process.ProcSMapsRollup()
			all += pages.Pss
		}
	}
	return max(all, own) - own
}
