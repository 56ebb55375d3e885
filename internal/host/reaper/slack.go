package reaper

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// defaultTimerSlack is the kernel's default.
const defaultTimerSlack = 50 * time.Microsecond

// withTimerSlack runs start on a thread whose timers may be late by slack. A
// process takes its slack from the thread that starts it, and cannot later
// change that of threads that its runtime has already made.
func withTimerSlack(slack time.Duration, start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if own, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // A failure costs only some wake-ups.
		defer unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0) //nolint:errcheck // As above.
	}
	return start()
}
