// Package systemd tells the service manager, if there is one, that a process is ready and that it is well.
package systemd

import (
	"context"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const readyPoll = 20 * time.Millisecond

// Variables are those by which a process finds its manager. A child that must not speak for it does not get them.
var Variables = []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}

// Attend says when ready first holds, and pings the watchdog until ctx ends.
// It leaves out each ping for which some work has been stuck since the one before. StuckFor may be nil.
// It blocks while the manager does not read, so nothing should wait for it.
func Attend(ctx context.Context, ready func() bool, stuckFor func() time.Duration) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	pause := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-ctx.Done():
			return false
		}
	}
	for !ready() {
		if !pause(readyPoll) {
			return
		}
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // A manager that does not hear has its own time-outs.
	limit, _ := daemon.SdWatchdogEnabled(false)
	for period := limit / 3; period > 0 && pause(period); {
		if stuckFor == nil || stuckFor() < period {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}
}
