package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// steepestGrowth is what ten times the input may take. Linear growth is 10, and quadratic 100.
	steepestGrowth = 30
	// steepestCPUGrowth is the same for CPU time, which varies less.
	steepestCPUGrowth = 16
)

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

// BenchmarkGrowthOfCPU does each job at a usual size and at ten times that, each time on a new cluster.
// It compares the CPU time of the member that the job burdens, which the time of the whole job would hide.
func BenchmarkGrowthOfCPU(b *testing.B) {
	for _, job := range []struct {
		name, member string
		usual        int
		prepare      func(c *cluster, size int) (do func())
	}{
		{"http-disconnects", "scheduler-1", 1500, (*cluster).queueOverHTTP},
		{"one-deploy", "monitor-1", 100, func(c *cluster, size int) func() { return c.deployInGroups(size, size) }},
		{"a-deploy-each", "monitor-1", 100, func(c *cluster, size int) func() { return c.deployInGroups(size, 1) }},
	} {
		b.Run(job.name, func(b *testing.B) {
			cost := func(size int) time.Duration {
				c := newCluster(b)
				do := job.prepare(c, size)
				defer c.hotpin("down", "--timeout=0s")
				pid := c.member(job.member).Pid
				before := c.cpuTime(pid)
				do()
				return c.cpuTime(pid) - before
			}
			usual, large := cost(job.usual), cost(10*job.usual)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1e3*usual.Seconds(), "cpu-ms")
			b.ReportMetric(1e3*large.Seconds(), "cpu-ms-at-10x")
			assert.LessOrEqual(b, large, steepestCPUGrowth*usual)
		})
	}
}

// queueOverHTTP queues calls behind a blocked replica, each on a connection of its own.
// The function that it returns closes the connections in a random order, and waits until the calls have ended.
func (c *cluster) queueOverHTTP(calls int) (disconnect func()) {
	c.up()
	c.deploy("work", "--min-replicas=1", "--max-replicas=1", fmt.Sprint("--max-queue=", calls))
	g := c.gate()
	blocker := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)
	connections := make([]net.Conn, calls)
	for _, i := range rand.Perm(calls) {
		var err error
		connections[i], err = net.Dial("tcp", strings.TrimPrefix(c.file.HTTP, "http://"))
		require.NoError(c.t, err)
		_, err = fmt.Fprintf(connections[i], "POST /v1/call/work HTTP/1.1\r\nHost: hotpin\r\nAuthorization: Bearer %s\r\n\r\n", c.file.Token)
		require.NoError(c.t, err)
	}
	c.await("the calls to queue", func() bool { return int(c.function("work").GetQueued()) == calls })
	return func() {
		for _, connection := range connections {
			require.NoError(c.t, connection.Close())
		}
		c.await("the calls to end", func() bool { f := c.function("work"); return f != nil && f.Queued == 0 })
		c.open(g)
		_, err := blocker()
		require.NoError(c.t, err)
	}
}

// deployInGroups returns a function that deploys so many functions, a group at a time.
// They take turns on the eight threads of a stand-in, so that no time goes to starting workers.
func (c *cluster) deployInGroups(functions, group int) (deploy func()) {
	c.up("--executors=0")
	c.joinStandIns(1, 8)
	c.awaitMembers(4)
	all, file := make([]client.Deployment, functions), filepath.Join(c.t.TempDir(), "program")
	require.NoError(c.t, os.WriteFile(file, []byte("#!/bin/sh\n"), 0o700))
	for i := range all {
		all[i] = client.Deployment{Name: fmt.Sprint("f", i), File: file}
	}
	return func() {
		for some := range slices.Chunk(all, group) {
			_, err := c.Deploy(c.ctx, some...)
			require.NoError(c.t, err)
		}
	}
}

// cpuTime returns what a process has used, to the nanosecond.
func (c *cluster) cpuTime(pid uint32) (total time.Duration) {
	threads, err := procfs.AllThreads(int(pid))
	require.NoError(c.t, err)
	for _, thread := range threads {
		stat, err := thread.Schedstat()
		require.NoError(c.t, err)
		total += time.Duration(stat.RunningNanoseconds)
	}
	return total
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
