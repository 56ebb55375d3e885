package lease

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// maxPauseWait bounds the wait for a process to stop. One that is waiting for a disk stops only afterwards.
const maxPauseWait = time.Second

// Pause stops some processes, and waits until they have stopped. Resume leaves alone those that were stopped already.
func Pause(pids []int) (resume func()) {
	var paused []*os.Process
	for _, pid := range pids {
		if pid == os.Getpid() || isStopped(pid) {
			continue
		}
		process, _ := os.FindProcess(pid) // It never fails on Linux. The result is safe from a reuse of the pid.
		if process.Signal(syscall.SIGSTOP) == nil {
			paused = append(paused, process)
		}
	}
	began := time.Now()
	for _, process := range paused {
		for !isStopped(process.Pid) && time.Since(began) < maxPauseWait {
			time.Sleep(200 * time.Microsecond)
		}
	}
	return func() {
		for _, process := range paused {
			_ = process.Signal(syscall.SIGCONT) // It fails only if the process has gone.
			_ = process.Release()
		}
	}
}

// isStopped reports whether each of a process's OS threads is stopped or has exited.
func isStopped(pid int) bool {
	threads, _ := procfs.AllThreads(pid)
	return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && !slices.Contains([]string{"T", "t", "Z", "X"}, stat.State)
	})
}
