package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	pb "github.com/hotpin/hotpin/messages"
)

func TestFailuresOfAFunction(t *testing.T) {
	c := start(t)
	c.subtest("an exception arrives whole", exceptionArrivesWhole)
	c.subtest("a crash names its cause and runs at most retries more times", crashNamesItsCause)
	c.subtest("a crash costs only the call that was running", crashCostsOneCall)
	c.subtest("a stuck call times out and its replica is replaced", stuckCallTimesOut)
	c.subtest("a function that stops loading fails its callers and recovers", brokenLoadRecovers)
	c.subtest("a redeploy takes over only if it loads", redeployMustLoad)
}

func exceptionArrivesWhole(t *testing.T, c *cluster) {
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

func crashNamesItsCause(t *testing.T, c *cluster) {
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

func crashCostsOneCall(t *testing.T, c *cluster) {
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

func stuckCallTimesOut(t *testing.T, c *cluster) {
	c.deploy("work", "--timeout=1s", "--max-replicas=1")
	stuck, g := c.awaitReplicas("work", 1)[0].Pid, c.gate()
	_, err := c.Call(c.ctx, "work", g)
	require.ErrorIs(t, err, pb.ErrTimedOut)
	require.ErrorContains(t, err, "timeout of 1s")
	assert.Equal(t, 1, call[int](c, "work", 1))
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

func failedLoadFreesItsThread(t *testing.T, c *cluster) {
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
	c.deploy("echo") // The only CPU thread is free.
	assert.Len(t, broken.started(), 1)
}

func brokenLoadRecovers(t *testing.T, c *cluster) {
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
	c.open(g)
	c.hotpin("deploy", file, "--name=replaced", "--max-replicas=1")
	require.NoError(t, os.Remove(string(g)))
	killed := c.awaitReplicas("replaced", 1)[0].Pid
	c.signal(killed, syscall.SIGKILL)
	deploy := c.command("deploy", file, "--name=first", "--max-replicas=1")
	require.NoError(t, deploy.Start())

	pids, waits := map[string]uint32{}, map[string]func() (string, error){}
	for _, name := range []string{"first", "replaced"} {
		c.await("a starting replica of "+name, func() bool {
			replicas := c.function(name).GetReplicas()
			if len(replicas) == 1 && replicas[0].State == "starting" && replicas[0].Pid != killed {
				pids[name] = replicas[0].Pid
			}
			return pids[name] != 0
		})
		waits[name] = c.background(c.Client, name)
	}
	silenceLimit := time.After(3 * time.Second) // Both loads outlast the time for which a member may be silent.
	assert.Contains(t, c.refused("deploy", file, "--name=hasty", "--startup-timeout=300ms"), "startup_timeout of 300ms")
	<-silenceLimit
	for name := range waits {
		assert.EqualValues(t, 1, c.function(name).Queued, name)
	}
	c.open(g)
	for name, wait := range waits {
		pid, err := wait()
		require.NoError(t, err, name)
		assert.Equal(t, fmt.Sprint(pids[name]), pid, name)
	}
	require.NoError(t, deploy.Wait())
}

func (c *cluster) awaitGone(pids []int) {
	c.t.Helper()
	c.await(fmt.Sprint("the end of processes ", pids), func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestAReplicaLeavesNothingBehind(t *testing.T) {
	c := start(t, "--threads=1", "--gpus=0")
	c.subtest("an initialiser that raises fails the deploy", failedLoadFreesItsThread)
	c.subtest("no descendant outlives its worker or its node", descendantsEndWithTheirWorker)
	c.subtest("no descendant outlives an executor that runs alone", descendantsEndWithALoneExecutor)
}

func descendantsEndWithTheirWorker(t *testing.T, c *cluster) {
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

func descendantsEndWithALoneExecutor(t *testing.T, c *cluster) {
	c.hotpin("delete", "bystander")
	c.hotpin("delete", "spawn")
	c.hotpin("drain", "executor-1")
	executor := c.command("executor", "--name=alone", "--threads=1")
	require.NoError(t, executor.Start())
	c.await("it to join", func() bool { return c.member("alone") != nil })
	c.deploy("spawn")
	family := call[[]int](c, "spawn")
	c.signal(c.member("alone").Pid, syscall.SIGKILL)
	require.Error(t, executor.Wait())
	c.awaitGone(family)
}

func redeployMustLoad(t *testing.T, c *cluster) {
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
	c.await("the first version to be unpinned", func() bool {
		return slices.ContainsFunc(c.events("unpin"), func(e *pb.Event) bool {
			return e.Function == "f" && strings.Contains(e.Reason, "version 1 has been replaced") // An earlier subtest has replaced another function.
		})
	})
	close(stop)
	require.NoError(t, load.Wait())
}
