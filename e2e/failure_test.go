package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAnExceptionArrivesWhole(t *testing.T) {
	c := start(t)
	c.deploy("fail", "--max-replicas=1")
	worker := c.awaitReplicas("fail", 1)[0].Pid
	_, err := c.Call(c.ctx, "fail", "naïve <input>")
	failure, ok := errors.AsType[*pb.Error](err)
	require.True(t, ok)
	assert.Equal(t, pb.ErrRaised, failure.Code)
	assert.Equal(t, "ValueError", failure.Exception.Type)
	assert.Equal(t, "naïve <input>", failure.Exception.Message)
	assert.Regexp(t, `^Traceback .*\n  File "fixtures.py", line \d+, in fail\n    raise ValueError\(message\)\n`, failure.Exception.Traceback)
	assert.Equal(t, worker, c.awaitReplicas("fail", 1)[0].Pid, "the replica carries on")
}

func TestACrashNamesItsCauseAndRunsAtMostRetriesMoreTimes(t *testing.T) {
	c := start(t)
	for _, row := range []struct {
		how     any
		retries int
		says    string
	}{{"segv", 1, "was killed by SIGSEGV"}, {3, 0, "exited with code 3"}, {0, 2, "exited with code 0"}} {
		c.deploy("die", fmt.Sprint("--retries=", row.retries))
		g := c.gate()
		_, err := c.Call(c.ctx, "die", row.how, g)
		require.ErrorIs(t, err, pb.ErrCrashed)
		require.ErrorContains(t, err, row.says)
		assert.Len(t, g.started(), 1+row.retries)
		c.awaitEvent("crash", row.says)
		c.awaitReplicas("die", 1)
		require.ErrorContains(t, err, "last words")
	}
}

func TestACrashCostsOnlyTheCallThatWasRunning(t *testing.T) {
	c := start(t)
	c.deploy("die_on", "--retries=0", "--max-replicas=1")
	inputs := slices.Repeat([]any{"live"}, 3000)
	inputs[1500], inputs[2900] = "die", "die"
	i := 0
	for result, err := range c.Map(c.ctx, "die_on", slices.Values(inputs)) {
		if inputs[i] == "die" {
			require.ErrorIs(t, err, pb.ErrCrashed)
		} else {
			require.NoError(t, err, "call %d, in the same pipeline", i)
			require.JSONEq(t, `"live"`, string(result.Data))
		}
		i++
	}
	assert.Len(t, inputs, i)
}

func TestAStuckCallTimesOutAndItsReplicaIsReplaced(t *testing.T) {
	c := start(t)
	c.deploy("work", "--timeout=2s", "--max-replicas=1")
	c.mapNumbers(c.Client, "work", 500) // So that calls are pipelined.
	stuck, g := c.awaitReplicas("work", 1)[0].Pid, c.gate()
	began := time.Now()
	wait := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	behind := c.background(c.Client, "work", 1)

	_, err := wait()
	require.ErrorIs(t, err, pb.ErrTimedOut)
	require.ErrorContains(t, err, "timeout of 2s")
	assert.GreaterOrEqual(t, time.Since(began), 2*time.Second)
	_, err = behind()
	require.NoError(t, err, "time in the queue does not count")
	assert.NotEqual(t, stuck, c.awaitReplicas("work", 1)[0].Pid)
	assert.False(t, alive(int(stuck)))
	assert.Len(t, g.started(), 1, "a time-out is not retried")
}

const loadsUnlessBroken = `import os
class Model:
    def __init__(self):
        with open(%[1]q + ".started", "a") as notes:
            notes.write("load\n")
        if os.path.exists(%[1]q):
            raise RuntimeError("no weights")
    def __call__(self):
        return "loaded"
`

func TestAnInitialiserThatRaisesFailsTheDeploy(t *testing.T) {
	c := start(t, "--threads=1")
	broken := c.gate()
	c.open(broken)
	said := c.refused("deploy", c.source(loadsUnlessBroken, broken)+":Model", "--min-replicas=1")
	assert.Contains(t, said, `raise RuntimeError("no weights")`)

	f := c.function("Model")
	assert.Equal(t, "failed", f.State)
	assert.Contains(t, f.Error, "RuntimeError: no weights")
	assert.Empty(t, f.Replicas)
	_, err := c.Call(c.ctx, "Model")
	require.ErrorIs(t, err, pb.ErrLoadFailed)
	c.deploy("echo") // The only thread is free.
	assert.Len(t, broken.started(), 1)
}

func TestAFunctionThatStopsLoadingFailsItsCallersAndRecovers(t *testing.T) {
	c := start(t)
	broken := c.gate()
	c.hotpin("deploy", c.source(loadsUnlessBroken, broken)+":Model", "--min-replicas=1")
	c.open(broken)
	c.signal(c.awaitReplicas("Model", 1)[0].Pid, syscall.SIGKILL)

	c.await("the failure to show", func() bool { return c.function("Model").GetState() == "failed" })
	_, err := c.Call(c.ctx, "Model")
	require.ErrorIs(t, err, pb.ErrLoadFailed)
	require.ErrorContains(t, err, "no weights")

	require.NoError(t, os.Remove(string(broken)))
	c.await("a call to succeed", func() bool {
		_, err := c.Call(c.ctx, "Model")
		return err == nil
	})
}

const loadsAtAGate = `import os, time
print("loading the model")
while not os.path.exists(%q):
    time.sleep(0.02)
def predict():
    return os.getpid()
`

func TestASlowLoadIsWaitedFor(t *testing.T) {
	c := start(t, "--heartbeat-timeout=2s")
	g := c.gate()
	file := c.source(loadsAtAGate, g) + ":predict"
	// loadSlowly holds the starting replica for longer than a member may be silent, with a call waiting.
	loadSlowly := func(notThis uint32) uint32 {
		var r *pb.ReplicaSummary
		c.await("a starting replica", func() bool {
			replicas := c.function("predict").GetReplicas()
			if len(replicas) == 1 {
				r = replicas[0]
			}
			return r.GetState() == "starting" && r.Pid != 0 && r.Pid != notThis
		})
		wait := c.background(c.Client, "predict")
		time.Sleep(3 * time.Second)
		assert.EqualValues(t, 1, c.function("predict").Queued)
		c.open(g)
		pid, err := wait()
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint(r.Pid), pid)
		return r.Pid
	}

	deploy := c.command("deploy", file, "--max-replicas=1")
	require.NoError(t, deploy.Start())
	first := loadSlowly(0)
	require.NoError(t, deploy.Wait())

	require.NoError(t, os.Remove(string(g)))
	c.signal(first, syscall.SIGKILL)
	loadSlowly(first)

	require.NoError(t, os.Remove(string(g)))
	said := c.refused("deploy", file, "--name=hasty", "--startup-timeout=300ms")
	assert.Contains(t, said, "startup_timeout of 300ms")
}

func (c *cluster) awaitGone(pids []int) {
	c.t.Helper()
	c.await(fmt.Sprint("the end of processes ", pids), func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestNoDescendantOutlivesItsWorkerOrItsNode(t *testing.T) {
	c := start(t, "--threads=1", "--gpus=0")
	c.deploy("spawn", "--name=bystander", "--min-replicas=1")
	c.deploy("spawn", "--gpus=1")
	bystander, family := call[[]int](c, "bystander"), call[[]int](c, "spawn")

	c.signal(uint32(family[0]), syscall.SIGKILL)
	next := call[[]int](c, "spawn")
	assert.False(t, slices.ContainsFunc(family, alive), "the GPU is given out only once its users are gone")
	for _, pid := range bystander {
		assert.True(t, alive(pid), "another replica's processes are spared")
	}

	c.signal(c.member("executor-1").Pid, syscall.SIGKILL)
	c.awaitGone(slices.Concat(bystander, next))
	call[[]int](c, "spawn")
}

func TestNoDescendantOutlivesAnExecutorThatRunsAlone(t *testing.T) {
	c := start(t, "--executors=0")
	executor := c.command("executor", "--name=alone", "--threads=1")
	require.NoError(t, executor.Start())
	c.await("it to join", func() bool { return c.member("alone") != nil })
	c.deploy("spawn")
	family := call[[]int](c, "spawn")
	c.signal(c.member("alone").Pid, syscall.SIGKILL)
	require.Error(t, executor.Wait())
	c.awaitGone(family)
}

func TestARedeployTakesOverOnlyIfItLoads(t *testing.T) {
	c := start(t)
	c.hotpin("deploy", c.source("def f(n): return n")+":f")
	var load errgroup.Group
	stop := make(chan struct{})
	load.Go(func() error {
		for {
			select {
			case <-stop:
				return nil
			default:
				if _, err := c.Call(c.ctx, "f", 1); err != nil {
					return err
				}
			}
		}
	})
	assert.Contains(t, c.refused("deploy", c.source("def f(n) return")+":f"), "SyntaxError")
	assert.Equal(t, 1, call[int](c, "f", 1))
	assert.Equal(t, "ready", c.function("f").State)
	c.hotpin("deploy", c.source("def f(n): return -n")+":f")
	assert.Equal(t, -1, call[int](c, "f", 1))
	c.awaitEvent("unpin", "version 1 has been replaced")
	close(stop)
	require.NoError(t, load.Wait())
}
