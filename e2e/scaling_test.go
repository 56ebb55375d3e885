package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestWaitingCallsGetReplicasOfTheirOwn(t *testing.T) {
	c := start(t)
	c.deploy("work", "--max-replicas=4")
	g := c.gate()
	waits := []func() (string, error){c.background(c.Client, "work", g)}
	c.awaitStarted(g, 1)
	for range 3 {
		waits = append(waits, c.background(c.Client, "work", g))
	}
	c.awaitStarted(g, 4) // All at once, since none can end.
	c.open(g)
	workers := map[string]bool{}
	for _, wait := range waits {
		pid, err := wait()
		require.NoError(t, err)
		workers[pid] = true
	}
	assert.Len(t, workers, 4)
	for _, pin := range c.events("pin")[1:] {
		assert.Regexp(t, `^\d calls? waiting, with \d of its replicas busy|besides \d calls? running`, pin.Reason)
	}
}

func TestIdleReplicasGoAndALongCallStays(t *testing.T) {
	c := start(t)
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

func TestReplicasFallToMinReplicas(t *testing.T) {
	c := start(t)
	c.deploy("work", "--idle-timeout=100ms", "--min-replicas=2", "--max-replicas=4")
	g := c.gate()
	for range 4 {
		c.background(c.Client, "work", g)
	}
	c.awaitStarted(g, 4)
	c.open(g)
	c.awaitReplicas("work", 2)
	c.deploy("echo", "--idle-timeout=1s") // By the time that this goes, the others have long been idle.
	c.awaitReplicas("echo", 0)
	assert.Len(t, c.function("work").Replicas, 2)
}

func TestASteadyCallerWithNoQueueGetsReplicasByItsRate(t *testing.T) {
	c := start(t, "--policy=threshold")
	c.deploy("nap")
	c.await("a rise", func() bool {
		call[int](c, "nap", 2) // Long beside the look at the events, during which the replica is idle.
		return len(c.events("pin")) > 1
	})
	assert.Regexp(t, `calls in .* is over 70% of the|utilization is .*, over 0.9`, c.events("pin")[1].Reason)
}

func TestCallsAroundTheRemovalOfTheLastReplicaRunOnce(t *testing.T) {
	const functions, calls = 6, 40
	c := start(t)
	runs := string(c.gate())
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
	assert.Greater(t, len(c.events("unpin")), functions, "the calls did meet removals")
}

func TestACPUBoundFunctionStopsAtTheCPUs(t *testing.T) {
	cpus := runtime.GOMAXPROCS(0)
	c := start(t, fmt.Sprint("--threads=", 2*cpus+2))
	c.deploy("spin", "--idle-timeout=1h") // None goes, so its pins are its replicas.
	for _, err := range c.Map(c.ctx, "spin", slices.Values(slices.Repeat([]any{0.1}, 20*cpus))) {
		require.NoError(t, err)
	}
	assert.LessOrEqual(t, len(c.events("pin")), cpus)
	c.awaitEvent("limit", "CPU-bound")
}

func TestAFunctionThatIsStarvedOfCPUIsNotTakenToWait(t *testing.T) {
	c := start(t)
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

func TestFunctionsTakeTurnsOnOneThread(t *testing.T) {
	c := start(t, "--threads=1")
	c.deploy("nap", "--name=busy")
	c.deploy("echo")
	c.awaitEvent("unpin", "evicted for echo")

	var wait func() (string, error)
	served := make(chan struct{})
	for _, err := range c.Map(c.ctx, "busy", endless(0.02)) {
		require.NoError(t, err)
		if wait == nil {
			wait = c.background(c.Client, "echo", 1)
			go func() { _, _ = wait(); close(served) }()
		}
		select {
		case <-served:
			_, err := wait()
			require.NoError(t, err, "it is served although the other never rests")
			return
		default:
		}
	}
}

func TestACallWithNowhereToRunFails(t *testing.T) {
	c := start(t, "--threads=1")
	c.deploy("echo")
	c.deploy("nap", "--min-replicas=1")
	_, err := c.Call(c.ctx, "echo")
	require.ErrorIs(t, err, pb.ErrNoCapacity)
	require.ErrorContains(t, err, "min_replicas of other functions hold every cpu thread")
	assert.Contains(t, c.refused("deploy", fixtures+":device", "--gpus=1"), "no executor that is up has a GPU")
}
