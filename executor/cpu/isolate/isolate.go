// Package isolate confines processes to their CPUs and their memory. It always sets their CPU affinity.
// Where a cgroup v2 is delegated to hotpin, it also has the kernel enforce both limits.
package isolate

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
)

// Cgroup confines one replica's processes, by affinity alone if cgroups are unavailable. It belongs to one goroutine at a time.
type Cgroup struct {
	dir  cgroupDir // Empty if cgroups are unavailable.
	nice int
	// autogroupPending is true until the nice value has been set on the autogroup of the worker's session.
	autogroupPending bool
	workerPid        int
}

// AddWorker confines a new process, which leads its own session, before it has run any of the user's code.
func (c *Cgroup) AddWorker(pid int, cpus cpuset.CPUSet) error {
	c.workerPid, c.autogroupPending = pid, c.nice > 0
	_, err := c.Confine([]int{pid}, cpus)
	if own, failed := unix.Getpriority(unix.PRIO_PROCESS, 0); c.nice > 0 && failed == nil {
		const bias = 20 // getpriority returns 20 minus the nice value.
		err = errors.Join(err, ignoreGone(unix.Setpriority(unix.PRIO_PGRP, pid, bias-own+c.nice)))
	}
	return err
}

// Confine puts every OS thread of some processes on some CPUs, and returns how many threads it moved.
func (c *Cgroup) Confine(pids []int, cpus cpuset.CPUSet) (moved int, err error) {
	if c.autogroupPending {
		// Where the kernel groups processes by session, a process's nice value counts only within its session, so the
		// session needs one too. A user other than root may set only one session's in each 100 ms.
		refusal := os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", c.workerPid), []byte(strconv.Itoa(c.nice)), 0)
		c.autogroupPending = errors.Is(refusal, syscall.EAGAIN)
	}
	if c.dir != "" {
		err = c.dir.confine(pids, cpus)
	}
	for _, pid := range pids {
		n, failed := SetAffinity(pid, cpus)
		moved, err = moved+n, errors.Join(err, failed)
	}
	return moved, err
}

// Settled reports whether nothing is left for a later [Cgroup.Confine] to do.
func (c *Cgroup) Settled() bool { return !c.autogroupPending }

// SetAffinity puts every OS thread of a process on some CPUs, and returns how many threads it moved.
func SetAffinity(pid int, cpus cpuset.CPUSet) (moved int, err error) {
	want := topology.Mask(cpus)
	threads, _ := procfs.AllThreads(pid) // A process that has exited has none.
	for _, thread := range threads {
		var have unix.CPUSet
		if unix.SchedGetaffinity(thread.PID, &have) != nil || have == want {
			continue
		}
		if err := ignoreGone(unix.SchedSetaffinity(thread.PID, &want)); err != nil {
			return moved, fmt.Errorf("put process %d on CPUs %s: %w", pid, cpus, err)
		}
		moved++
	}
	return moved, nil
}

// MaxPasses bounds how often a move is repeated to catch the threads and processes that were started during it.
const MaxPasses = 4

// ConfineSelf is [SetAffinity] for this process.
func ConfineSelf(cpus cpuset.CPUSet) (moved int, err error) {
	for range MaxPasses {
		n, err := SetAffinity(os.Getpid(), cpus)
		if moved += n; n == 0 || err != nil {
			return moved, err
		}
	}
	return moved, nil
}

func ignoreGone(err error) error {
	if errors.Is(err, syscall.ESRCH) {
		return nil
	}
	return err
}
