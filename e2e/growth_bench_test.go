package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// steepestGrowth is what ten times the input may take. Linear growth is 10, and quadratic 100.
const steepestGrowth = 30

// BenchmarkGrowth does each job at a usual size and at ten times that.
func BenchmarkGrowth(b *testing.B) {
	c := upViaScheduler(b)
	c.deployFixed("count", "def f(*args): return len(args)", "f", 1)
	c.deployFixed("chatter", "def f(n): print('a line of a log\\n' * n)", "f", 1)
	deploy := func(d client.Deployment) {
		_, err := c.Deploy(c.ctx, d)
		require.NoError(c.t, err)
	}
	for _, job := range []struct {
		name    string
		usual   int
		prepare func(size int) (do func())
	}{
		{"payload", 4 << 20, func(size int) func() {
			payload := make([]byte, size)
			return func() { call[int](c, "count", payload) }
		}},
		{"arguments", 1000, func(size int) func() {
			return func() { require.Equal(c.t, size, call[int](c, "count", slices.Repeat([]any{1}, size)...)) }
		}},
		{"bundle-files", 200, func(size int) func() {
			file := c.source("def f(): pass")
			for i := range size {
				require.NoError(c.t, os.WriteFile(filepath.Join(filepath.Dir(file), strconv.Itoa(i)), nil, 0o600))
			}
			return func() { // Each bundle differs, so none is cached.
				require.NoError(c.t, os.WriteFile(filepath.Join(filepath.Dir(file), "0"), []byte(time.Now().String()), 0o600))
				deploy(client.Deployment{File: file, Symbol: "f"})
			}
		}},
		{"dag-deploy", 100, func(size int) func() { return func() { deploy(longChain(size)) } }},
		{"dag-run", 100, func(size int) func() {
			dag := longChain(size)
			deploy(dag)
			return func() { call[int](c, dag.Name, 0) }
		}},
		{"keys", 50, func(size int) func() {
			return func() {
				prefix := time.Now().String()
				for i := range size {
					require.NoError(c.t, c.Store().Set(c.ctx, fmt.Sprint(prefix, i), i, 0))
				}
				for _, err := range c.Store().Keys(c.ctx, prefix) {
					require.NoError(c.t, err)
				}
			}
		}},
		{"log-lines", 10_000, func(size int) func() { return func() { call[any](c, "chatter", size) } }},
	} {
		b.Run(job.name, func(b *testing.B) {
			c.t = b
			usualTime, usualPeak := c.costOf(job.prepare(job.usual))
			largeTime, largePeak := c.costOf(job.prepare(10 * job.usual))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1e3*usualTime.Seconds(), "ms")
			b.ReportMetric(1e3*largeTime.Seconds(), "ms-at-10x")
			b.ReportMetric(usualPeak, "MiB")
			b.ReportMetric(largePeak, "MiB-at-10x")
			assert.LessOrEqual(b, largeTime, steepestGrowth*usualTime)
			assert.LessOrEqual(b, largePeak, 10*usualPeak)
		})
		c.t = b
	}
}

func longChain(steps int) client.Deployment {
	dag := chain(fmt.Sprint("chain", steps), slices.Repeat([]string{"count"}, steps)...)
	for i, step := range dag.Dag.Steps {
		if step.Name = fmt.Sprint("step", i); i > 0 {
			step.Inputs[0].Source = &pb.Input_Step{Step: fmt.Sprint("step", i-1)}
		}
	}
	return dag
}

// costOf returns a job's median time, and the sum of the members' peaks of resident memory while it ran.
func (c *cluster) costOf(do func()) (took time.Duration, mebibytes float64) {
	status, err := c.Status(c.ctx)
	require.NoError(c.t, err)
	for _, member := range status.Members {
		const resetPeak = "5"
		require.NoError(c.t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", member.Pid), []byte(resetPeak), 0))
	}
	var times []time.Duration
	for range 7 {
		began := time.Now()
		do()
		times = append(times, time.Since(began))
	}
	for _, member := range status.Members {
		mebibytes += float64(c.peakMemory(member)) / (1 << 20)
	}
	return median(times), mebibytes
}
