package e2e

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/simulate"
	"github.com/hotpin/hotpin/internal/simulate/trace"
	pb "github.com/hotpin/hotpin/messages"
)

// sleeper imports nothing else, where the fixtures take three times as long to load.
const sleeper = "from time import sleep as nap"

// BenchmarkStep times how long after a rise from 5 to 150 calls a second the last late call comes.
func BenchmarkStep(b *testing.B) {
	const step, run = 10 * time.Second, 50 * time.Millisecond
	report(b, time.Second, func(c *cluster) (recovery time.Duration) {
		c.up("--threads=16")
		c.hotpin("deploy", c.source(sleeper)+":nap")
		calls := append(evenly(0, step, 5, run), evenly(step, step+5*time.Second, 150, run)...)
		for i, wait := range c.replay(trace.Function{Name: "nap", Calls: calls})[0] {
			if wait > pb.DefaultTargetWait {
				recovery = max(recovery, calls[i].Arrival+wait-step)
			}
		}
		return recovery
	})
}

// BenchmarkAgreement replays two minutes of calls live, and then simulates the cluster's own record of them.
func BenchmarkAgreement(b *testing.B) {
	const length = 2 * time.Minute
	random := rand.New(rand.NewPCG(1, 1))
	atRandom := func(rate func(at float64) float64, meanRun float64) (calls []trace.Call) {
		for at := 0.0; at < length.Seconds(); at += random.ExpFloat64() / rate(at) {
			calls = append(calls, trace.Call{Arrival: time.Duration(at * 1e9), Duration: time.Duration(random.ExpFloat64() * meanRun * 1e9)})
		}
		return calls
	}
	functions := []trace.Function{
		{Name: "waves", Calls: atRandom(func(at float64) float64 { return 16 + 14*math.Sin(at/8) }, 0.2)},
		{Name: "sparse", Calls: atRandom(func(float64) float64 { return 0.2 }, 1)},
		{Name: "batches", Calls: slices.Repeat(evenly(0, length, 0.1, 500*time.Millisecond), 5)},
	}
	for b.Loop() {
		c := newCluster(b)
		c.up("--threads=64")
		for _, f := range functions {
			c.hotpin("deploy", c.source(sleeper)+":nap", "--name", f.Name)
		}
		for _, f := range functions {
			c.awaitReplicas(f.Name, 0)
		}
		live := 0.0
		c.watchReplicas(func() { c.replay(functions...) }, func(count int, since time.Duration) { live += float64(count) * since.Seconds() })

		path := filepath.Join(b.TempDir(), "calls.csv")
		require.NoError(b, os.WriteFile(path, []byte(c.hotpin("trace")), 0o600))
		startup := regexp.MustCompile(`a replica starts in ([^;\s]+)`).FindStringSubmatch(c.hotpin("explain", "waves"))[1]
		var simulated struct{ Policies []simulate.Result }
		require.NoError(b, json.Unmarshal([]byte(c.hotpin("simulate", path, "--policy=adaptive", "--json", "--startup", startup)), &simulated))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(live, "live-replica-s")
		b.ReportMetric(simulated.Policies[0].ReplicaSeconds, "simulated-replica-s")
		assert.InEpsilon(b, live, simulated.Policies[0].ReplicaSeconds, 0.15)
	}
}

// It needs a quiet machine, because its calls must come evenly. TestASteadyLoadSettles is the same in virtual time.
func BenchmarkSteadiness(b *testing.B) {
	c := newCluster(b)
	c.up("--threads=16")
	c.deploy("nap")
	var counts []int
	c.watchReplicas(func() { c.replay(trace.Function{Name: "nap", Calls: evenly(0, 50*time.Second, 5, time.Second)}) },
		func(count int, _ time.Duration) { counts = append(counts, count) })
	settled := counts[len(counts)/2 : len(counts)*9/10]
	assert.GreaterOrEqual(b, slices.Min(settled), 5)
	assert.LessOrEqual(b, slices.Max(settled), slices.Min(settled)+1, counts)
	assert.LessOrEqual(b, slices.Max(settled), 8, counts)
}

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
