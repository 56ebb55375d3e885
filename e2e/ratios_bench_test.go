package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
)

// compare takes both measures once in each iteration, and holds the ratio of their medians to a target.
func compare(b *testing.B, most float64, measure, baseline func() time.Duration) {
	b.Helper()
	var times [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		for turn := range 2 {
			side := (round + turn) % 2 // Neither always follows the other.
			times[side] = append(times[side], [2]func() time.Duration{measure, baseline}[side]())
		}
	}
	measured, against := median(times[0]), median(times[1])
	ratio := float64(measured) / float64(against)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1e6*measured.Seconds(), "µs")
	b.ReportMetric(1e6*against.Seconds(), "baseline-µs")
	b.ReportMetric(ratio, "ratio")
	assert.LessOrEqual(b, ratio, most, "%s against %s", measured, against)
}

// upViaScheduler starts a cluster whose client never takes the direct path.
func upViaScheduler(b *testing.B) *cluster {
	c := newLastingCluster(b, 20*waitTimeout)
	c.up()
	c.stayOnScheduler()
	return c
}

func (c *cluster) stayOnScheduler() {
	connected, err := client.Connect(c.ctx, client.Config{Addresses: []string{c.file.Address}, Token: c.file.Token, ViaScheduler: true})
	require.NoError(c.t, err)
	c.t.Cleanup(connected.Close)
	c.Client = connected
}

// deployFixed deploys a symbol on a number of replicas that does not change, and waits for them.
func (c *cluster) deployFixed(name, source, symbol string, replicas int) {
	c.t.Helper()
	c.hotpin("deploy", c.source("%s", source)+":"+symbol, "--name", name, "--python", systemPython,
		fmt.Sprint("--min-replicas=", replicas), fmt.Sprint("--max-replicas=", replicas))
	c.awaitReplicas(name, replicas)
}

// roundTrip is the median of calls, one at a time, of a function that adds a number to its argument.
func (c *cluster) roundTrip(function string, adds int) time.Duration {
	times := make([]time.Duration, 1000)
	for n := range times {
		began := time.Now()
		result, err := c.Call(c.ctx, function, n)
		times[n] = time.Since(began)
		require.NoError(c.t, err)
		require.Equal(c.t, fmt.Sprint(n+adds), string(result.Data))
	}
	return median(times)
}

// BenchmarkRatioMethod compares a call of a method with a plain call of the same replica.
func BenchmarkRatioMethod(b *testing.B) {
	c := upViaScheduler(b)
	c.deployModel()
	compare(b, 1.05,
		func() time.Duration { return c.roundTrip("model/explain", 10) },
		func() time.Duration { return c.roundTrip("model", 1) })
}

// BenchmarkRatioChain compares a DAG of three functions in a row with one call of the first.
func BenchmarkRatioChain(b *testing.B) {
	c := upViaScheduler(b)
	steps := []string{"ones", "tens", "hundreds"}
	for i, adds := range []int{1, 10, 100} {
		c.deployFixed(steps[i], fmt.Sprintf("def add(n): return n + %d", adds), "add", 1)
	}
	_, err := c.Deploy(c.ctx, chain("chain", steps...))
	require.NoError(b, err)
	compare(b, 2.5,
		func() time.Duration { return c.roundTrip("chain", 111) },
		func() time.Duration { return c.roundTrip("ones", 1) })
}
