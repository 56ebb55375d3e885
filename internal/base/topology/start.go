package topology

import (
	"runtime"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// Mask converts a set of CPUs to the kernel's form.
func Mask(cpus cpuset.CPUSet) (mask unix.CPUSet) {
	for _, id := range cpus.UnsortedList() {
		mask.Set(id)
	}
	return mask
}

// StartOn calls start on the given CPUs, so that a process that it starts has that affinity from its first instruction.
func StartOn(cpus cpuset.CPUSet, start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &own); err != nil {
		return err
	}
	if err := unix.SchedSetaffinity(0, new(Mask(cpus))); err != nil {
		return err
	}
	defer unix.SchedSetaffinity(0, &own) //nolint:errcheck // It had those a moment ago.
	return start()
}
