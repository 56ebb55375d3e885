package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// numbered is the fixture "steady", but says which version it is when it is asked.
const numbered = `def steady(n):
    return %s if n == "version" else n
`

func TestCanaries(t *testing.T) {
	c := start(t, "--monitors=2")
	c.hotpin("deploy", c.source(numbered, "1")+":steady")
	c.subtest("a canary, a new leader, a promotion and a rollback fail no call", canaryUnderLoad)
	c.subtest("a canary that always raises goes within 30 calls", canaryThatRaises)
}

// versionsOfCalls calls steady one call at a time, which would take a lease, and counts the versions that answer.
func (c *cluster) versionsOfCalls(calls int) map[int]int {
	versions := map[int]int{}
	for range calls {
		versions[call[int](c, "steady", "version")]++
	}
	return versions
}

func canaryUnderLoad(t *testing.T, c *cluster) {
	load := c.startLoad()
	assert.Contains(t, c.refused("deploy", c.source(numbered, "2")+":steady", "--canary=10"), "such as 10%")
	assert.Contains(t, c.hotpin("deploy", c.source(numbered, "2")+":steady", "--canary=25%"), "It is a canary, with 25% of the calls")
	assert.InDelta(t, 150, c.versionsOfCalls(600)[2], 65)
	mapped := 0
	for result, err := range c.Map(c.ctx, "steady", slices.Values(slices.Repeat([]any{"version"}, 600))) {
		if require.NoError(t, err); string(result.Data) == "2" {
			mapped++
		}
	}
	assert.InDelta(t, 150, mapped, 65)
	c.await("the canary's calls to be counted", func() bool { return c.function("steady").Split[1].Calls > 100 })
	assert.Regexp(t, `steady +1 +75% +\d+ +\d+ +0 \(0.0%\) .*s\nsteady +2, canary +25% +\d+ +\d+ +0 \(0.0%\) .*s\n`, c.hotpin("status"))

	leader := c.member("monitor-1")
	if !leader.Leader {
		leader = c.member("monitor-2")
	}
	c.signal(leader.Pid, syscall.SIGKILL)
	c.await("a new leader to count the canary's calls", func() bool {
		split := c.function("steady").GetSplit()
		return split != nil && split[1].Calls > 0 && c.member(leader.Name).GetPid() != leader.Pid
	})
	assert.Len(t, c.versionsOfCalls(100), 2)

	assert.Contains(t, c.hotpin("promote", "steady"), "steady is ready: version 2")
	load.goesOn()
	assert.Equal(t, map[int]int{2: 100}, c.versionsOfCalls(100))
	c.hotpin("deploy", c.source(numbered, "3")+":steady", "--canary=50%")
	load.goesOn()
	assert.Regexp(t, `\n3 +50% .*\n2 +50% .*\n1 +- `, c.hotpin("versions", "steady"))
	assert.Contains(t, c.hotpin("rollback", "steady"), "version 3, is withdrawn")
	load.goesOn()
	assert.Equal(t, map[int]int{2: 100}, c.versionsOfCalls(100))
	load.stop()
}

func canaryThatRaises(t *testing.T, c *cluster) {
	for version := 4; version <= 5; version++ {
		through := c.Client // By now it sends straight to the executors.
		if version == 5 {
			through = c.connect(c.file.Schedulers[0].Address)
		}
		c.hotpin("deploy", c.source(numbered, "1/0")+":steady", "--canary=10%")
		failed := 0
		for _, err := range through.Map(c.ctx, "steady", slices.Values(slices.Repeat([]any{"version"}, 3000))) {
			if err != nil {
				require.ErrorContains(t, err, "ZeroDivisionError")
				failed++
			}
		}
		assert.LessOrEqual(t, failed, 30)
		event := c.awaitEvent("withdrawal", fmt.Sprintf("version %d, is withdrawn", version))
		assert.Regexp(t, `it failed \d+ of \d+ calls, while version 2 failed 0 of \d+`, event.Reason)
		t.Logf("%d calls failed; %s", failed, event.Reason)
		assert.Empty(t, c.function("steady").Split)
	}
}
