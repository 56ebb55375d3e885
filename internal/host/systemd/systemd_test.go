package systemd

import (
	"context"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/internal/testkit"
)

func TestTheWatchdogIsNotPingedWhileWorkIsStuck(t *testing.T) {
	manager := testkit.NewServiceManager(t)
	t.Setenv("NOTIFY_SOCKET", manager.Socket)
	t.Setenv("WATCHDOG_USEC", "3000")
	ctx, cancel := context.WithCancel(t.Context())
	looks := []time.Duration{0, time.Millisecond, time.Hour, 0}
	Notify(ctx, func() bool { return true }, func() (stuckFor time.Duration) {
		if len(looks) == 0 {
			cancel()
			return time.Hour
		}
		_, _ = daemon.SdNotify(false, "look")
		stuckFor, looks = looks[0], looks[1:]
		return stuckFor
	})
	assert.Equal(t, []string{"READY=1", "look", "WATCHDOG=1", "look", "look", "look", "WATCHDOG=1"}, manager.Hear(7))
}
