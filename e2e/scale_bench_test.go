package e2e

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

var hold = flag.Duration("hold", 5*time.Minute, "how long BenchmarkScale keeps its cluster full")

// BenchmarkScale has one monitor and one scheduler fill 10,000 threads on 1,000 stand-ins, once for
// each iteration, and then hold them while calls go to every function.
func BenchmarkScale(b *testing.B) {
	const executors, threads, functions = 1000, 10_000, 1000
	c := newLastingCluster(b, *hold+10*waitTimeout)
	c.up("--executors=0")
	c.stayOnScheduler()
	members := map[string]uint32{"monitor": c.member("monitor-1").Pid, "scheduler": c.member("scheduler-1").Pid}
	standIns, pinned := c.joinStandIns(executors, threads/executors)
	c.awaitMembers(executors + 3)

	file := c.source(identity)
	all := make([]client.Deployment, functions)
	for i := range all {
		all[i] = client.Deployment{Name: fmt.Sprint("f", i), File: file, Symbol: "same",
			Options: &pb.Options{MinReplicas: threads / functions, MaxReplicas: threads / functions}}
	}
	var rates []float64
	for b.Loop() {
		if pinned.Load() > 0 {
			c.deleteAll(all)
			c.await("every unpin", func() bool { return pinned.Load() == 0 })
		}
		c.requireNoFault()
		began := time.Now()
		_, err := c.Deploy(c.ctx, all...)
		require.NoError(b, err)
		c.await("every pin", func() bool { return pinned.Load() == threads }) // Polling the status would slow the monitor.
		c.await("the monitor to have every replica", func() bool { return c.readyReplicas() == threads })
		rates = append(rates, threads/time.Since(began).Seconds())
		c.requireNoFault()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates), "median-pins/s")
	b.ReportMetric(slices.Min(rates), "worst-pins/s")
	assert.GreaterOrEqual(b, slices.Min(rates), 2500.0, "pins a second: %.0f", rates)

	stop := meter(b, members)
	c.callInTurn(all, *hold)
	stop()
	c.requireNoFault()
	assert.Equal(b, threads, c.readyReplicas())
	assert.False(b, slices.ContainsFunc(standIns, func(s *standIn) bool { return !s.asked.Load() }), "the scheduler reached every stand-in")

	// A monitor that had fallen too far behind to notice any silence would have passed so far.
	defer standIns[0].freeze()()
	began := time.Now()
	c.awaitDeparture(standIns[0].link.Self().Name)
	b.ReportMetric(time.Since(began).Seconds(), "true-departure-s")
	assert.Less(b, time.Since(began), heartbeatTimeout+time.Second)
}

// newLastingCluster is for a benchmark that takes longer than a test may.
func newLastingCluster(b *testing.B, limit time.Duration) *cluster {
	c := newCluster(b)
	ctx, cancel := context.WithTimeout(b.Context(), limit)
	b.Cleanup(cancel)
	c.ctx = ctx
	return c
}

func (c *cluster) deleteAll(functions []client.Deployment) {
	var deletes errgroup.Group
	deletes.SetLimit(16)
	for _, f := range functions {
		deletes.Go(func() error { return c.Delete(c.ctx, f.Name) })
	}
	require.NoError(c.t, deletes.Wait())
}

func (c *cluster) readyReplicas() (ready int) {
	status, err := c.Status(c.ctx)
	require.NoError(c.t, err)
	for _, f := range status.Functions {
		for _, r := range f.Replicas {
			if r.State == "ready" {
				ready++
			}
		}
	}
	return ready
}

// requireNoFault must follow each fill or emptying, since the monitor's history is too short for both.
func (c *cluster) requireNoFault() {
	c.t.Helper()
	events, err := c.Events(c.ctx)
	require.NoError(c.t, err)
	for _, e := range events {
		require.NotContains(c.t, []string{"departure", "pin_failed"}, e.Kind, "%s: %s", e.Member, e.Reason)
	}
}

// callInTurn calls functions that return their argument, 200 times a second, until the time is up and each has been called.
func (c *cluster) callInTurn(functions []client.Deployment, length time.Duration) {
	tick := time.NewTicker(time.Second / 200)
	defer tick.Stop()
	for n, end := 0, time.Now().Add(length); n < len(functions) || time.Now().Before(end); n++ {
		<-tick.C
		require.Equal(c.t, n, call[int](c, functions[n%len(functions)].Name, n))
	}
}

// meter reports the share of a core that each process uses until stop, and the most memory that it has ever held.
func meter(b *testing.B, pids map[string]uint32) (stop func()) {
	usage := func(pid uint32) (cpuSeconds, peakMiB float64) {
		process, err := procfs.NewProc(int(pid))
		require.NoError(b, err)
		stat, err := process.Stat()
		require.NoError(b, err)
		status, err := process.NewStatus()
		require.NoError(b, err)
		return stat.CPUTime(), float64(status.VmHWM) / (1 << 20)
	}
	began, before := time.Now(), map[string]float64{}
	for name, pid := range pids {
		before[name], _ = usage(pid)
	}
	return func() {
		for name, pid := range pids {
			cpu, memory := usage(pid)
			b.ReportMetric(100*(cpu-before[name])/time.Since(began).Seconds(), name+"-%cpu")
			b.ReportMetric(memory, name+"-peak-MiB")
		}
	}
}

// identity imports nothing, so a replica of it costs only what hotpin does.
const identity = "def same(x): return x"

func median[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
