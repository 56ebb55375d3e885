package e2e

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const heartbeatTimeout = 3 * time.Second // The default.

// report gives the median and the worst of a benchmark's trials, and holds the worst to a target.
func report(b *testing.B, target time.Duration, trial func(c *cluster) time.Duration) {
	var times []time.Duration
	for b.Loop() {
		c := newCluster(b)
		times = append(times, trial(c))
		c.hotpin("down", "--timeout=0s")
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*times[len(times)/2].Seconds(), "median-ms")
	b.ReportMetric(1000*slices.Max(times).Seconds(), "worst-ms")
	assert.LessOrEqual(b, slices.Max(times), target)
}

func BenchmarkRecovery(b *testing.B) {
	// The slowest call under load, when one of the two executors that serve it goes. No call may fail.
	executor := func(retries string, remove func(c *cluster, node string)) func(*cluster) time.Duration {
		return func(c *cluster) time.Duration {
			c.up("--executors=2")
			c.deploy("steady", "--min-replicas=2", "--max-replicas=2", "--retries="+retries)
			replicas := c.awaitReplicas("steady", 2)
			require.NotEqual(c.t, replicas[0].Node, replicas[1].Node)
			load := c.startLoad()
			remove(c, replicas[0].Node)
			c.awaitDeparture(replicas[0].Node)
			return load.stop()
		}
	}
	send := func(signal syscall.Signal) func(*cluster, string) {
		return func(c *cluster, member string) { c.signal(c.member(member).Pid, signal) }
	}
	// From the leader's end to the result of a call that needs a pin.
	leader := func(signal syscall.Signal) func(*cluster) time.Duration {
		return func(c *cluster) time.Duration {
			c.up("--monitors=2")
			c.deploy("echo", "--idle-timeout=100ms")
			c.awaitReplicas("echo", 0)
			c.signal(c.leader().Pid, signal)
			began := time.Now()
			call[int](c, "echo", 1)
			return time.Since(began)
		}
	}
	const reroute, election = 100 * time.Millisecond, 5 * time.Second
	b.Run("executor killed", func(b *testing.B) { report(b, reroute, executor("1", send(syscall.SIGKILL))) })
	b.Run("executor frozen", func(b *testing.B) { report(b, heartbeatTimeout+reroute, executor("1", send(syscall.SIGSTOP))) })
	b.Run("executor drained", func(b *testing.B) {
		report(b, reroute, executor("0", func(c *cluster, node string) { c.hotpin("drain", node) }))
	})
	b.Run("leader killed", func(b *testing.B) { report(b, election, leader(syscall.SIGKILL)) })
	b.Run("leader frozen", func(b *testing.B) { report(b, election, leader(syscall.SIGSTOP)) })
}
