package awake

import (
	"time"

	"golang.org/x/sys/unix"
)

// machineStart returns the time of the first beat. So all a machine's processes have the same beats, and other machines have others.
func machineStart() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // If it fails, the process has beats of its own.
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// Align shortens a pause so that it ends on a beat, which comes twice a second. Waking up costs an idle process more than
// its periodic work does, and loops that pause in this way all wake together. A pause is never made longer. It is left as
// it is if no beat falls within it, or the process is not watched.
func Align(pause time.Duration) time.Duration {
	if last := latest.Load(); last != nil {
		return align(pause, time.Since(last.firstBeat))
	}
	return pause
}

func align(pause, sinceFirstBeat time.Duration) time.Duration {
	if late := (sinceFirstBeat + pause) % beat; late < pause {
		return pause - late
	}
	return pause
}
