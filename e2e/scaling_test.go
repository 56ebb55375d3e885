package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

func (c *cluster) awaitExplanation(function, pattern string) {
	c.t.Helper()
	c.await("an explanation like "+pattern, func() bool {
		said, _ := c.command("explain", function).Output()
		return regexp.MustCompile(pattern).Match(said)
	})
}

// The monitor's own tests cover its decisions. These steps need real workers, and what the other tiers report of them.
func TestScaling(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.subtest("idle replicas go and a long call stays", idleReplicasGo)
	c.subtest("calls around the removal of the last replica run once", callsMeetRemovals)
	c.subtest("a cluster explains itself and exports its calls", explainAndTrace)
	c.subtest("a function that is starved of CPU is not taken to wait", starvedOfCPU)
}

func idleReplicasGo(t *testing.T, c *cluster) {
	c.deploy("work", "--idle-timeout=500ms", "--max-replicas=6")
	long, short := c.gate(), c.gate()
	wait := c.background(c.Client, "work", long)
	c.awaitStarted(long, 1)
	for range 5 {
		c.background(c.Client, "work", short)
	}
	c.awaitStarted(short, 5)
	c.open(short)

	left := c.awaitReplicas("work", 1)
	assert.Equal(t, []string{fmt.Sprint(left[0].Pid)}, long.started())
	c.await("its thread to show as busy", func() bool { return c.member(left[0].Node).Threads[left[0].Thread].Utilization > 0.9 })
	c.open(long)
	_, err := wait()
	require.NoError(t, err)
	assert.Len(t, long.started(), 1, "it ran once")

	c.awaitReplicas("work", 0)
	assert.Equal(t, "idle", c.function("work").State)
	c.awaitEvent("unpin", "idle for its idle_timeout of 500ms")
	assert.Equal(t, 5, call[int](c, "work", 5), "a call wakes it")
}

// Most of these calls come just after a removal. Few reach the replica that is going, which [redeployWithNoRoom] makes sure of.
func callsMeetRemovals(t *testing.T, c *cluster) {
	const functions, calls = 6, 15
	runs := string(c.gate())
	unpinsBefore := len(c.events("unpin"))
	var callers sync.WaitGroup
	for f := range functions {
		name := fmt.Sprint("f", f)
		c.deploy("counted", "--name", name, "--idle-timeout=20ms", "--retries=0")
		callers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(f)))
			for n := f * calls; n < (f+1)*calls; n++ {
				time.Sleep(time.Duration(random.Int64N(int64(250 * time.Millisecond)))) // The timing is the input here.
				result, err := c.Call(c.ctx, name, runs, n)
				assert.Equal(t, fmt.Sprint(n), string(result.Data), err)
			}
		})
	}
	callers.Wait()
	notes, err := os.ReadFile(runs)
	require.NoError(t, err)
	assert.Len(t, strings.Fields(string(notes)), functions*calls)
	assert.Greater(t, len(c.events("unpin"))-unpinsBefore, 2*functions, "replicas went between calls, and not only after the deploys and the last calls")
}

func explainAndTrace(t *testing.T, c *cluster) {
	c.deploy("nap", "--max-replicas=1")
	g := c.gate()
	c.deploy("work", "--name=gated", "--max-replicas=1")
	for range 3 {
		c.background(c.Client, "gated", g)
	}
	c.awaitExplanation("gated", `gated has 1 replica, under the adaptive policy.
Measured: .*a replica starts in .*; a replica holds .*iB
Wanted: +1, because .*
Limit: +max_replicas is 1, and it would take 3
Next: +replicas follow the load`)
	c.open(g)

	call[int](c, "nap", 0.2)
	_, err := c.connect(c.file.Schedulers[1].Address).Call(c.ctx, "nap", 0.2)
	require.NoError(t, err)
	c.awaitExplanation("nap", `a call takes \d{3}ms`)
	path := filepath.Join(t.TempDir(), "calls.csv")
	require.NoError(t, os.WriteFile(path, []byte(c.hotpin("trace", "nap")), 0o600))
	exported, err := trace.Read(path)
	require.NoError(t, err)
	require.Len(t, exported[0].Calls, 2, "one from each scheduler")
	assert.GreaterOrEqual(t, exported[0].Calls[1].Duration, 200*time.Millisecond)
}

func starvedOfCPU(t *testing.T, c *cluster) {
	c.hotpin("deploy", c.source(`
import os, subprocess, threading

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rivals = [subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) for _ in range(3)]

def spin():
    while True:
        pass

def starved():
    thread = threading.Thread(target=spin)
    thread.start()
    thread.join()
`)+":starved", "--max-replicas=1")
	c.background(c.Client, "starved")
	c.awaitExplanation("starved", "calls mostly")
	assert.Contains(t, c.hotpin("explain", "starved"), "calls mostly compute")
}
