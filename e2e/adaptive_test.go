package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

func TestAClusterExplainsItselfAcrossLeadersAndExportsItsCalls(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("nap", "--max-replicas=1")
	g := c.gate()
	c.deploy("work", "--max-replicas=1")
	for range 3 {
		c.background(c.Client, "work", g)
	}
	c.awaitExplanation("work", `work has 1 replica, under the adaptive policy.
Measured: .*a replica starts in .*; a replica holds .*iB
Wanted: +1, because .*
Limit: +max_replicas is 1, and it would take 3
Next: +replicas follow the load`)
	c.open(g)

	call[int](c, "nap", 0.2)
	_, err := c.connect(c.doors.Schedulers[1].Address).Call(c.ctx, "nap", 0.2)
	require.NoError(t, err)
	const learned = `a call takes \d{3}ms`
	c.awaitExplanation("nap", learned)
	path := filepath.Join(t.TempDir(), "calls.csv")
	require.NoError(t, os.WriteFile(path, []byte(c.hotpin("trace", "nap")), 0o600))
	exported, err := trace.Read(path)
	require.NoError(t, err)
	require.Len(t, exported[0].Calls, 2, "one from each scheduler")
	assert.GreaterOrEqual(t, exported[0].Calls[1].Duration, 200*time.Millisecond)

	c.awaitExplanation("nap", `the last call was ([6-9]|\d\d)[.\d]*s ago`) // By when it has been stored.
	c.signal(c.leader().Pid, syscall.SIGKILL)
	c.awaitExplanation("nap", learned)
}

func (c *cluster) awaitExplanation(function, pattern string) {
	c.t.Helper()
	c.await("an explanation like "+pattern, func() bool {
		said, _ := c.command("explain", function).Output()
		return regexp.MustCompile(pattern).Match(said)
	})
}
