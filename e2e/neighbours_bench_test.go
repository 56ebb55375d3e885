package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/client"
)

// BenchmarkPoison times 3,000 jobs and 6,000 calls, of which one in a hundred kills its worker. No other may fail.
func BenchmarkPoison(b *testing.B) {
	for name, flag := range waysToRun {
		b.Run(name, func(b *testing.B) {
			c := newLastingCluster(b, 20*waitTimeout)
			c.up()
			c.hotpin("deploy", poisoned+":"+name, flag, "--max-replicas=2")
			for b.Loop() {
				c.runPoisoned(name, numbersWithPoison(3000, 100))
			}
		})
	}
}

// BenchmarkShareOfJobs runs a backlog of jobs beside a map that keeps the queue full, and reports the jobs' share of the calls that ran.
func BenchmarkShareOfJobs(b *testing.B) {
	for _, path := range []string{"scheduler", "direct"} {
		for _, run := range []time.Duration{time.Millisecond, 20 * time.Millisecond} {
			b.Run(fmt.Sprintf("%s/%s", path, run), func(b *testing.B) {
				c := newLastingCluster(b, 20*waitTimeout)
				if c.up(); path == "scheduler" {
					c.stayOnScheduler()
				}
				c.deployFixed("nap", fmt.Sprintf("import time\ndef nap(n):\n    time.sleep(%g)\n    return n", run.Seconds()), "nap", 2)
				if path == "direct" {
					c.goDirect(c.Client, "nap")
				}
				var jobs, calls int64
				for b.Loop() {
					n := int64(2 * time.Second / run)
					jobs, calls = jobs+n, calls+c.callsBesideJobs(n)
				}
				share := float64(jobs) / float64(jobs+calls)
				b.ReportMetric(share, "share")
				assert.InDelta(b, 0.5, share, 0.15)
			})
		}
	}
}

// callsBesideJobs returns how many calls a map made while a number of jobs ran.
func (c *cluster) callsBesideJobs(jobs int64) int64 {
	due := time.Now().Add(5 * time.Second) // All are stored by then.
	var submitting errgroup.Group
	submitting.SetLimit(64)
	for range jobs {
		submitting.Go(func() error {
			_, err := c.Submit(c.ctx, client.Submission{Function: "nap", Delay: time.Until(due)}, 0)
			return err
		})
	}
	require.NoError(c.t, submitting.Wait())
	require.Positive(c.t, time.Until(due), "the jobs took too long to submit")

	ctx, stop := context.WithCancel(c.ctx)
	var calls atomic.Int64
	var mapping sync.WaitGroup
	defer mapping.Wait()
	defer stop()
	mapping.Go(func() {
		for _, err := range c.Map(ctx, "nap", endless(0)) {
			if err == nil && time.Now().After(due) {
				calls.Add(1)
			}
		}
	})
	c.await("the jobs to end", func() bool {
		counts, err := c.Jobs().Count(c.ctx, "nap")
		return err == nil && counts[0].Waiting+counts[0].Running == 0
	})
	return calls.Load()
}
