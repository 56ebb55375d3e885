package awake

import (
	"time"

	"golang.org/x/sys/unix"
)

// firstBeat is when the machine started. All its processes have the same beats, and other machines have others.
var firstBeat = func() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // If it fails, the process has beats of its own.
	return time.Now().Add(-time.Duration(uptime.Nano()))
}()

// Align shortens a pause so that it ends on a beat, which comes twice a second. Waking up costs an idle process more than
// its periodic work does, and loops that pause in this way all wake together. A pause is never made longer. It is left as
// it is if no beat falls within it, or the process is not watched.
func Align(pause time.Duration) time.Duration {
	if latest.Load() == nil {
		return pause
	}
	return align(pause, time.Since(firstBeat))
}

func align(pause, sinceFirstBeat time.Duration) time.Duration {
	if late := (sinceFirstBeat + pause) % beat; late < pause {
		return pause - late
	}
	return pause
}
