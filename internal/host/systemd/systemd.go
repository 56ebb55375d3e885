// Package systemd tells the service manager, if there is one, that a process is ready and healthy.
package systemd

import (
	"context"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const readyPoll = 20 * time.Millisecond

// Variables are the environment variables by which a process finds its service manager.
// Children must not inherit them, or they could report for their parent.
var Variables = []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}

// Notify notifies systemd once ready returns true, and then pings the watchdog until ctx ends. It
// skips a ping if stuckFor, which may be nil, shows that some work has been stuck since the last
// one. It blocks while systemd does not read, so nothing should wait for it.
func Notify(ctx context.Context, ready func() bool, stuckFor func() time.Duration) {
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
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // If the message is lost, systemd times out by itself.
	limit, _ := daemon.SdWatchdogEnabled(false)
	for period := limit / 3; period > 0 && pause(period); {
		if stuckFor == nil || stuckFor() < period {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}
}
