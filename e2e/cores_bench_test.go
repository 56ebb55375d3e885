package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
)

// BenchmarkNoisyNeighbours times calls that compute for 20 ms beside eight functions that never stop, on two CPUs.
func BenchmarkNoisyNeighbours(b *testing.B) {
	const neighbours, rounds, calls = 8, 3, 100
	c := newCluster(b)
	cpus := topology.Here.Limits().Allowed.List()
	require.NoError(b, topology.StartOn(cpuset.New(cpus[0], cpus[len(cpus)-1]), func() error {
		c.up("--threads=16")
		return nil
	}))

	noise, quiet := context.WithCancel(c.ctx)
	var noisy sync.WaitGroup
	defer noisy.Wait()
	defer quiet()
	for i := range neighbours {
		name := fmt.Sprint("neighbour-", i)
		c.deploy("spin", "--name="+name, "--min-replicas=1", "--max-replicas=1")
		noisy.Go(func() { _, _ = c.Call(noise, name, 1e6) })
	}
	times := map[string][]time.Duration{}
	for b.Loop() {
		for _, option := range slices.Repeat([]string{"--cpus=0", "--cpus=1"}, rounds) {
			c.deploy("spin", option, "--max-replicas=1")
			time.Sleep(time.Second) // The other members take a moment to leave its CPU.
			for range calls {
				began := time.Now()
				call[any](c, "spin", 0.02)
				times[option] = append(times[option], time.Since(began))
			}
		}
	}
	p99 := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)*99/100].Seconds() * 1000
	}
	shared, dedicated := p99(times["--cpus=0"]), p99(times["--cpus=1"])
	b.ReportMetric(shared, "shared-p99-ms")
	b.ReportMetric(dedicated, "dedicated-p99-ms")
	assert.LessOrEqual(b, dedicated, shared/3)
}

// BenchmarkMatrices compares one replica with one on each CPU that can be dedicated, all multiplying matrices.
func BenchmarkMatrices(b *testing.B) {
	const source = "import numpy\nm = numpy.ones((600, 600))\ndef multiply(_): m @ m"
	c := newCluster(b)
	c.up("--threads=64")
	machine, err := topology.Here.Read()
	require.NoError(b, err)
	most := min(4, len(topology.Cores(machine.Only(machine.Limits.Allowed)))-1, machine.Limits.Usable-1)
	if most < 2 {
		b.Skip("it needs three cores")
	}
	rate := func(replicas int) float64 {
		count := fmt.Sprint("-replicas=", replicas)
		c.hotpin("deploy", c.source(source)+":multiply", "--cpus=1", "--min"+count, "--max"+count)
		c.awaitReplicas("multiply", replicas)
		began := time.Now()
		for _, err := range c.Map(c.ctx, "multiply", slices.Values(make([]any, 200*replicas))) {
			require.NoError(b, err)
		}
		return float64(replicas) / time.Since(began).Seconds()
	}
	for b.Loop() {
		one := rate(1)
		efficiency := rate(most) / one / float64(most)
		b.ReportMetric(efficiency, "of-linear")
		assert.Greater(b, efficiency, 0.75)
	}
}
