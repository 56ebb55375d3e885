package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/trace"
)

func evenly(from, to time.Duration, rate float64, run time.Duration) (calls []trace.Call) {
	for at := from; at < to; at += time.Duration(float64(time.Second) / rate) {
		calls = append(calls, trace.Call{Arrival: at, Duration: run})
	}
	return calls
}

// replay makes each call of the fixture "nap" at its time, whatever has become of the others, and returns how long each waited.
func (c *cluster) replay(functions ...trace.Function) (waits [][]time.Duration) {
	var calls sync.WaitGroup
	defer calls.Wait()
	start := time.Now()
	for _, f := range functions {
		waited := make([]time.Duration, len(f.Calls))
		waits = append(waits, waited)
		for i, call := range f.Calls {
			calls.Go(func() {
				time.Sleep(call.Arrival - time.Since(start)) // The timing is the input here.
				if _, err := c.Call(c.ctx, f.Name, call.Duration.Seconds()); err != nil {
					c.t.Error(err)
				}
				waited[i] = time.Since(start) - call.Arrival - call.Duration
			})
		}
	}
	return waits
}

// watchReplicas counts those that are starting or ready, often, for as long as work takes.
func (c *cluster) watchReplicas(work func(), sample func(count int, since time.Duration)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for last := time.Now(); ; last = time.Now() {
		select {
		case <-done:
			return
		case <-time.After(100 * time.Millisecond):
		}
		status, _ := c.Status(c.ctx)
		count := 0
		for _, f := range status.GetFunctions() {
			for _, r := range f.Replicas {
				if r.State != "draining" {
					count++
				}
			}
		}
		sample(count, time.Since(last))
	}
}

// It is not parallel, because its calls must come evenly.
func TestASteadyLoadGetsASteadyNumberOfReplicas(t *testing.T) {
	c := newCluster(t)
	c.up("--threads=16")
	c.deploy("nap")
	var counts []int
	c.watchReplicas(func() { c.replay(trace.Function{Name: "nap", Calls: evenly(0, 50*time.Second, 5, time.Second)}) },
		func(count int, _ time.Duration) { counts = append(counts, count) })
	settled := counts[len(counts)/2 : len(counts)*9/10]
	assert.GreaterOrEqual(t, slices.Min(settled), 5)
	assert.LessOrEqual(t, slices.Max(settled), slices.Min(settled)+1, counts)
	assert.LessOrEqual(t, slices.Max(settled), 8, counts)
}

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
