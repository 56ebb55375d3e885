// Package isolate holds processes to their CPUs and their memory. Affinity does
// that everywhere. Where a cgroup v2 is delegated, the kernel also enforces it.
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

	"github.com/hotpin/hotpin/internal/host/topology"
)

// Cgroup is where one replica's processes are held. It belongs to one goroutine at a time.
type Cgroup struct {
	cgroup cgroup // Empty without cgroups.
	nice   int
	// outweighs says that its session has yet to be given its nice.
	outweighs bool
	leader    int
}

// Admit takes in a new process, which leads its own session, before it has run any of the user's code.
func (c *Cgroup) Admit(pid int, cpus cpuset.CPUSet) error {
	c.leader, c.outweighs = pid, c.nice > 0
	_, err := c.Hold([]int{pid}, cpus)
	if own, failed := unix.Getpriority(unix.PRIO_PROCESS, 0); c.nice > 0 && failed == nil {
		const bias = 20 // The system call returns this less the nice.
		err = errors.Join(err, ignoreGone(unix.Setpriority(unix.PRIO_PGRP, pid, bias-own+c.nice)))
	}
	return err
}

// Hold puts every thread of some processes on some CPUs, and returns how many were elsewhere.
func (c *Cgroup) Hold(pids []int, cpus cpuset.CPUSet) (moved int, err error) {
	if c.outweighs {
		// Where the kernel groups by session, nice counts only within one. It lets a user who is not root set one session's in each 100 ms.
		refusal := os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", c.leader), []byte(strconv.Itoa(c.nice)), 0)
		c.outweighs = errors.Is(refusal, syscall.EAGAIN)
	}
	if c.cgroup != "" {
		err = c.cgroup.hold(pids, cpus)
	}
	for _, pid := range pids {
		n, failed := SetAffinity(pid, cpus)
		moved, err = moved+n, errors.Join(err, failed)
	}
	return moved, err
}

// Settled reports whether nothing is left for a later [Cgroup.Hold] to do.
func (c *Cgroup) Settled() bool { return !c.outweighs }

// SetAffinity puts every thread of a process on some CPUs, and returns how many were elsewhere.
func SetAffinity(pid int, cpus cpuset.CPUSet) (moved int, err error) {
	want := topology.Mask(cpus)
	threads, _ := procfs.AllThreads(pid) // One that has exited has none.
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

func ignoreGone(err error) error {
	if errors.Is(err, syscall.ESRCH) {
		return nil
	}
	return err
}
